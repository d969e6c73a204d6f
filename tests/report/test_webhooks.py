from etdrift.report.notification import breakdown_notification
from etdrift.report.webhooks import webhook_body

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
