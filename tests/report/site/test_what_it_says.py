"""Short histories in which a page could say something false, read in a browser."""

import re
from dataclasses import replace
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from etdrift.history.acceptance import Selection, accept
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.recording import RunRequest, begin_run
from etdrift.history.storage.store import Store
from etdrift.report.links import run_page
from etdrift.report.site.building import write_site
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus, Trigger
from tests.browser import browser, on_screen, page, type_into  # noqa: F401
from tests.history.nights import LAYERS, MISMATCH, case, query, record_run, result, unloaded
from tests.report import planted
from tests.report.stories import quantized

pytestmark = pytest.mark.journeys

INDEX = "site/index.html"
COLOURS = {"rgb(207, 34, 46)": "red", "rgb(160, 96, 0)": "amber", "rgb(23, 117, 58)": "green"}
HEALTHY = (case("healthy"), result())
SKIPPED = replace(unloaded(release="1.7.0"), skip_reason="the FVP is not on PATH")


@pytest.fixture
def folder(tmp_path):
    return tmp_path


@pytest.fixture
def read(store, folder, visit):
    """Brings the site up to date, and opens one of its pages, or that of a run."""

    def read(address):
        write_site(store, folder / "site")
        return visit(address if isinstance(address, str) else f"site/{run_page(address.run_id)}")

    return read


def whole(store, *results, **options):
    return record_run(store, results, whole_suite=True, **options)


def backfill(store, releases):
    before = None
    for release, outcome in releases.items():
        planned = case(toolchain=release)
        predecessors = {release: before} if before else {}
        request = RunRequest("nightly", store.path, Trigger.BACKFILL, [planned], predecessors=predecessors)
        with begin_run(store, request) as run:
            run.record(planned, outcome)
        before = Predecessor(run.run_id, release)


def heading(tab, within=""):
    words = tab.locator(f"{within} :is(h1, h2) > span:not(.muted)").first
    return COLOURS.get(words.evaluate("each => getComputedStyle(each).color")), words.inner_text()


def cell(tab, model, *keys):
    """What the grid says of a case's latest run, or of the one that the keys lead to."""
    type_into(tab.get_by_label("Filter by model or target"), model)
    for key in ("End", *keys):
        tab.locator(".rows").press(key)
    return tab.locator("#tip")


def test_no_layer_is_given_a_share_of_the_quantization_loss(store, read):
    """The first layer has an outlier channel, which hides its noise until the next one scales that away."""
    layers = [
        LayerRow(at, name, "conv2d", LayerStatus.PASS, sqnr_db=90.0, float_sqnr_db=db)
        for at, (name, db) in enumerate({"outlier": 38.0, "after": 12.0}.items())
    ]
    tab = read(whole(store, (case(), replace(result(), layers=tuple(layers)))))
    tab.locator(".case > summary").press("Enter")
    expect(tab.locator(".layers tbody tr").last).to_contain_text("12.0 dB")
    expect(tab.locator(".layers")).not_to_contain_text("%")
    expect(tab.locator(".layers")).to_contain_text("etdrift advise")


def test_a_newly_skipped_case_is_called_skipped_with_its_reason(store, read):
    whole(store, HEALTHY, (case(), result()))
    whole(store, HEALTHY, (case(), SKIPPED))
    tab = read(INDEX)
    assert heading(tab) == ("red", "1 case skipped, 1 new")
    expect(tab.locator(".card")).to_contain_text("the FVP is not on PATH")
    expect(tab.locator(".card")).not_to_contain_text("changed")
    expect(cell(tab, "ffn")).to_contain_text("skipped")
    tab.keyboard.press("Enter")
    expect(tab.locator("#night .facts")).to_contain_text("the FVP is not on PATH")
    expect(tab.locator("main")).not_to_contain_text("changed when it began")


def test_a_case_that_runs_again_is_not_called_fixed(store, read):
    for outcome in (result(), SKIPPED):
        whole(store, HEALTHY, (case(), outcome))
    tab = read(whole(store, HEALTHY, (case(), result(release="1.7.0"))))
    tab.locator("[id='ffn/xnnpack-int8'] > summary").press("Enter")
    expect(tab.locator(".changes tr").nth(1).locator("td")).to_have_text(
        [re.compile("."), "skipped → pass", ""]
    )
    expect(tab.locator("body")).not_to_contain_text(re.compile("[Ff]ixed|nondeterminism|nothing on record"))
    expect(tab.locator("#news")).to_contain_text("No longer skipped (1)")


