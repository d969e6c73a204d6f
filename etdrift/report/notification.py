"""What is worth a notification: new failures, fixes, and a run that could not finish or never began."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FindingRow
from etdrift.report.links import SiteLinks
from etdrift.report.printable import printable
from etdrift.report.wording import counted, explained, tally
from etdrift.vocabulary import Triage

# A chat message has room for about this many lines of each kind.
_MOST_LINES = 10


@dataclass(frozen=True)
class Item:
    """A new failure or a fix."""

    model: str
    target: str
    toolchain: str
    kind: str
    stage: str | None
    layer: str | None
    message: str
    cause: str | None


@dataclass(frozen=True)
class Notification:
    """Its fields are a webhook's JSON, and so are public."""

    subject: str
    text: str
    suite: str
    run_id: str | None = None
    new_failures: tuple[Item, ...] = ()
    fixes: tuple[Item, ...] = ()
    unfinished: str | None = None  # why
    report_url: str | None = None


def notification_for(summary: RunSummary, site: SiteLinks | None = None) -> Notification | None:
    failures = ((case, each) for case in summary.cases for each in case.failures)
    new = [(case, each, each.cause) for case, each in failures if each.triage is Triage.NEW]
    fixed = [(case, fix.finding, fix.fixed_by) for case in summary.cases for fix in case.fixes]
    unfinished = _why_unfinished(summary)
    topics = [
        (new, counted(len({case.key for case, *_ in new}), "new failure")),
        (fixed, f"{len({case.key for case, *_ in fixed})} fixed"),
        (unfinished, "could not finish"),
    ]
    if not (words := [text for present, text in topics if present]):
        return None
    subject = f"etdrift {summary.run.suite}: {', '.join(words)}"
    lines = [subject, *_lines("New", new), *_lines("Fixed", fixed), *filter(None, [unfinished])]
    report_url = site.run(summary.run_id) if site else None
    lines += filter(None, [f"Run {summary.run_id}: {tally(summary)}", report_url])
    new_items, fixed_items = (tuple(_item(*each) for each in found) for found in (new, fixed))
    text = printable("\n".join(lines))
    return Notification(
        subject, text, summary.run.suite, summary.run_id, new_items, fixed_items, unfinished, report_url
    )


def breakdown_notification(suite: str, reason: str) -> Notification:
    subject, reason = f"etdrift {suite}: could not finish", printable(redact(reason))
    return Notification(subject, f"{subject}\n{reason}", suite, unfinished=reason)


def missed_notification(suite: str, turns: Sequence[datetime]) -> Notification:
    first, last = (f"{turn:%Y-%m-%d %H:%M %Z}" for turn in (turns[0], turns[-1]))
    subject = f"etdrift {suite}: {counted(len(turns), 'scheduled run')} did not happen"
    when = f"from {first} to {last}" if turns[1:] else f"at {first}"
    reason = (
        f"History has no run of {suite} for its `schedule` {when}. "
        "Check that `etdrift serve`, or the job that calls `etdrift run`, was running then"
    )
    return Notification(subject, f"{subject}\n{reason}", suite, unfinished=reason)


def _why_unfinished(summary: RunSummary) -> str | None:
    faults = [each for case in summary.cases for each in case.failures if each.machine_fault]
    if faults:
        return f"{counted(len(faults), 'fault')} of the machine, such as: {faults[0].message}"
    if summary.exit_status() != 3:
        return None
    reason = next(filter(None, (case.row.skip_reason for case in summary.cases)), None)
    return f"Cases were skipped: {reason}" if reason else "Not every case was recorded"


def _item(case: CaseSummary, finding: FindingRow, cause: str | None) -> Item:
    return Item(*case.key, finding.kind, finding.stage, finding.layer, finding.message, cause)


def _lines(label: str, found: list[tuple[CaseSummary, FindingRow, str | None]]) -> list[str]:
    lines = [
        f"{label}: {case.key}, {finding.title}" + (f" (changed: {explained(cause)})" if cause else "")
        for case, finding, cause in found[:_MOST_LINES]
    ]
    return lines + ([f"and {len(found) - _MOST_LINES} more"] if len(found) > _MOST_LINES else [])
