"""What a webhook gets.

Slack, Google Chat and Teams are not left to Apprise: their formats here keep a model's name from being read
as a mention or as Markdown, and Teams' workflows get the documented fields too.
"""

import html
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

from etdrift.report.notification import Notification

_SLACK, _GOOGLE_CHAT = "hooks.slack.com", "chat.googleapis.com"
_TEAMS_CONNECTOR = ".webhook.office.com"
_TEAMS = (_TEAMS_CONNECTOR, ".logic.azure.com", ".api.powerplatform.com")
_ADAPTIVE_CARD = "application/vnd.microsoft.card.adaptive"
# The tightest limit is Teams' 28 KB, which it counts in UTF-16. A run's news has fewer lines.
_MOST_LINES, _LINE_BYTES = 28, 400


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
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 4 : -3] = ["…"]
    return "\n".join(map(_cut, lines))


def _cut(line: str) -> str:
    data = line.encode()
    return line if len(data) <= _LINE_BYTES else data[:_LINE_BYTES].decode(errors="ignore") + "…"
