"""Services that Apprise knows. Each is pointed at a mock on loopback, and no other name can be looked up."""

import logging
import re
import socket
from dataclasses import replace

import pytest
from apprise.plugins.discord import NotifyDiscord

from etdrift.pipeline.delivery import DeliveryError, post
from etdrift.report.notification import breakdown_notification
from tests.flows.harness import receiver

NEWS = breakdown_notification("nightly", "@everyone <@123> in layer blocks.0")
HOOK = f"webhooks/{'1' * 18}/{'hidden' * 11}"


@pytest.fixture
def discord(monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("no_proxy", "*")
    with receiver() as (url, received):
        monkeypatch.setattr(NotifyDiscord, "notify_url", f"{url}/webhooks")
        yield url, received


@pytest.mark.parametrize(
    ("address", "query"),
    [("discord.com/api", ""), ("discordapp.com/api", "?thread_id=7"), ("ptb.discord.com/api/v10", "")],
)
def test_discord_gets_content_that_mentions_nobody(discord, address, query):
    post(f"https://{address}/{HOOK}{query}", NEWS, None)
    ((path, body),) = discord[1]
    assert path == f"/{HOOK}{query}"
    text = body.get("content") or body["embeds"][0]["description"]
    assert "@everyone" not in text and "<@1" not in text
    assert re.sub("[\N{ZERO WIDTH SPACE}\\\\]", "", text) == NEWS.text


def test_long_news_is_one_message_that_keeps_its_link(discord):
    long = replace(NEWS, text="\n".join([NEWS.subject, *["x" * 900] * 40, "tally", "https://link"]))
    post(f"https://discord.com/api/{HOOK}", long, None)
    ((_, body),) = discord[1]
    assert len(body["content"]) <= 2000
    assert body["content"].startswith(NEWS.subject) and body["content"].endswith("https://link")


def test_a_refusal_is_an_error_without_the_address(discord, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    monkeypatch.setattr(NotifyDiscord, "notify_url", f"{discord[0]}/down")
    with pytest.raises(DeliveryError, match="Discord refused it"):
        post(f"https://discord.com/api/{HOOK}", NEWS, None)
    assert "hidden" not in caplog.text


@pytest.mark.parametrize("path", ["/notify/key", "/hooks/abcdefghijklmnopqrstuvwxyz", f"/api/{HOOK}"])
def test_a_host_of_ones_own_gets_the_documented_json(discord, path):
    post(discord[0] + path, NEWS, None)
    assert [(at, body["text"], body["new_failures"]) for at, body in discord[1]] == [(path, NEWS.text, [])]


def test_a_url_of_apprises_own(discord):
    post(discord[0].replace("http://", "json://"), NEWS, None)
    assert discord[1][0][1]["message"].startswith(NEWS.subject)
