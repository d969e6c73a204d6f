import json
from dataclasses import replace

import jsonschema
import pytest

from etdrift.report.notification import Item, breakdown_notification, webhook_body

NEWS = breakdown_notification("nightly", "<!channel> & <users/all> [a](b)")


def body(host):
    return webhook_body(f"https://{host}/path", NEWS, None)


def test_google_chat_gets_text_alone_with_no_mention():
    assert list(body("chat.googleapis.com")) == ["text"] and "<" not in body("chat.googleapis.com")["text"]


def test_slack_gets_its_three_characters_escaped():
    assert body("hooks.slack.com")["text"].endswith("&lt;!channel&gt; &amp; &lt;users/all&gt; [a](b)")


def test_teams_gets_a_card_of_plain_runs():
    message = body("prod-1.westus.logic.azure.com")
    (attachment,) = message["attachments"]
    assert (message["type"], attachment["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    assert [block["inlines"][0]["text"] for block in attachment["content"]["body"]] == NEWS.text.splitlines()


def test_any_other_host_gets_the_documented_fields():
    assert body("hooks.slack.com.example.invalid")["text"] == NEWS.text


def only(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def some(item):
    return {"type": "array", "items": item, "minItems": 1}


# What each service documents of the fields that we send: Slack's and Google Chat's message, Teams'
# incoming webhook, and version 1.2 of Adaptive Cards, the first with a RichTextBlock.
TEXT = {"type": "string", "minLength": 1}
BLOCK = only(type={"const": "RichTextBlock"}, inlines=some(only(type={"const": "TextRun"}, text=TEXT)))
CARD = only(type={"const": "AdaptiveCard"}, version={"const": "1.2"}, body=some(BLOCK))
ATTACHMENT = only(
    contentType={"const": "application/vnd.microsoft.card.adaptive"},
    contentUrl={"type": "null"},
    content=CARD,
)
TEAMS = only(type={"const": "message"}, attachments=some(ATTACHMENT))
OPEN = {"additionalProperties": True}


def encoded(value, encoding):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(encoding))


SERVICES = {
    "hooks.slack.com": (only(text=TEXT) | OPEN, lambda sent: len(sent["text"]) <= 40_000),
    "chat.googleapis.com": (only(text=TEXT), lambda sent: encoded(sent, "utf-8") <= 32_000),
    "team.webhook.office.com": (TEAMS, lambda sent: encoded(sent, "utf-16") <= 28_000),
    "prod-1.westus.logic.azure.com": (
        TEAMS | OPEN,
        lambda sent: encoded(sent["attachments"], "utf-16") <= 28_000,
    ),
}
FAILURE = Item("model", "target", "current", "error", "lower", None, "m" * 600, "c" * 2000)
LONG = [
    replace(NEWS, text="\n".join([filler * 2000] * 200 + ["", "the link"]), new_failures=(FAILURE,) * 600)
    for filler in "x<&\N{BELL}"
]


@pytest.mark.parametrize("host", SERVICES)
@pytest.mark.parametrize("news", [NEWS, *LONG], ids=["short", "long", "mentions", "entities", "emoji"])
def test_a_body_fits_its_services_schema_and_size(host, news):
    schema, fits = SERVICES[host]
    sent = json.loads(json.dumps(webhook_body(f"https://{host}/path", news, None)))
    jsonschema.validate(sent, schema)
    assert fits(sent) and (news is NEWS or "the link" in str(sent.get("attachments") or sent["text"]))
