"""Runs cases and reproduces their failures in this process, on the session's warm workers."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from etdrift.history.queries.case_details import find_case
from etdrift.history.storage.store import Store
from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.pipeline.workers import Workers, lasting_workers
from etdrift.protocol import Service
from etdrift.repro import search
from tests.support import CASES, write_suite

WARM_SCRIPTS = Service("warm_scripts:WarmScripts")  # tests/conftest.py puts this folder on the workers' path
FAULTS = f"{CASES}/faults.py"


@dataclass
class Bench:
    workers: Workers
    folder: Path

    def fail(self, source, target, checks=("outputs",), **keys):
        """Runs one case, and returns it as history has it. `keys` are the target's."""
        timeout = keys.pop("timeout", 600)
        own = keys.pop("model", {})
        path = source if ":" in source and ".py" not in source else f"{CASES}/{source}"
        # Expected, which saves the second try.
        kinds = ("mismatch", "output_order", "error", "crash", "timeout", "buffer_overflow")
        kinds += ("nondeterministic_run", "nondeterministic_build")
        suite = write_suite(
            self.folder,
            models=[{"name": "m", "source": path, **own}],
            targets=[{"name": "t", "extends": target, **keys}],
            checks=list(checks),
            timeout=timeout,
            expected=[{"model": "m", "kind": each, "reason": "planted"} for each in kinds],
        )
        summary = run_suite(RunOptions(str(suite), self.folder / "store", jobs=1))
        if reason := summary.cases[0].row.skip_reason:
            pytest.skip(reason)
        return find_case(Store.open(self.folder / "store"), "m", "t")

    def reproduce(self, *arguments, kind=None, **keys):
        return search.reproduce(self.fail(*arguments, **keys), self.folder / "bug", kind)

    def run_fixed(self, found):
        """The same folder, where the fault is fixed."""
        attempt = Attempt(
            found.case, found.toolchain, self.workers.pool, found.environment, self.folder / "fixed"
        )
        with attempt:
            return attempt.child.open(WARM_SCRIPTS, 600).run(
                found.draft.folder / "repro.py", 1, {"FAULTS_ARE_FIXED": "1"}
            )


@contextmanager
def warm_workers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "SCRIPTS", WARM_SCRIPTS)
        yield lasting_workers()


def fault(name):
    return {"passes": [f"{FAULTS}:{name}"]}
