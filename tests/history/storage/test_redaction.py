"""All the secrets here are made up."""

import json
import reprlib
import textwrap
from dataclasses import replace
from urllib.parse import quote

import pytest

from etdrift.case import Case
from etdrift.findings import Finding, Kind
from etdrift.history.storage import redaction
from etdrift.history.storage.definitions import from_json, to_json
from etdrift.history.storage.redaction import redact, register_secrets
from etdrift.history.storage.store import Store
from etdrift.pipeline.remote import _without_secrets
from etdrift.repro.script import options_code
from etdrift.vocabulary import Stage
from tests.history.nights import MISMATCH, case, night, result

LINES = "q7Lm2Xv9Rt4Kp8Zw1Ny6\nb3Hc5Jd0Fg7Ss2Ua9Ei4\nZg=="
ODD = 'it\'s\\a "qü0te"\t7'
LONG = "sk-4f9Qe7Lm2Xv9Rt4Kp8Zw1Ny6b3Hc5Jd0Fg7S"
ORDINARY = (
    "layer blocks.1.act (gelu): local SQNR 74.0 dB, limit 90; 1 of 32 is true, at [1, 1024], off by 0.4821 "
    "and 14821 in 3a4821bb; the password is wrong: see https://hooks.example.test/docs and encoder.weight"
)


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(redaction, "_literals", set())
    monkeypatch.setattr(redaction, "_variables", set())


@pytest.fixture(params=["option", "variable", "reference"])
def known(request, monkeypatch):
    """Makes a value a secret in one of the three ways, and gives its mark."""

    def know(value):
        if request.param == "option":
            register_secrets({"login": {"password": value}})
            return "[redacted]"
        name = "DB_PASSWORD" if request.param == "variable" else "PLAIN"
        monkeypatch.setenv(name, str(value))
        register_secrets({"anything": ["${env:PLAIN}"]})
        return f"[redacted ${name}]"

    return know


def with_options(**options):
    plain = case()
    return replace(plain, model=replace(plain.model, options=options))


@pytest.mark.parametrize("secret", [LINES, ODD, LONG, "hunter2", "tiger", "x9z", 4821, 918273645])
@pytest.mark.parametrize(
    "shown",
    [
        str,
        repr,
        ascii,
        json.dumps,
        lambda value: repr(repr(value)),
        lambda value: repr(str(value).encode())[1:],
        lambda value: quote(str(value)),
        lambda value: " ".join(str(value).split()),
        lambda value: textwrap.indent(str(value), "    ").replace("\n", "\r\n"),
    ],
)
def test_a_secret_goes_whole_however_it_is_spelled(known, secret, shown):
    mark = known(secret)
    redacted = redact(f"refused {shown(secret)}, twice")
    assert redacted.removeprefix("refused").removesuffix(", twice").strip("\\'\" ") == mark
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    ("secret", "text", "left"),
    [
        (LONG, f"for {LONG[:20]}…", "for @…"),
        (LONG, f"for {LONG[:5]}...", "for @..."),
        (LONG, f"for {LONG[:9]} only", "for @ only"),
        (LONG, f"for {LONG[-12:]}", "for @"),
        (LONG, f"for {LONG[10:22]}!", "for @!"),
        (LONG, reprlib.repr(LONG), "'@...@'"),
        (LINES, f"bad line {LINES.splitlines()[1]}", "bad line @"),
        (LINES, repr(LINES)[:34], "'@"),
        ("correct-horse-battery", "for correct-horse", "for @"),
        (37, "37 layers; pin '37'", "37 layers; pin '@'"),
    ],
)
def test_so_does_a_part_of_one(known, secret, text, left):
    mark = known(secret)
    assert redact(text) == left.replace("@", mark)


@pytest.mark.parametrize(
    "secret", [1, True, "true", 32, 4821, "the", "password123", "https://hooks.example.test/T0/B1/x7Yq", ""]
)
def test_ordinary_text_and_figures_stay(known, secret):
    known(secret)
    assert redact(ORDINARY) == ORDINARY


