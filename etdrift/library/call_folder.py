"""Runs cases for a caller whose process outlives the run."""

import shutil
import tempfile
import weakref
from collections.abc import Collection, Sequence
from pathlib import Path

from etdrift.case import Case
from etdrift.library.result import Result
from etdrift.pipeline.suite_run import RunOptions, run_cases
from etdrift.pipeline.workers import lasting_workers
from etdrift.suite.loading import Suite
from etdrift.vocabulary import FailOn


class CallFolder:
    """One call's files, which last as long as something holds this. It also keeps the workers warm."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=lasting_workers().scratch))
        self.taps, self.store = self.path / "taps", self.path / "store"
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def run_in_folder(
    suite: Suite,
    cases: Sequence[Case],
    folder: CallFolder,
    store: Path | None = None,
    *,
    against: Path | None = None,
    jobs: int = 1,
    tensors: bool = False,
    fail_on: Collection[FailOn] = (FailOn.ANY,),
) -> Result:
    """With no `store`, the rows go to one in the folder."""
    taps = folder.taps if tensors else None
    options = RunOptions(suite.name, store or folder.store, jobs=jobs, against=against, taps=taps)
    return Result(run_cases(suite, cases, options), options, fail_on, folder, lasting=store is not None)
