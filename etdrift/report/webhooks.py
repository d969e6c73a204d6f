"""The JSON that a webhook gets. A chat service, known by its host, gets its own format."""

import html
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

from etdrift.report.notification import Notification

_TEAMS_CONNECTOR = ".webhook.office.com"
_TEAMS = (_TEAMS_CONNECTOR, ".logic.azure.com", ".api.powerplatform.com")
# The tightest limit is Teams' 28 KB, which it counts in UTF-16. A run's news has fewer lines.
_MOST_LINES, _LINE_BYTES = 28, 400


def webhook_body(webhook: str, notification: Notification, url: str | None) -> dict[str, Any]:
    host, text = urlsplit(webhook).hostname or "", notification.text
    whole = {**asdict(notification), "url": url}
    if host == "chat.googleapis.com":
        # It refuses a field that it does not know, and has no escape for the < of a mention.
        return {"text": _fitted(text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}"))}
    if host == "hooks.slack.com":
        return whole | {"text": _fitted(html.escape(text, quote=False))}
    if host.endswith(_TEAMS):
        # A TextBlock would read Markdown, and a TextRun does not.
        lines = [
            {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": each}]}
            for each in _fitted(text).splitlines()
            if each
        ]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
        attachment = {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": None,
            "content": card,
        }
        # A workflow may read the other fields. A connector only counts them against its limit.
        return ({} if host.endswith(_TEAMS_CONNECTOR) else whole) | {
            "type": "message",
            "attachments": [attachment],
        }
    return whole


def _fitted(text: str) -> str:
    """The last lines stay, since they have the links."""
    lines = text.splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 4 : -3] = ["…"]
    return "\n".join(map(_cut, lines))


def _cut(line: str) -> str:
    data = line.encode()
    return line if len(data) <= _LINE_BYTES else data[:_LINE_BYTES].decode(errors="ignore") + "…"
