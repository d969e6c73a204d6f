"""The pages of a planted history, worked by real keys and taps."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from tests.browser import IN_BOTH, browser, on_screen, page, type_into  # noqa: F401
from tests.report import planted
from tests.report.planted import DEEP_BREAKS, date_of, layer_name

pytestmark = pytest.mark.journeys

INDEX, SERIES, REPORT = "site/index.html", "site/series/*deep*", "night-59.html"
SMALL_SERIES = "site/series/*once*"  # quicker to draw
DEEP, SPOTTER = "deep/xnnpack-fp32", "spotter/ethos-u55-128"
FILTER = "Filter by model or target"
LEAST_TARGET = 24  # pixels, as WCAG 2.2 asks


def run_of(folder, night):
    with reading(Store.open(folder / "store")) as database:
        return list_runs(database)[::-1][night].run_id


def scrolled(tab):
    return tab.evaluate("Math.round(scrollY)")


def assert_scrolls_to(tab, position):
    assert position > 0
    tab.wait_for_function("position => Math.round(scrollY) === position", arg=position)


def go_back(tab):
    # Playwright cannot press the browser's own button. The call must return before its page is gone.
    with tab.expect_navigation(wait_until="commit"):
        tab.evaluate("void setTimeout(() => history.back(), 100)")


@IN_BOTH
def test_find_a_layer_takes_keys_and_tab_leaves_it(visit):
    layers = visit(SMALL_SERIES).locator("#night")
    search = layers.get_by_label("Find a layer")
    type_into(search, "blocks.0")
    expect(search).to_have_value("blocks.0")
    expect(layers.locator("tbody tr:not([hidden]) a")).to_have_text(["blocks.0.act"])
    layers.page.keyboard.press("Tab")
    expect(search).not_to_be_focused()


@pytest.mark.parametrize("down", [0.05, 0.95])
def test_a_first_tap_shows_the_cell_and_a_second_opens_it(visit_by_phone, down):
    tab = visit_by_phone(INDEX)
    strip, tip = tab.locator(".row", has_text="deep").locator(".strip"), tab.locator("#tip")
    strip.evaluate("each => each.parentElement.firstChild.scrollIntoView({block: 'center'})")
    box = strip.bounding_box()
    width = box["width"] / planted.NIGHTS
    spot = box["x"] + (DEEP_BREAKS + 0.5) * width, box["y"] + down * box["height"]
    for _ in range(2):  # a tap elsewhere makes the next one a first tap again
        tab.touchscreen.tap(*spot)
        expect(tip).to_contain_text(f"deep / xnnpack-fp32{date_of(DEEP_BREAKS)} 02:00: new failure")
        expect(tip).to_be_in_viewport(ratio=1)
        tab.touchscreen.tap(4, spot[1])
        expect(tip).to_be_hidden()
    assert min(width, box["height"]) >= LEAST_TARGET
    tab.touchscreen.tap(*spot)
    tab.touchscreen.tap(*spot)
    on_screen(tab.locator("#night h3", has_text=date_of(DEEP_BREAKS)))
    expect(tab.locator("h1")).to_have_text("deep / xnnpack-fp32")


def test_a_first_tap_on_a_name_in_the_grid_stays_on_the_page(visit_by_phone):
    tab = visit_by_phone(INDEX)
    tab.locator(".row a", has_text="deep").tap()
    expect(tab.locator("#tip")).to_contain_text("deep / xnnpack-fp32")


@pytest.mark.parametrize("address", [f"{SERIES}#layer=", f"{REPORT}#{DEEP}?layer="])
def test_a_link_to_a_layer_opens_with_its_row_on_the_screen(visit_by_phone, address):
    tab = visit_by_phone(address + layer_name(700))
    on_screen(tab.locator(".layers [aria-current] a", has_text=layer_name(700)))


@pytest.mark.parametrize(
    ("address", "words"),
    [
        (f"{SMALL_SERIES}#layer=<b>gone", 'no layer "<b>gone"'),
        (f"{SMALL_SERIES}#run=gone", 'no run "gone"'),
        (f"{REPORT}#{SPOTTER}?layer=gone", 'no layer "gone"'),
        (f"{REPORT}#gone/xnnpack-fp32", 'no case "gone/xnnpack-fp32"'),
        (f"{INDEX}#gone%", 'no suite "gone%"'),
    ],
)
def test_a_link_to_what_does_not_exist_says_so(visit, address, words):
    tab = visit(address)
    on_screen(tab.get_by_text(words))
    tab.get_by_role("button", name="Close").click()
    expect(tab.get_by_text(words)).to_be_hidden()


@IN_BOTH
def test_a_link_to_a_run_brings_that_run_to_the_screen(visit, folder):
    tab = visit(f"{SERIES}#run={run_of(folder, 7)}")
    on_screen(tab.locator("#night h3", has_text=date_of(7)))
    for _ in range(2):  # also when the address already names it
        tab.get_by_role("link", name="Its first run").first.press("Enter")
        on_screen(tab.locator("#night h3", has_text=date_of(DEEP_BREAKS)))
        tab.keyboard.press("Home")
        on_screen(tab.locator("h1"))


def test_a_series_has_the_command_that_reproduces_its_failure(visit, folder):
    def command(night):
        words = ["etdrift", "repro", *DEEP.split("/"), "--run", run_of(folder, night)]
        return shlex.join([*words, "--store", str(folder / "store")])

    tab = visit(SERIES)
    on_screen(tab.locator("main > .command", has_text=command(59)))
    tab.get_by_role("link", name="Its first run").first.click()
    tab.locator("#night .command", has_text=command(DEEP_BREAKS)).get_by_role("button").click()
    type_into(search := tab.get_by_label("Only these layers"), "")
    tab.keyboard.press("Control+v")
    expect(search).to_have_value(command(DEEP_BREAKS))


@IN_BOTH
def test_back_to_a_run_restores_its_filter_its_open_cases_and_the_scroll(visit, folder):
    tab = visit(f"site/{(folder / 'latest').read_text()}")
    type_into(tab.get_by_label(FILTER), "int")
    for name in ("often/tosa-int", "steady/xnnpack-int8"):
        tab.locator(f"[id='{name}'] > summary").click()
        tab.locator(f"[id='{name}'][data-state=drawn]").wait_for()
    link = tab.locator("[id='steady/xnnpack-int8']").get_by_role("link", name="Every figure")
    link.evaluate("each => each.scrollIntoView({block: 'center'})")
    before = scrolled(tab)
    link.click()
    expect(tab.locator("h1")).to_have_text("steady / xnnpack-int8")
    go_back(tab)
    tab.wait_for_selector("body[data-page=report][data-state=drawn]")
    expect(tab.get_by_label(FILTER)).to_have_value("int")
    expect(tab.locator(f"[id='{DEEP}']")).to_be_hidden()
    expect(tab.locator("[id='often/tosa-int'] .inside")).to_be_visible()
    assert_scrolls_to(tab, before)


@IN_BOTH
def test_back_to_a_series_restores_its_search_and_the_scroll(visit):
    tab = visit(SMALL_SERIES)
    type_into(tab.get_by_label("Only these layers"), "blocks")
    expect(tab.locator("#heat")).to_contain_text("1 layer.")
    expect(tab.locator("#heat .role-axis-label text", has_text="stem")).to_have_count(0)
    link = tab.get_by_role("link", name="Its report")
    link.evaluate("each => each.scrollIntoView({block: 'center'})")
    before = scrolled(tab)
    link.click()
    tab.wait_for_selector("body[data-page=report]")
    go_back(tab)
    tab.wait_for_selector("body[data-page=series][data-state=drawn]")
    expect(tab.locator("#heat")).to_contain_text("1 layer.")
    assert_scrolls_to(tab, before)


def test_back_to_the_index_restores_its_lists_its_filter_and_the_scroll(visit_by_phone):
    tab = visit_by_phone(INDEX)
    tab.get_by_role("button", name="More").tap()
    type_into(tab.get_by_label(FILTER), "tosa")
    link = tab.locator(".better-movers a")
    link.evaluate("each => each.scrollIntoView({block: 'center'})")
    before = scrolled(tab)
    link.tap()
    tab.wait_for_selector("body[data-page=series]")
    go_back(tab)
    tab.wait_for_selector("body[data-page=index][data-state=drawn]")
    expect(tab.locator(".row:visible")).to_have_count(2)
    expect(tab.locator(".worse-movers li:visible")).to_have_count(9)
    assert_scrolls_to(tab, before)


@pytest.mark.parametrize(("table", "name"), [(".layers table", "depthwise.conv"), (".outputs", "logits")])
def test_on_a_phone_a_tables_first_column_stays(visit_by_phone, table, name):
    tab = visit_by_phone(f"{REPORT}#{SPOTTER}")
    row = tab.locator(f"[id='{SPOTTER}'] {table} tr", has_text=name)
    row.evaluate("each => each.scrollIntoView({block: 'center'})")
    tab.mouse.move(200, row.bounding_box()["y"] + 5)
    tab.mouse.wheel(2000, 0)
    expect(row.locator("td").last).to_be_in_viewport(ratio=0.9)
    on_screen(row.get_by_text(name))


@pytest.mark.parametrize(("address", "rows"), [(INDEX, ".row a"), (REPORT, ".case > summary .name")])
def test_the_filter_takes_a_case_as_commands_name_it(visit, address, rows):
    tab = visit(address)
    for text in ("often/tosa-int", "often / tosa"):
        type_into(tab.get_by_label(FILTER), text)
        expect(tab.locator(f"{rows}:visible")).to_have_text(["often / tosa-int"])


@pytest.mark.parametrize(
    ("address", "field", "grid", "words"),
    [
        (INDEX, FILTER, ".rows", "No case matches"),
        (SMALL_SERIES, "Only these layers", "#heat .chart", "0 layers. Orange"),
    ],
)
def test_an_empty_grid_takes_keys_without_an_error(visit, address, field, grid, words):
    tab = visit(address)
    tab.locator(grid).press("ArrowLeft")
    type_into(tab.get_by_label(field), "nothing has this name")
    for key in ("Enter", "ArrowDown", "Enter"):
        tab.locator(grid).focus()
        tab.keyboard.press(key)
    expect(tab.get_by_text(words)).to_be_visible()
    expect(tab.locator("#tip")).to_be_hidden()


@pytest.mark.parametrize("address", [INDEX, "site/determinism.html", "site/series/*often*"])
def test_a_run_is_never_called_a_night(visit, address):
    tab = visit(address)
    tab.locator(".readable").first.press("ArrowLeft")
    expect(tab.locator("#tip")).to_be_visible()
    labels = tab.locator("[aria-label]").evaluate_all("all => all.map(each => each.ariaLabel)")
    assert re.findall(r"(?i)\bnights?\b", " ".join([tab.locator("body").inner_text(), *labels])) == []