@pytest.mark.parametrize("last", [SKIPPED, result(MISMATCH)], ids=["skipped", "failing"])
def test_a_case_that_left_the_suite_counts_no_more(store, read, last):
    whole(store, HEALTHY, (case(), last))
    record_run(store, [HEALTHY], whole_suite=False)
    assert heading(read(INDEX))[0] != "green"
    whole(store, HEALTHY)
    tab = read(INDEX)
    assert heading(tab) == ("green", "no open failure")
    assert query(store, "FROM open_failures") == []
    expect(cell(tab, "ffn")).to_contain_text("no longer in the suite")
    tab.keyboard.press("Enter")
    on_screen(tab.get_by_text("This case is no longer in the suite"))
    assert heading(read("site/determinism.html"))[0] == "green"


def test_an_accepted_runs_page_is_no_longer_red(store, read):
    whole(store, HEALTHY, (case(), result()))
    run = whole(store, HEALTHY, (case(), result(db=30)))
    assert heading(read(run))[0] == "red"
    accept(store, run.run_id, Selection(["ffn"]), "a <b>smaller</b> model")
    tab = read(run)
    assert heading(tab) == ("green", "no open failure; 1 case accepted")
    expect(tab.locator("#news")).to_contain_text("a <b>smaller</b> model")
    tab.locator(".matrix a", has_text="accepted").click()
    expect(tab.locator(".case.current")).to_contain_text("40.0 -> 30.0")
    expect(tab.get_by_text("If intended")).to_have_count(0)
    expect(cell(read(INDEX), "ffn")).to_contain_text("accepted")


def test_accepting_a_run_leaves_its_wrong_layer_red(store, read):
    whole(store, (case(), result()))
    run = whole(store, (case(), result(MISMATCH, db=30)))
    accept(store, run.run_id, Selection(), "intended")
    assert heading(read(run)) == ("red", "1 new failure")
    expect(cell(read(INDEX), "ffn")).to_contain_text("new failure")


@pytest.mark.parametrize(("days_apart", "still_green"), [(1, 1), (7, 6)])
def test_the_index_says_when_the_latest_run_is_old_though_it_was_not_built_since(
    store, read, visit, days_apart, still_green
):
    for night in (planted.NIGHTS - 1 - days_apart, planted.NIGHTS - 1):
        with planted.on_night(night):
            latest = whole(store, HEALTHY).run.started_at
    tab = read(INDEX)
    for days, colour in ((still_green, "green"), (9, "amber")):
        tab.clock.set_fixed_time(latest + timedelta(days=days, hours=1))
        assert heading(visit(INDEX))[0] == colour
    on_screen(tab.get_by_text("last ran 9 days ago"))


def test_a_gate_or_a_run_of_a_few_cases_does_not_make_the_suite_look_fresh(store, read, page):  # noqa: F811
    with planted.on_night(planted.NIGHTS - 9):
        started_at = whole(store, HEALTHY, (case(), result())).run.started_at
    record_run(store, [HEALTHY], whole_suite=False)
    whole(store, HEALTHY, against=store.path)
    page.clock.set_fixed_time(started_at + timedelta(days=9, hours=1))
    assert heading(read(INDEX)) == ("amber", "no open failure; the whole suite last ran 9 days ago")


def test_a_build_that_differs_only_between_runs_is_not_said_to_repeat(store, read):
    whole(store, HEALTHY, (case(), result(pte_digest="a" * 64)))
    assert heading(read("site/determinism.html")) == ("green", "2 checked cases, all repeatable")
    whole(store, HEALTHY, (case(), result(pte_digest="b" * 64)))
    tab = read("site/determinism.html")
    expect(tab.locator(".card")).not_to_contain_text("It repeated")
    expect(tab.locator(".card")).to_contain_text("In 1 run it differed from the run before")
    assert heading(tab) == ("amber", "1 of 2 checked cases varied")
    expect(cell(tab, "ffn")).to_contain_text("differed from the run before")


def test_the_metric_has_its_own_name_everywhere(store, read):
    for score in (0.9, 0.8):
        whole(store, (case(), result(metric_name="top1", metric_runtime=score)))
    tab = read(INDEX)
    expect(tab.locator(".worse-movers")).to_contain_text("top1 0.9 → 0.8")
    tab.locator(".worse-movers a").press("Enter")
    expect(tab.locator("#changes")).to_contain_text("top1 0.9 → 0.8")
    expect(tab.locator("#figures h3").first).to_have_text("top1")


