"""Gives a run as JSON, and writes its reports where the user asked for them."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import MachineError, UserError
from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.files import written_aside
from etdrift.history.storage.runs import reading
from etdrift.history.storage.schema import case_key
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.links import SiteLinks
from etdrift.report.terminal.rows import json_value

_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


@dataclass(frozen=True)
class ReportFiles:
    """The files that a run is asked to write at its end."""

    junit: Path | None = None
    markdown: Path | None = None

    def check_writable(self) -> None:
        """Called before the run, which may take hours. Missing folders will be made."""
        for flag, path in (("--junit", self.junit), ("--markdown", self.markdown)):
            if path:
                _check_writable(flag, path.expanduser().absolute())

    def write(self, summary: RunSummary, store: Store | None) -> None:
        """`store` is None for a run that was not recorded."""
        if self.junit:
            from etdrift.report.junit import write_junit

            write_junit(summary, self.junit)
        if self.markdown:
            from etdrift.report.markdown import summary_markdown

            flag = wording.store_flag(store) if store else None
            site = None if summary.run.against else SiteLinks.published()
            write_output(self.markdown, summary_markdown(summary, flag, site).encode())


def write_output(path: Path, content: bytes) -> None:
    """Whole or not at all, so that a reader never meets half a report. Missing folders are made."""
    path = path.expanduser()
    with writing_to(path):
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            path.write_bytes(content)
        else:
            with written_aside(path.resolve()) as aside:
                aside.write_bytes(content)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        if error.errno in _MACHINE_FAULTS:
            raise MachineError(f"cannot write {path}: {reason}; make room, or name another place") from error
        raise UserError(
            f"cannot write {path}: {reason}; name a place in a folder that you can write"
        ) from error


def _check_writable(flag: str, path: Path) -> None:
    nearest = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
    if nearest == path and path.is_dir():
        raise UserError(f"{flag} takes a file, and {path} is a folder")
    if nearest != path and not nearest.is_dir():
        raise UserError(f"{flag}: cannot write {path}, since {nearest} is a file")
    written = path.resolve().parent if nearest == path and path.is_file() else nearest
    if not os.access(written, os.W_OK):
        raise UserError(f"{flag}: cannot write to {written}; name a file in a folder that you can write")


def run_json(store: Store, summary: RunSummary, exit_status: int) -> str:
    """One object, with the columns of the views."""
    with reading(store) as database:
        (run,), unchanged, *tables = (
            database.rows("view_of_run", view, run_id=summary.run_id)
            for view in ("runs", "unchanged", "cases", "findings", "checks")
        )
    rows, findings, checks = (wording.grouped((case_key(row), row) for row in table) for table in tables)
    cases = [
        rows[key][0] | {"findings": findings.get(key, []), "checks": checks.get(key, [])}
        for key in (case.key for case in summary.cases)
    ]
    outcome = {"exit_status": exit_status, "verdict": wording.verdict(summary)}
    return json.dumps(json_value(run | outcome | {"cases": cases, "unchanged": unchanged}), indent=1)
