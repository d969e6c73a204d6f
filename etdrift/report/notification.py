"""Notifications of new failures, of fixes, and of runs that did not finish or begin, as webhooks get them.

Slack, Google Chat and Teams are not left to Apprise: their formats here keep a model's name from being read
as a mention or as Markdown, and Teams' workflows get the documented fields too.
"""

import html
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from etdrift.compare.wording import listing
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FindingRow
from etdrift.report.links import SiteLinks
from etdrift.report.wording import counted, explained, tally
from etdrift.support.text import printable
from etdrift.vocabulary import Triage

# A chat message has room for about this many lines of each kind.
_MOST_LINES = 10
_SLACK, _GOOGLE_CHAT = "hooks.slack.com", "chat.googleapis.com"
_TEAMS_CONNECTOR = ".webhook.office.com"
_TEAMS = (_TEAMS_CONNECTOR, ".logic.azure.com", ".api.powerplatform.com")
_ADAPTIVE_CARD = "application/vnd.microsoft.card.adaptive"
# The tightest limit is Teams' 28 KB, which it counts in UTF-16. A run's news has fewer lines.
_CHAT_LINES, _LINE_BYTES = 28, 400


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
    resumed = [(case, each.finding, None) for case in summary.cases for each in case.resumed]
    unfinished = _why_unfinished(summary)
    topics = [
        (new, counted(len({case.key for case, *_ in new}), "new failure")),
        (fixed, f"{len({case.key for case, *_ in fixed})} fixed"),
        (resumed, f"{len(resumed)} no longer skipped"),
        (unfinished, "could not finish"),
    ]
    if not (words := [text for present, text in topics if present]):
        return None
    subject = f"etdrift {summary.run.suite}: {', '.join(words)}"
    lines = [subject, *_lines("New", new), *_lines("Fixed", fixed)]
    if resumed:
        lines.append(f"No longer skipped: {listing([str(case.key) for case, *_ in resumed])}")
    lines += filter(None, [unfinished])
    report_url = site.run(summary.run_id) if site else None
    lines += filter(None, [f"Run {summary.run_id}: {tally(summary)}", report_url])
    new_items, fixed_items = (tuple(_item(*each) for each in found) for found in (new, fixed + resumed))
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
        f"{label}: {case.key}, {finding.first_line if finding.is_skip else finding.title}"
        + (f" (changed: {explained(cause)})" if cause else "")
        for case, finding, cause in found[:_MOST_LINES]
    ]
    return lines + ([f"and {len(found) - _MOST_LINES} more"] if len(found) > _MOST_LINES else [])


def has_own_format(webhook: str) -> bool:
    host = urlsplit(webhook).hostname or ""
    return host in (_SLACK, _GOOGLE_CHAT) or host.endswith(_TEAMS)


def chat_text(notification: Notification, most: int) -> str:
    """For any service: it mentions nobody, and has at most `most` characters. Lines go from the middle."""
    lines = _fitted(notification.text.replace("@", "@\N{ZERO WIDTH SPACE}")).splitlines()
    while len("\n".join(lines)) > most and len(lines) > 5:
        lines[-5:-3] = ["…"]
    return "\n".join(lines)[:most]


def webhook_body(webhook: str, notification: Notification, url: str | None) -> dict[str, Any]:
    host, text = urlsplit(webhook).hostname or "", notification.text
    whole = {**asdict(notification), "url": url}
    if host == _GOOGLE_CHAT:
        # It refuses a field that it does not know, and has no escape for the < of a mention.
        return {"text": _fitted(text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}"))}
    if host == _SLACK:
        return whole | {"text": _fitted(html.escape(text, quote=False))}
    if host.endswith(_TEAMS):
        # A TextBlock would read Markdown, and a TextRun does not.
        lines = [
            {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": each}]}
            for each in _fitted(text).splitlines()
            if each
        ]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
        attachment = {"contentType": _ADAPTIVE_CARD, "contentUrl": None, "content": card}
        message = {"type": "message", "attachments": [attachment]}
        # A workflow may read the other fields. A connector only counts them against its limit.
        return message if host.endswith(_TEAMS_CONNECTOR) else whole | message
    return whole


def _fitted(text: str) -> str:
    """Cuts a text to the size of a chat message. The last lines stay, since they have the links."""
    lines = text.splitlines()
    if len(lines) > _CHAT_LINES:
        lines[_CHAT_LINES - 4 : -3] = ["…"]
    return "\n".join(map(_cut, lines))


def _cut(line: str) -> str:
    data = line.encode()
    return line if len(data) <= _LINE_BYTES else data[:_LINE_BYTES].decode(errors="ignore") + "…"
