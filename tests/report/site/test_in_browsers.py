"""The site and the report of a planted history, used as a person would."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.browser import IN_BOTH, browser, page, type_into  # noqa: F401
from tests.report import planted
from tests.report.planted import CULPRIT, date_of, layer_name

pytestmark = [pytest.mark.journeys, IN_BOTH]

DEEP, SPOTTER = "deep/xnnpack-fp32", "spotter/ethos-u55-128"


def current(tab):
    section = tab.locator(".case.current[data-state=drawn]")
    section.wait_for()
    return section


def point_at(tab, target, across=0.5, down=0.5):
    target.evaluate("each => each.scrollIntoView({block: 'center'})")
    box = target.bounding_box()
    spot = box["x"] + across * box["width"], box["y"] + down * box["height"]
    tab.mouse.move(*spot)
    return spot


def on(night):
    return (night + 0.5) / planted.NIGHTS


def test_the_index_ranks_changes_and_its_grid_leads_to_a_night(visit):
    tab = visit("site/index.html")
    expect(tab.locator("h2")).to_have_text("nightly: 4 cases failing, 1 new")
    worse = tab.locator(".worse-movers li:visible").all_inner_texts()
    assert [each.split()[0] for each in worse[:3]] == ["retrained", "deep", "spotter"]
    assert all(
        part in worse[2] for part in (date_of(planted.CYCLES_RISE), "+4.5%", "executorch 1.6.0 → 1.6.1")
    )
    tab.get_by_role("button", name="More").click()
    expect(tab.locator(".worse-movers li:visible")).to_have_count(9)
    expect(tab.locator(".better-movers li")).to_contain_text("2.0 dB → 135.0 dB")

    spot = point_at(tab, tab.locator(".row", has_text="deep").locator(".strip"), on(planted.DEEP_BREAKS))
    expect(tab.locator("#tip")).to_contain_text(f"{date_of(planted.DEEP_BREAKS)} 02:00: new failure")
    tab.mouse.click(*spot)
    expect(tab.locator("#night .facts")).to_contain_text(f"{date_of(planted.DEEP_BREAKS)} 02:00: new failure")
    tab.get_by_role("link", name="Its report").click()
    expect(current(tab).locator(".marked")).to_contain_text(layer_name(CULPRIT))


def test_a_series_has_every_night_of_every_figure_with_gaps_and_causes(visit):
    tab = visit("site/series/*spotter*")
    drawn = tab.locator("[data-figure]").evaluate_all("charts => charts.map(each => each.dataset.figure)")
    assert {"float_sqnr_db", "metric_runtime", "pte_bytes", "sram_bytes", "cpu_ops", "latency_ms"} <= set(
        drawn
    )
    cycles = tab.locator("[data-figure=npu_cycles_estimated]")
    expect(cycles.locator(".mark-symbol path")).to_have_count(planted.NIGHTS - len(planted.SKIPPED))
    assert cycles.locator(".mark-line path").get_attribute("d").count("M") == 2
    expect(cycles).to_contain_text("executorch 1.6.0 → 1.6.1")
    cycles.focus()
    for key in ("Home", *["ArrowRight"] * planted.CYCLES_RISE, "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#tip")).to_contain_text("100,000 → 104,500")
    expect(tab.locator("#night h3").first).to_contain_text(date_of(planted.CYCLES_RISE))
    tab.locator(".window").select_option("30")
    expect(cycles.locator(".mark-symbol path")).to_have_count(30)


def test_the_heat_map_shows_where_error_entered_and_when(visit):
    tab = visit("site/series/*deep*")
    cells, height = tab.locator("#heat .mark-rect").first, CULPRIT / planted.DEEP_LAYERS

    def colour(night, down):
        read = "([x, y]) => document.elementFromPoint(x, y).getAttribute('fill')"
        return tab.evaluate(read, list(point_at(tab, cells, on(night), down)))

    assert colour(0, 0.9) == colour(planted.DEEP_BREAKS - 1, 0.9) == "var(--plain)"
    assert (colour(planted.DEEP_BREAKS, 0.7), colour(planted.DEEP_BREAKS, 0.9)) == (
        "var(--plain)",
        "var(--heat)",
    )
    tab.mouse.click(*point_at(tab, cells, on(planted.DEEP_BREAKS), height))
    expect(tab.locator("#night [aria-current] a")).to_have_text(layer_name(CULPRIT))
    assert f"layer={layer_name(CULPRIT)}" in tab.url
    search = tab.get_by_label("Only these layers")
    for text, names in (("no such layer", []), ("blocks.240. act", [layer_name(CULPRIT)])):
        type_into(search, text)
        expect(tab.locator("#heat .role-axis-label text", has_text="encoder")).to_have_text(names)
    tab.get_by_label("What the colours show").select_option("SQNR against eager")
    expect(tab.locator("#heat")).to_contain_text("1 layer. Orange is 0 dB")
    expect(tab.locator("#heat path[fill='var(--bad)']")).to_have_count(1)


def test_determinism_is_counted(visit):
    cards = visit("site/determinism.html").locator(".card")
    for card, nights in ((cards.first, 51), (cards.last, 17)):
        for words in (
            f"{nights} of 60 runs",
            "2 programs from 120 builds",
            "at partition",
            f"since {date_of(1)}",
        ):
            expect(card).to_contain_text(words)
    for model, nights in (("often", 51), ("seldom", 17)):
        trend = current(visit(f"night-59.html#{model}/tosa-int")).locator(".trend")
        expect(trend).to_contain_text(f"It failed in {nights} of 60 runs")
        expect(trend.locator(".mark-symbol path[fill='var(--bad)']")).to_have_count(nights)


def test_a_report_lists_every_change_with_its_value(visit):
    changes = current(visit(f"night-59.html#{SPOTTER}")).locator(".changes tr").all_inner_texts()
    sizes = [re.search(r"[\d-]{10}", each)[0] for each in changes if "+128 " in each]
    assert sizes == [date_of(night) for night in reversed(planted.SIZE_RISES)]
    assert [each for each in changes if date_of(planted.CYCLES_RISE) in each and "+4,500 (+4.5%)" in each]


def test_the_heading_tells_news_from_what_is_known_and_names_what_did_not_run(visit):
    def heading(night):
        words = visit(f"night-{night}.html").locator("h1 span")
        return words.inner_text(), words.evaluate("each => getComputedStyle(each).color")

    (skipped, red), (_, known) = heading(planted.SKIPPED[0]), heading(57)
    assert skipped.startswith("1 new failure") and red == heading(59)[1] != known
    card = visit(f"night-{planted.INTERRUPTED}.html").locator(".card", has_text="Not run (2)")
    assert card.locator("li").all_inner_texts() == ["steady / xnnpack-int8", "once / xnnpack-int8"]


@pytest.mark.parametrize("where", ["one file", "site"])
def test_the_address_follows_what_is_open_and_back_works(visit, folder, where):
    tab = visit("night-59.html" if where == "one file" else f"site/{(folder / 'latest').read_text()}")
    tab.locator(f".matrix a[href='#{DEEP}']").click()
    current(tab).locator(".marked a").click()
    assert tab.url.endswith(f"#{DEEP}?layer={layer_name(CULPRIT)}")
    tab.locator(f"[id='{SPOTTER}'] > summary").click()
    expect(current(tab)).to_have_id(SPOTTER)
    assert tab.url.endswith(f"#{SPOTTER}")
    tab.evaluate("history.back()")
    expect(current(tab)).to_have_id(DEEP)
    expect(tab.locator(f"[id='{SPOTTER}'] .inside")).to_be_hidden()
    tab.reload()
    expect(current(tab).locator("[aria-current] a")).to_have_text(layer_name(CULPRIT))


def test_one_layer_of_many_is_found_by_pointer_search_sort_and_zoom(visit):
    tab = visit(f"night-59.html#{DEEP}")
    case = current(tab)
    x, y = point_at(tab, case.locator("[data-chart=decibels] .role-mark path[fill='var(--bad)']"))
    tab.mouse.move(x + 3, y)
    expect(tab.locator("#tip")).to_contain_text(f"{layer_name(CULPRIT)} (linear)status: fail")
    expect(case.locator("tr.fail")).to_be_in_viewport()
    case.get_by_role("button", name="local", exact=True).click()
    expect(case.locator(".layers tbody tr").first).to_contain_text(layer_name(CULPRIT))
    type_into(case.get_by_role("searchbox"), "BLOCKS.77. up")
    expect(case.locator(".layers tbody tr:not([hidden])")).to_have_count(1)
    tab.keyboard.press("Enter")
    dots = case.locator("[data-chart=decibels] .role-mark path[fill='var(--local)']")
    expect(dots).to_have_count(40)
    case.get_by_role("button", name="All").click()
    expect(dots).to_have_count(planted.DEEP_LAYERS)


def test_the_filter_keeps_a_retrained_model_and_each_button_copies(visit, folder):
    tab = visit("night-59.html")
    tab.get_by_label("Only failures and changes").check()
    expect(tab.locator("[id='steady/xnnpack-int8']")).to_be_hidden()
    second = tab.locator("[id='retrained/xnnpack-int8'] .command").last
    second.get_by_role("button").click()
    expect(second.get_by_role("button")).to_have_text("Copied")
    search = tab.locator("#filter")
    search.click()
    tab.keyboard.press("Control+v")
    expect(search).to_have_value(re.compile("^etdrift accept"))
    assert shlex.split(search.input_value())[-2:] == ["--store", str(folder / "store")]


def test_the_matrix_is_one_tab_stop_and_the_theme_is_remembered(visit):
    tab = visit("night-59.html")
    tab.get_by_label("Only failures and changes").focus()
    tab.keyboard.press("Tab")
    expect(tab.locator(".matrix a").first).to_be_focused()
    tab.locator(".matrix a[href='#often/tosa-int']").focus()
    tab.keyboard.press("ArrowDown")
    expect(tab.locator(".matrix a[href='#seldom/tosa-int']")).to_be_focused()
    tab.keyboard.press("Tab")
    expect(tab.locator(".case > summary").first).to_be_focused()

    def background():
        return tab.evaluate("getComputedStyle(document.body).backgroundColor")

    before = background()
    tab.get_by_role("button", name="Light or dark").click()
    tab.reload()
    assert background() != before


def test_on_a_phone_a_tap_reads_a_chart_and_nothing_is_cut(visit_by_phone):
    for file in ("site/index.html", "site/determinism.html", "site/series/*deep*", f"night-59.html#{DEEP}"):
        tab = visit_by_phone(file)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    case = current(tab)
    expect(tab.get_by_text("If intended")).to_be_visible()
    for words in [*case.locator(".role-legend-label").all(), case.locator(".marked a")]:
        box = words.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 390 - 26
    tab.touchscreen.tap(
        *point_at(tab, case.locator("[data-chart=decibels] .role-mark path[fill='var(--bad)']"))
    )
    expect(tab.locator("#tip")).to_be_in_viewport(ratio=1)
    expect(tab.locator("#tip")).to_contain_text(layer_name(CULPRIT))