@pytest.mark.parametrize(
    "name",
    [
        *("accessToken", "AccessToken", "refresh_token", "clientSecret", "APIKey", "x-api-key", "privateKey"),
        *("dbPassword", "pwd", "slackToken", "authorization", "credentials", "aws_secret_access_key"),
    ],
)
def test_the_names_of_secrets(name, monkeypatch):
    register_secrets({name: "made-up-1"})
    monkeypatch.setenv(name if name != "pwd" else "MYSQL_PWD", "made2")
    assert "made" not in redact("made-up-1 made2")


def test_what_only_resembles_a_secret_is_stored_as_it_is(monkeypatch):
    for name, value in {
        "SORT_KEY": "gelu",
        "TOKEN_LIMIT": "1024",
        "MAX_TOKEN": "1024",
        "USE_AUTH": "1",
    }.items():
        monkeypatch.setenv(name, value)
    planned = with_options(
        max_tokens=32,
        token=True,
        secret=1,
        pad_token="<pad>",
        eosToken="endoftext",
        image_token=1024,
        key="encoder.weight",
        tokenizer="wordpiece",
        pin=13,
    )
    register_secrets(planned.model.options)
    assert from_json(Case, to_json(planned)) == planned
    assert redact(ORDINARY) == ORDINARY


def test_a_short_secret_leaves_a_stored_case_and_spoils_no_other_field():
    planned = with_options(
        password="nightly", pin=4821, width=4821, auth=["ffn", "zoo"], url="db?u=x;nightly"
    )
    register_secrets(planned.model.options)
    mark = "[redacted]"
    assert from_json(Case, to_json(planned)) == with_options(
        password=mark, pin=mark, width=4821, auth=[mark, mark], url=f"db?u=x;{mark}"
    )


@pytest.mark.parametrize("password", ["hunter2", "hunter"])
def test_a_stored_case_gets_its_variables_back(monkeypatch, password):
    monkeypatch.setenv("BOARD_PASSWORD", password)
    monkeypatch.setenv("PLAIN", LONG)
    planned = with_options(token="${env:PLAIN}", url="https://me:${env:PLAIN}@host.test/?key=${env:PLAIN}")
    planned = replace(
        planned,
        target=replace(planned.target, options={"command": {"arguments": ["flash", "-p", password]}}),
    )
    register_secrets(planned.model.options)
    stored = to_json(planned)
    assert password not in stored and from_json(Case, stored) == planned


def test_a_reproducer_reads_its_secrets_from_the_environment(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    options = {"password": "hunter2", "headers": [{"a": "it's ${env:PLAIN}"}], "limit": float("inf"), "b": ""}
    assert options_code(options) == (
        """{'password': os.environ["DB_PASSWORD"], 'headers': [{'a': "it's " + os.environ["PLAIN"]}], """
        """'limit': float("inf"), 'b': ''}"""
    )


def test_a_dask_worker_removes_the_secrets_that_only_it_has(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", LONG)
    leaky = replace(result(Finding(Kind.ERROR, Stage.LOAD, LONG)), artifacts={"log.txt": LONG.encode()})
    sent = repr(_without_secrets(leaky))
    assert LONG not in sent and sent.count("[redacted $HUB_TOKEN]") == 2


def test_a_secret_that_only_the_users_code_knows_goes_by_its_shape():
    text = "Config(apiKey='made-up', depth=2) -----BEGIN PRIVATE KEY-----\nbWFkZS11cA==\n-----END"
    assert (
        redact(text) == "Config(apiKey='[redacted]', depth=2) -----BEGIN PRIVATE KEY-----[redacted]\n-----END"
    )


def test_a_secret_in_a_checks_options_is_not_stored(tmp_path):
    planned = case(check_options={"their_check": {"api_key": "their-k3y-9f8e7d", "limit": 3}})
    summary = night(
        Store.create(tmp_path), result(replace(MISMATCH, message="sent their-k3y-9f8e7d")), planned
    )
    assert '{"api_key":"[redacted]","limit":3}' in summary.row.definition
    assert summary.failures[0].message == "sent [redacted]"
