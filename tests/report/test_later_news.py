"""A skip, its end and an acceptance read alike in every format."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from etdrift.history.acceptance import Selection, accept
from etdrift.history.queries.summary import read_run
from etdrift.history.storage.store import Store
from etdrift.report.junit import write_junit
from etdrift.report.markdown import summary_markdown
from etdrift.report.notification import notification_for
from etdrift.report.terminal.summary import print_summary
from tests.history.nights import case, query, record_run, result, unloaded

pytestmark = pytest.mark.thorough


@pytest.fixture
def store(tmp_path):
    store = Store.create(tmp_path / "store")
    record_run(store, [(case(), result())])
    return store


def texts(store, summary):
    console, junit = Console(file=io.StringIO(), soft_wrap=True), store.path / "junit.xml"
    print_summary(summary, None, console=console)
    write_junit(summary, junit)
    return [console.file.getvalue(), summary_markdown(summary), junit.read_text()]


def test_a_skip_blames_no_upgrade_and_its_end_is_no_fix(store):
    skipped = record_run(store, [(case(), replace(unloaded(release="1.7.0"), skip_reason="no FVP"))])
    for text in (*texts(store, skipped), notification_for(skipped).text):
        assert "no FVP" in " ".join(text.split()) and "1.6.0 -" not in text
    again = record_run(store, [(case(), result(release="1.8.0"))])
    news = notification_for(again)
    assert all("fixed" not in text.lower() for text in (*texts(store, again), news.text))
    assert news.subject == "etdrift nightly: 1 no longer skipped"
    assert [(each.kind, each.cause) for each in news.fixes] == [("unchecked", None)]
    assert query(store, "SELECT cause FROM findings UNION ALL SELECT cause FROM fixes") == [(None,)] * 2


def test_an_accepted_run_says_so_with_the_reason(store):
    assert record_run(store, [(case(), result(db=30))]).exit_status() == 1
    accept(store, None, Selection(), "a smaller quantizer")
    summary = read_run(store)
    assert summary.exit_status() == 0
    for text in texts(store, summary):
        assert "a smaller quantizer" in text and "new failure" not in text and "<failure" not in text
