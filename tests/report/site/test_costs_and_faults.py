"""Parts that few sites have: faults from hunts, memory, fallbacks and a language model's tables."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from etdrift.findings import Kind
from etdrift.history.storage.batches import BatchWriter
from etdrift.history.storage.rows import FaultModelRow, HuntRow, SightingRow
from etdrift.history.storage.store import Store
from etdrift.report.site.building import write_site
from etdrift.results import FallbackRow, GenerationRow, TensorRow
from etdrift.vocabulary import Stage
from tests.browser import browser, on_screen, page  # noqa: F401
from tests.history.nights import case, record_run, result
from tests.report.planted import FIRST_NIGHT
from tests.report.stories import ODD_NAME

pytestmark = pytest.mark.journeys

RUN, FAULTS = "site/runs/*.html", "site/faults.html"
NPU, TALKER = "spotter/ethos-u55-128", "talker/xnnpack-int8"
SOURCE = f"def model():\n    return {'torch.nn.Identity(), ' * 12}# </pre><b>the end"
TENSORS = (
    TensorRow("forward", "stem.conv", "int8[1, 32, 32, 16]", 16384, 1, 0, 0, 2, True),
    TensorRow("forward", ODD_NAME, "int8[1, 32, 32, 32]", 32768, 1, 16384, 1, 3, True),
    TensorRow("forward", "head.pool", "int8[1, 32]", 32, 1, 0, 4, 5),
)
FALLBACK = FallbackRow(
    "forward",
    "encoder.blocks.11.attention.rotary_embedding",
    "aten.cumsum",
    "the quantizer left it in float, and the NPU computes only integers",
    "replace it with <operators> that the NPU has",
    1,
)
PROMPT = GenerationRow(
    0,
    "Once upon",
    8,
    3,
    0.02,
    1e-6,
    0.02,
    0.875,
    4.5,
    4.25,
    "a time there was a cat",
    "a time there <b>were\ncats",
)


def hunted(store):
    """Twelve open faults, and one that a later release has lost."""
    writer, when = BatchWriter(store, "hunt"), FIRST_NIGHT
    writer.add(
        "hunts", [HuntRow("h", "s", "xnnpack-fp32", "current", "1.6.0", when, when, 0, 90, 9, 0, None, 0, 0)]
    )
    names = [f"fault-{number:02}" for number in range(13)]
    finding = Kind.MISMATCH, Stage.RUN, None, None, None, ODD_NAME
    model = ("conv2d", "softmax"), False, False, SOURCE, "", ""
    writer.add(
        "fault_models",
        [FaultModelRow(name, "h", when, when, "xnnpack-fp32", *finding, *model) for name in names],
    )
    seen = [SightingRow(name, "h", when, "xnnpack-fp32", "current", "1.6.0", True, 2) for name in names]
    writer.add("sightings", [*seen, replace(seen[-1], executorch_version="1.7.0", seen=False)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costs")
    store = Store.create(folder / "store")
    on_npu = result(sram_bytes=50_000, planned_bytes=49_152, npu_cycles_estimated=9000)
    talker = result(kl=0.02, perplexity=4.5, top1_agreement=0.875, first_departure=3)
    record_run(
        store,
        [
            (case(*NPU.split("/")), replace(on_npu, memory=TENSORS, fallbacks=(FALLBACK,))),
            (case(*TALKER.split("/")), replace(talker, generations=(PROMPT,))),
        ],
    )
    hunted(store)
    write_site(store, folder / "site")
    return folder


def is_cut(tab):
    return tab.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_a_fault_is_linked_and_its_model_is_read_by_keyboard(visit_by_phone):
    tab = visit_by_phone(f"{FAULTS}#fault-07")
    expect(tab.locator("h2")).to_have_text(["12 open faults", "Fixed: 1"])
    card = tab.locator("#fault-07")
    on_screen(card.get_by_text("fault-07", exact=True))
    expect(card.locator(".message")).to_have_text(ODD_NAME)
    for key in ("Tab", "Tab", "Enter", "Tab", "ArrowRight"):
        tab.keyboard.press(key)
    expect(card.locator("pre")).to_contain_text("</pre><b>the end")
    tab.wait_for_function("() => document.querySelector('#fault-07 .scroll').scrollLeft > 0")
    assert not is_cut(tab)
    on_screen(visit_by_phone(f"{FAULTS}#fault-99").get_by_text('no fault "fault-99"'))


def test_the_memory_picture_is_read_by_finger_and_by_keyboard(visit_by_phone):
    tab = visit_by_phone(f"{RUN}#{NPU}")
    arena, tip = tab.locator(".arena"), tab.locator("#tip")
    arena.tap(position={"x": arena.bounding_box()["width"] - 10, "y": 205})  # above a tensor one pixel high
    expect(tip).to_contain_text("head.poolint8[1, 32], 32 bytes")
    expect(tip).to_be_in_viewport(ratio=1)
    tab.keyboard.press("ArrowLeft")
    expect(tip.locator("b")).to_have_text(ODD_NAME)
    expect(tip).to_contain_text("from instruction 1 to 3, and at the peak")
    assert not is_cut(tab)


def test_a_fallback_shows_its_reason_and_its_remedy_on_a_phone(visit_by_phone):
    tab = visit_by_phone(f"{RUN}#{NPU}")
    row = tab.locator("tr", has_text=FALLBACK.op)
    row.get_by_text(FALLBACK.layer).evaluate("each => each.scrollIntoView({block: 'center'})")
    for words in (FALLBACK.layer, FALLBACK.reason, FALLBACK.remedy):
        expect(row.get_by_text(words)).to_be_in_viewport(ratio=0.99)


def test_a_language_model_has_both_texts_and_a_chart_of_each_figure(visit_by_phone):
    tab = visit_by_phone(RUN)
    tab.locator(f".matrix a[href='#{TALKER}']").tap()
    section = tab.locator(".case.current")
    texts = [f"{PROMPT.prompt_text} {each}" for each in (PROMPT.eager_text, PROMPT.runtime_text)]
    expect(section.locator(".texts td")).to_have_text(texts)
    expect(section).to_contain_text("departs at 3 of 8, top-1 0.88, KL 0.02")
    assert not is_cut(tab)
    section.get_by_role("link", name="Every figure").tap()
    tab.wait_for_selector("body[data-page=series][data-state=drawn]")
    for name, words in (("kl", "KL divergence: 0.02"), ("first_departure", "tokens before a departure: 3")):
        tab.locator(f"[data-figure={name}]").tap()
        expect(tab.locator("#tip")).to_contain_text(words)