def test_the_sort_arrow_follows_the_values_on_the_screen(store, read):
    table = read(whole(store, (case(), quantized(7, "1.6.0")))).locator(".layers table")
    button = table.get_by_role("button", name="local")
    for arrow, steps in (("▾", ["7", "1", "0"]), ("▴", ["0", "1", "7"])):
        button.press("Enter")
        assert [
            re.search(r"(\d) step", each)[1]
            for each in table.locator("tr", has_text="step").all_inner_texts()
        ] == steps
        assert arrow in button.evaluate("each => getComputedStyle(each, '::after').content")


def test_a_further_run_reads_only_its_own_rows(store, read):
    """The first run's rows are emptied behind the site's back, and the page still has them."""
    first = whole(store, (case(), result(db=41)))
    read(INDEX)
    for table in ("layers", "builds"):
        (file,) = (store.tables / table).glob("0-*")
        pq.write_table(pq.ParquetFile(file).read().slice(0, 0), file)
    whole(store, (case(), result(release="1.7.0")))
    tab = read(f"site/series/*#run={first.run_id}")
    expect(tab.locator("#night tr", has_text=LAYERS[1])).to_contain_text("41.0 dB")
    expect(tab.locator("#determinism")).to_contain_text("from 4 builds")


def test_each_suite_of_a_store_has_its_own_state_filter_and_series(store, read):
    whole(store, (case(), result()), HEALTHY)
    whole(store, (replace(case(), suite="weekly <b>"), result(MISMATCH)))
    tab = read(INDEX)
    assert heading(tab, "#nightly") == ("green", "no open failure")
    assert heading(tab, "[id^=weekly]") == ("red", "1 case failing, 1 new")
    type_into(tab.get_by_label("Filter by model or target").first, "healthy")
    expect(tab.locator(".row:visible")).to_have_text(["healthy / xnnpack-int8", "ffn / xnnpack-int8"])
    tab.get_by_role("link", name="weekly <b>").press("Enter")
    on_screen(tab.locator("h2", has_text="weekly <b>"))
    tab.locator("[id^=weekly] .row a").click()
    expect(tab.locator("header")).to_contain_text("weekly <b> · 1 run")


def test_a_gate_has_a_page_and_leaves_the_suite_as_it_was(store, read):
    whole(store, (case(), result()))
    whole(store, (case(), result(MISMATCH, weights="b")), (case("proposed"), result()), against=store.path)
    tab = read(INDEX)
    assert heading(tab) == ("green", "no open failure")
    expect(tab.locator(".row")).to_have_text(["ffn / xnnpack-int8"])
    tab.get_by_text("2 runs with a page").click()
    tab.locator(".fold li", has_text="gate").get_by_role("link").click()
    expect(tab.locator("h1")).to_have_text("nightly: 1 new failure")
    expect(tab.locator(".case[open] .marked")).to_contain_text(LAYERS[1])
    expect(tab.locator(".case[open] .trend")).to_contain_text("This run is no part of the series")


@pytest.mark.parametrize("kind", ["gate", "backfill"])
def test_a_suite_with_no_run_of_its_own_is_not_green_over_a_failure(store, read, folder, kind):
    if kind == "gate":
        whole(other := Store.create(folder / "other"), (case(), result()))
        whole(store, (case(), result(MISMATCH)), against=other.path)
    else:
        backfill(store, {"1.5.0": result(release="1.5.0"), "1.6.0": result(MISMATCH)})
    assert heading(read(INDEX)) == ("red", f"1 new failure in the latest {kind}")


def test_a_backfill_leads_up_to_the_series_and_is_not_the_suites_state(store, read):
    backfill(store, {"1.4.0": result(db=30, release="1.4.0"), "1.5.0": result(release="1.5.0")})
    own = whole(store, (case(), result()))
    backfill(store, {"1.3.0": replace(SKIPPED, toolchain=result(release="1.3.0").toolchain)})
    tab = read(INDEX)
    assert heading(tab) == ("green", "no open failure")
    assert tab.get_by_role("link", name="The latest run").get_attribute("href") == run_page(own.run_id)
    expect(tab.locator(".better-movers")).to_contain_text("executorch 1.4.0 → 1.5.0")
    expect(cell(tab, "ffn", "Home")).to_contain_text("backfill")
    tab.keyboard.press("Enter")
    expect(tab.locator("#night .facts")).to_contain_text("ExecuTorch 1.4.0")
    tab.get_by_role("link", name="Its report").click()
    on_screen(tab.locator(".case.current .name", has_text="ffn / xnnpack-int8 / 1.4.0"))
