"""Runs the installed command, as a user would."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

CASES = Path(__file__).parent / "cases"
ETDRIFT = str(Path(sys.executable).parent / "etdrift")


def etdrift(*arguments, **options):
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


def run_suite(folder, *flags, **keys):
    """Writes a suite of these keys into the folder, and runs it with `--direct` into `folder/store`."""
    done = etdrift("run", write_suite(folder, **keys), "--direct", "--store", folder / "store", *flags)
    return Ran(folder / "store", done.returncode, done.stdout, done.stderr)
