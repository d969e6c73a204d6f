"""The files that a run is asked to write at its end."""

import os
from dataclasses import dataclass
from pathlib import Path

from etdrift.errors import UserError
from etdrift.history.queries.summary import RunSummary
from etdrift.report.links import SiteLinks
from etdrift.report.output import write_output


@dataclass(frozen=True)
class ReportFiles:
    junit: Path | None = None
    markdown: Path | None = None

    def check_writable(self) -> None:
        """Before the run, which may take hours. Missing folders will be made."""
        for flag, path in (("--junit", self.junit), ("--markdown", self.markdown)):
            if path:
                _check_writable(flag, path.expanduser().absolute())

    def write(self, summary: RunSummary) -> None:
        if self.junit:
            from etdrift.report.junit import write_junit

            write_junit(summary, self.junit)
        if self.markdown:
            from etdrift.report.markdown import summary_markdown

            write_output(
                self.markdown,
                summary_markdown(
                    summary, site=None if summary.run.against else SiteLinks.published()
                ).encode(),
            )


def _check_writable(flag: str, path: Path) -> None:
    nearest = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
    if nearest == path and path.is_dir():
        raise UserError(f"{flag} takes a file, and {path} is a folder")
    if nearest != path and not nearest.is_dir():
        raise UserError(f"{flag}: cannot write {path}, since {nearest} is a file")
    written = path.resolve().parent if nearest == path and path.is_file() else nearest
    if not os.access(written, os.W_OK):
        raise UserError(f"{flag}: cannot write to {written}; name a file in a folder that you can write")
