"""Finds what an earlier run checked, and this one cannot."""

from collections.abc import Iterator

from etdrift.findings import FINER_CHECKS, LOST, Details, Finding, Kind
from etdrift.history.storage.records import Record
from etdrift.vocabulary import CheckName, Stage, Status

SKIPPED = "skipped"  # the code of a case that no longer runs


def lost_checks(earlier: Record, now: Record) -> Iterator[Finding]:
    """`earlier` executed. A case that stopped on an error has that failure to say so."""
    run = f"run {earlier.owner.run_id}"
    if now.row.status is Status.SKIPPED:
        message = f"the case ran in {run}, and is now skipped: {now.row.skip_reason}"
        yield Finding(Kind.UNCHECKED, Stage.RUN, message, code=SKIPPED, details=Details(new_in=FINER_CHECKS))
    elif now.row.figures.runner and now.row.status is not Status.ERROR:
        said = {each.data.check for each in now.findings if each.kind is Kind.UNCHECKED and each.fails}
        for check in now.checks:
            if (
                check.requested
                and not check.ran
                and check.name not in said
                and _ran(check.name, earlier, now)
            ):
                message = f"the `{check.name}` check ran in {run}, and now cannot: {check.reason}"
                yield Finding(
                    Kind.UNCHECKED, Stage.RUN, message, code=LOST + check.name, details=Details(check.name)
                )


def is_lost(kind: Kind, code: str | None) -> bool:
    return kind is Kind.UNCHECKED and (code == SKIPPED or (code or "").startswith(LOST))


def _ran(name: str, earlier: Record, now: Record) -> bool:
    if earlier.checks:
        return any(check.name == name and check.ran for check in earlier.checks)
    # 0.1 kept no outcomes. Its layers show, and a rule that is new since then has lost nothing.
    broke = any((each.kind, each.code) == (Kind.UNCHECKED, name) for each in now.findings)
    return name == CheckName.LAYERS and broke and earlier.row.figures.layers_matched > 0
