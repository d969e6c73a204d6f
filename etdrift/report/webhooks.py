"""The JSON that a webhook gets. A chat service, known by its host, gets its own format."""

import html
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

from etdrift.report.notification import Notification

_TEAMS = (".webhook.office.com", ".logic.azure.com", ".api.powerplatform.com")


def webhook_body(webhook: str, notification: Notification, url: str | None) -> dict[str, Any]:
    host, text = urlsplit(webhook).hostname or "", notification.text
    whole = {**asdict(notification), "url": url}
    if host == "chat.googleapis.com":
        # It refuses a field that it does not know, and has no escape for the < of a mention.
        return {"text": text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")}
    if host == "hooks.slack.com":
        return whole | {"text": html.escape(text, quote=False)}
    if host.endswith(_TEAMS):
        # A TextBlock would read Markdown, and a TextRun does not.
        lines = [
            {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": each}]}
            for each in text.splitlines()
        ]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
        attachment = {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": None,
            "content": card,
        }
        return whole | {"type": "message", "attachments": [attachment]}
    return whole
