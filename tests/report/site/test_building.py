import csv
import io
import json
import re
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pytest
from typer.testing import CliRunner

from etdrift.case import DriftLimits
from etdrift.cli.main import create_app
from etdrift.errors import UserError
from etdrift.history.acceptance import Selection, accept
from etdrift.history.queries.timelines import read_timelines
from etdrift.history.storage.runs import reading
from etdrift.report import notes, wording
from etdrift.report.html.chart_data import INFINITE, value_axis
from etdrift.report.links import run_page
from etdrift.report.site.building import write_site
from tests.history.nights import MISMATCH, case, copy_of_format_1, night, record_run, result
from tests.report.stories import ODD_NAME

pytestmark = pytest.mark.thorough


def etdrift(store, *arguments):
    done = CliRunner().invoke(
        create_app(), [*map(str, arguments), "--store", str(store.path)], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("which", ["nightly", "gate", "format 1", "empty"])
def test_every_link_leads_to_a_file_and_its_anchor(which, stories, store, tmp_path):
    stores = {"nightly": stories.store, "gate": stories.gate_store, "empty": store}
    site = tmp_path / "site"
    etdrift(stores.get(which) or copy_of_format_1(tmp_path / "old"), "report", "--site", site)
    pages = list(site.rglob("*.html"))
    assert len(pages) == 3 if which == "empty" else len(pages) >= 5
    for page in pages:
        text = page.read_text()
        assert ODD_NAME not in text
        for link in map(urlsplit, re.findall(r'(?:href|src)="(?!data:)([^"]*)"', text)):
            assert not link.netloc and (page.parent / unquote(link.path)).exists(), (page, link)
            if not link.path and not link.fragment.startswith("run="):
                assert f'id="{link.fragment.partition("?")[0]}"' in text
        for folder, name in re.findall(r'data-(layers|nights)="([^"]+)"', text):
            assert (site / folder / f"{name}.js").exists()


def test_a_further_night_writes_what_changed_and_a_dropped_run_loses_its_page(store, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "CNAME").write_text("mine")
    runs = [night(store, result()).owner.run_id for _ in range(2)]
    write_site(store, site)
    assert write_site(store, site) == 0
    night(store, result())
    assert write_site(store, site) == 5  # the run, the series and its data, and the two overviews
    (site / "runs/notes.txt").write_text("mine")
    etdrift(store, "drop", runs[1], "--yes")
    write_site(store, site)
    assert [(site / run_page(each)).exists() for each in runs] == [True, False]
    assert (site / "CNAME").exists() and (site / "runs/notes.txt").exists()


def test_a_site_that_is_kept_up_equals_one_that_is_built_anew(store, tmp_path):
    def pages(name):
        write_site(store, tmp_path / name)
        return {
            str(each.relative_to(tmp_path / name)): each.read_text()
            for each in (tmp_path / name).rglob("[!.]*.*")
        }

    def damage(file):
        file.write_bytes(file.read_bytes()[:200])

    runs = [night(store, result(db=db)).owner.run_id for db in (40, 39, 30)]
    pages("kept")
    events = (
        lambda: night(store, result(MISMATCH, db=30)),
        lambda: accept(store, runs[2], Selection(), "intended"),
        lambda: etdrift(store, "drop", runs[1], "--yes"),
        lambda: damage(min((store.tables / "layers").glob("0-*"))),
        lambda: damage(tmp_path / "kept/.etdrift-site.nights.arrow"),
    )
    for number, event in enumerate(events):
        event()
        kept, anew = pages("kept"), pages(f"anew-{number}")
        assert kept.keys() == anew.keys()
        assert [name for name in anew if kept[name] != anew[name]] == []


def test_a_folder_with_another_index_is_refused(store, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(UserError, match="that etdrift did not write"):
        write_site(store, tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_trend_has_the_values_of_the_views_for_any_figure(store):
    for size in (10_000, 10_128, 10_128):
        night(store, result(pte_bytes=size, release=f"1.{size}"))
    trend = ("trend", "ffn", "xnnpack-int8")
    rows, cases = (
        json.loads(etdrift(store, *command, "--format", "json"))
        for command in (trend, ("sql", "FROM cases ORDER BY case_id"))
    )
    shared = rows[0].keys() & cases[0].keys()
    assert rows[0].keys() - shared == {
        "kl",
        "perplexity",
        "top1_agreement",
        "first_departure",
        "delta_db",
        "cause",
    }
    assert [{name: row[name] for name in shared} for row in rows] == [
        {name: row[name] for name in shared} for row in cases
    ]
    sizes = csv.DictReader(io.StringIO(etdrift(store, *trend, "--figure", "pte_bytes", "--format", "csv")))
    assert [(row["pte_bytes"], row["cause"]) for row in sizes] == [
        ("10000", ""),
        ("10128", "executorch 1.10000 -> 1.10128"),
        ("10128", ""),
    ]
    with pytest.raises(UserError, match="no run of ffn / xnnpack-int8 measured npu_cycles"):
        etdrift(store, *trend, "--figure", "npu_cycles")


def test_counting_operators_another_way_is_no_move(store):
    night(store, result(cpu_ops=9))
    night(store, result(cpu_ops=6, graph_cpu_ops=9))
    with reading(store) as database:
        ((change,),) = (line.changes for line in read_timelines(database))
    assert change.moves == [] and "counts" in change.notes[0]


def test_a_run_of_other_cases_does_not_hide_an_open_failure_until_its_case_leaves_the_suite(store):
    good = (case("good"), result())
    first = record_run(store, [good, (case("bad"), result(MISMATCH))], whole_suite=True)
    part = record_run(store, [good], whole_suite=False)
    assert (wording.verdict(part), wording.tone(part)) == (
        "no new failure; 1 other case still failing",
        "warn",
    )
    assert part.exit_status() == 0 and wording.tone(first) == "bad"
    for whole in (True, False):
        assert wording.verdict(record_run(store, [good], whole_suite=whole)) == "no failure"


def test_one_broken_layer_is_one_new_failure_and_its_fix_is_no_other_change(store):
    healthy = (case(), result(db=135))
    record_run(store, [healthy])
    broken = record_run(store, [(case(), result(MISMATCH, db=2, release="1.7.0"))])
    assert len(broken.cases[0].failures) == 2 and wording.tally(broken) == "1 failed (1 new failure)"
    assert [section.title for section in notes.news(record_run(store, [healthy]))] == ["Fixed"]


def test_layer_matching_that_stops_is_news(store):
    record_run(store, [(case(), made := result())])
    done = {name: None for name in made.checks_done if name != "layers"}
    blind = record_run(store, [(case(), replace(made, layers=(), checks_done=done))])
    assert wording.tone(blind) == "bad"


@pytest.mark.parametrize(
    "values",
    [
        [0],
        [0.0],
        [7],
        [20_000, 20_768],
        [0.9, 0.9],
        [1e-9, 3e-9],
        [-6.5, 140.0],
        [2e9, 5 * 10**12],
        [INFINITE, 3.0],
    ],
)
@pytest.mark.parametrize("decibels", [False, True])
def test_an_axis_holds_its_values_with_a_few_distinct_labels(values, decibels):
    axis = value_axis(values, decibels=decibels)
    finite = [value for value in values if value != INFINITE]
    assert axis["yTicks"][0] <= min(finite) and max(finite) <= axis["yTicks"][-1]
    assert 2 <= len(set(axis["yLabels"])) == len(axis["yTicks"]) <= 9


def test_new_weights_are_notable_even_where_no_limit_fails_them(store):
    lenient = case(drift=DriftLimits(sqnr_db=None))
    nights = [
        night(store, result(db=db, weights=weights), lenient)
        for db, weights in ((40, "a"), (40, "a"), (4, "b"))
    ]
    assert not nights[-1].failures
    assert [wording.is_notable(each) for each in nights] == [False, False, True]


def test_counting_the_constants_in_sram_is_no_move_and_no_cost_increase(store):
    night(store, result(sram_bytes=1000, flash_bytes=40000))
    upgraded = night(store, result(sram_bytes=41000, flash_bytes=40000, sram_constant_bytes=40000))
    assert not upgraded.findings
    with reading(store) as database:
        ((change,),) = (line.changes for line in read_timelines(database))
    assert change.moves == [] and "counts" in change.notes[0]
    grown = night(store, result(sram_bytes=81000, flash_bytes=80000, sram_constant_bytes=80000))
    assert [each.code for each in grown.findings] == ["sram_bytes"]
