"""Runs the command line, in this process or as the installed command, and reads back what it stored."""

import gc
import io
import json
import logging
import os
import re
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import pytest
import yaml

from etdrift.cli.main import main

ROOT = Path(__file__).parents[1]
CASES = Path(__file__).parent / "cases"
ETDRIFT = str(Path(sys.executable).parent / "etdrift")
# For a test or a parameter that repeats, on a further backend or model, what `make test` already covers.
breadth = pytest.mark.journeys


def etdrift(*arguments, cwd="."):
    """The real command line, in this process and on the session's warm workers (tests/workers.py)."""
    words = ["etdrift", *map(str, arguments)]
    stdout, stderr, logger = io.StringIO(), io.StringIO(), logging.getLogger("etdrift")
    with (
        chdir(cwd),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        mock.patch.object(sys, "argv", words),
        # `main` sets these for the rest of its process.
        mock.patch.multiple(logger, handlers=[], propagate=logger.propagate, level=logger.level),
        mock.patch.object(gc, "disable"),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return subprocess.CompletedProcess(words, ended.value.code, stdout.getvalue(), stderr.getvalue())


def etdrift_process(*arguments, **options):
    """The installed command, for what needs a process: Prefect, signals, or variables for the workers."""
    return subprocess.run([ETDRIFT, *map(str, arguments)], capture_output=True, text=True, **options)


def write_suite(folder, **keys):
    path = folder / "suite.yaml"
    path.write_text(yaml.safe_dump(keys, sort_keys=False))
    return path


def sql(store, query):
    done = etdrift("sql", query, "--format", "json", "--store", store)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@dataclass
class Ran:
    store: Path
    returncode: int
    stdout: str
    stderr: str

    def sql(self, query):
        return sql(self.store, query)

    def rows(self, view, model, **columns):
        """A model's rows in the latest run. Each view is read once."""
        if view not in self._views:
            self._views[view] = self.sql(f"FROM {view} WHERE run_id = (SELECT max(run_id) FROM runs)")
        wanted = {"model": model, **columns}
        return [row for row in self._views[view] if all(row[key] == wanted[key] for key in wanted)]

    def case(self, model, **columns):
        (row,) = self.rows("cases", model, **columns)
        return row

    def failure(self, model, **columns):
        """The case's only one."""
        (row,) = self.rows("findings", model, severity="failure", **columns)
        return row

    def assert_healthy(self, model, **columns):
        assert [row["message"] for row in self.rows("findings", model, **columns)] == []
        cases = self.rows("cases", model, **columns)
        assert cases and all(case["status"] == "pass" for case in cases)

    @cached_property
    def _views(self):
        return {}


def run_suite(folder, *flags, **keys):
    """Writes a suite of these keys into the folder, and runs it with `--direct` into `folder/store`."""
    suite = write_suite(folder, **keys)
    # One job, since pytest's processes already fill the cores. A later --jobs takes its place.
    done = etdrift("run", suite, "--direct", "--jobs=1", "--store", folder / "store", *flags)
    return Ran(folder / "store", done.returncode, done.stdout, done.stderr)


def model(source, *targets, **keys):
    """A suite's entry for a factory in tests/cases, such as `models.py:tower`."""
    return {"source": f"{CASES}/{source}", "targets": list(targets), **keys}


def with_pass(name, target):
    """A target called `name-target`, with a pass of tests/cases/passes.py."""
    return {"name": f"{name}-{target}", "extends": target, "passes": [f"{CASES}/passes.py:{name}"]}


def as_breadth(*values):
    return [pytest.param(value, marks=breadth) for value in values]


def planted(*kinds, **where):
    """An `expected` entry for failures that a test plants, which spares each its second try."""
    return {"kind": list(kinds), "reason": "planted", **where}


def shell_commands(page):
    """The lines of a Markdown page's `sh` blocks."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [line for block in blocks for line in block.replace("\\\n", " ").splitlines() if line]


def run_documented(command, folder):
    """In a shell that has the venv activated."""
    path = f"{Path(ETDRIFT).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path}
    return subprocess.run(
        ["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True
    )
