import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from etdrift.cli.main import create_app
from etdrift.history.queries.case_details import timelines_up_to
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.report.html.page import write_report
from tests.browser import browser, page  # noqa: F401
from tests.history.nights import case, copy_of_format_1, record_run, result
from tests.report.stories import ODD_NAME, ODD_TEXT_SHOWN, UPGRADE


def command(*arguments):
    done = CliRunner().invoke(create_app(), ["report", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output


@pytest.fixture(scope="module")
def report(stories, tmp_path_factory):
    path = tmp_path_factory.mktemp("html") / "report.html"
    command("--output", path, "--store", stories.store.path)
    return path


@pytest.fixture
def opened(report, page):  # noqa: F811
    """Whatever a test does on the page, it must log nothing, fetch nothing and run no name as a script."""
    events = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda each: events.append(str(each)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(report.as_uri())
    yield page
    assert events == [report.as_uri()]


def open_case(opened, model):
    opened.locator(".matrix tr").filter(has=opened.get_by_text(model, exact=True)).locator("a").first.click()
    name = opened.locator("summary .name", has_text=f"{model} /")
    section = opened.locator(".case.current[data-state=drawn]", has=name)  # not the one that was open before
    section.wait_for()
    return section


def wait_for_labels(section, chart, *labels):
    """The chart may be being redrawn."""
    for label in labels:
        section.locator(f"[data-chart={chart}] text").get_by_text(label, exact=True).first.wait_for()


def test_it_opens_with_the_news_and_each_case_has_its_charts(opened, stories):
    assert opened.locator("h1").inner_text() == "nightly: 3 new failures"
    first = opened.locator("#news .card").first.inner_text()
    assert UPGRADE.replace("->", "→") in first and ODD_NAME in first and ODD_TEXT_SHOWN in first
    assert "mended" in opened.locator("#news .good").inner_text()

    broken = open_case(opened, "broken")
    assert broken.locator(".marked").inner_text() == "culprit: blocks.0.act (linear)"
    wait_for_labels(broken, "decibels", "local", "accumulated", "local limit")
    wait_for_labels(broken, "figure", UPGRADE.replace("->", "→"))
    assert broken.locator(".builds .differs td").first.inner_text() == "quantize ≠"
    assert broken.locator(".command code").inner_text() == (
        f"etdrift repro broken xnnpack-int8 --run {stories.last.run_id} --store {stories.store.path}"
    )

    coarse = open_case(opened, "coarse")
    assert coarse.locator(".marked").inner_text() == f"culprit: {ODD_NAME} (conv2d)"
    wait_for_labels(coarse, "decibels", "exact", "-inf")
    coarse.locator("[data-chart=steps] .mark-symbol.role-mark path").last.hover(force=True)
    expect(opened.locator("#tip")).to_contain_text(ODD_NAME)
    cells = coarse.locator(".layers .fail td").all_inner_texts()
    assert (cells[0], cells[3:5]) == (ODD_NAME, ["7 steps", "1 step"])

    assert "order 2" in open_case(opened, "unsteady").locator(".builds .differs").inner_text()
    assert "It failed in 1 of 3 runs" in open_case(opened, ODD_NAME).locator(".trend").inner_text()
    assert open_case(opened, "steady").locator(".builds").count() == 0
    assert opened.locator("img").count() == 0


def test_filters_themes_and_a_narrow_window(opened):
    opened.locator("#filter").fill("STEADY tosa")
    for rows in (".case:visible", ".matrix tbody tr:visible"):
        expect(opened.locator(rows)).to_have_count(1)
    opened.locator("#filter").fill("")
    opened.get_by_label("Only failures and changes").check()
    expect(opened.locator("#shown")).to_have_text("9 of 10")

    def brightness():
        return int(opened.evaluate("getComputedStyle(document.body).backgroundColor")[4:].partition(",")[0])

    opened.emulate_media(color_scheme="dark")
    assert brightness() < 50
    opened.get_by_text("Light or dark").click()
    assert brightness() > 200

    open_case(opened, "broken")
    opened.set_viewport_size({"width": 390, "height": 800})
    opened.wait_for_function("() => document.querySelector('.case.current .chart svg').clientWidth < 390")
    opened.wait_for_function("() => document.documentElement.scrollWidth === 390")


def moments(store, summary, model):
    with reading(store) as database:
        (line,) = (line for key, line in timelines_up_to(database, summary) if key.model == model)
    return [(db, line.upgrades.get(night)) for night, db in enumerate(line["float_sqnr_db"])]


def test_a_trend_ends_at_the_run_that_is_reported(stories):
    assert moments(stories.store, stories.second, "drifted") == [(40, None), (40, None)]
    assert moments(stories.store, stories.last, "drifted")[2:] == [(39, "executorch 1.7.0")]


def test_a_gate_has_the_past_of_the_other_store_while_that_is_there(stories, tmp_path):
    assert [db for db, _ in moments(stories.gate_store, stories.gate, "steady")] == [40, 40, 40, 42]
    orphan = replace(stories.gate, run=replace(stories.gate.run, against=str(tmp_path / "gone")))
    assert moments(stories.gate_store, orphan, "steady") == [(42, None)]


def test_a_store_of_format_1_is_reported_in_each_format(tmp_path):
    store = copy_of_format_1(tmp_path / "store")
    for name, start in (("r.html", "<!doctype html>"), ("r.md", "## "), ("r.xml", "<?xml")):
        command("previous", "--output", tmp_path / name, "--store", store.path)
        text = (tmp_path / name).read_text()
        assert text.startswith(start) and "local SQNR 74.0 dB" in text


def test_a_run_that_lost_its_cases_is_no_pass(tmp_path):
    store = Store.create(tmp_path / "store")
    record_run(store, [(case(), result())])
    shutil.rmtree(store.tables / "commits")
    write_report(store, None, tmp_path / "r.html")
    assert "not every case could run" in (tmp_path / "r.html").read_text()
