import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from etdrift.case import Quantization
from etdrift.cli.main import create_app
from etdrift.errors import UserError
from etdrift.history.queries.case_details import find_case
from etdrift.history.queries.figures import sparkline
from etdrift.history.queries.summary import read_run
from etdrift.history.storage.store import Store
from etdrift.report.terminal.summary import print_summary
from etdrift.results import TensorRow
from tests.history.nights import case, copy_of_format_1, night, query, record_run, result


@pytest.fixture(scope="module")
def old(tmp_path_factory: pytest.TempPathFactory) -> Store:
    return copy_of_format_1(tmp_path_factory.mktemp("commands"))


def etdrift(store: Store, *arguments: str) -> str:
    done = CliRunner().invoke(create_app(), [*arguments, "--store", str(store.path)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_json_is_json(old: Store) -> None:
    printed = etdrift(
        old, "sql", "SELECT 'inf'::DOUBLE a, ['-inf'::DOUBLE, 'nan'] b, 1.5 c, NULL d", "--format", "json"
    )
    assert json.loads(printed) == [{"a": "Infinity", "b": ["-Infinity", "NaN"], "c": 1.5, "d": None}]
    assert json.loads(etdrift(old, "sql", "FROM runs LIMIT 0", "--format", "json")) == []


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(old: Store) -> None:
    printed = etdrift(
        old, "sql", "SELECT '=1+1' \"@a\", -1.5 b, 'x,y' c, '-inf'::DOUBLE d", "--format", "csv"
    )
    assert list(csv.reader(io.StringIO(printed))) == [
        ["'@a", "b", "c", "d"],
        ["'=1+1", "-1.5", "x,y", "-Infinity"],
    ]


def test_a_carriage_return_starts_no_row_of_csv(old: Store) -> None:
    printed = etdrift(old, "sql", "SELECT 'x' || chr(13) || '=1+1' a", "--format", "csv")
    assert printed == 'a\n"x\r=1+1"\n'


def test_sql_imports_nothing_heavy(old: Store) -> None:
    etdrift(old, "sql", "SELECT 1")  # building the views does take PyArrow
    command = [sys.executable, "-X", "importtime", "-m", "etdrift", "sql", "FROM runs", "--store", old.path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    heavy = {"torch", "prefect", "pyarrow", "numpy", "etdrift.pte"}
    assert not {line.rpartition(" ")[2] for line in imports.splitlines()} & heavy


def test_failures_that_a_damaged_file_took_are_no_pass(tmp_path: Path) -> None:
    store = copy_of_format_1(tmp_path / "store")
    max(store.tables.glob("findings/0-*")).write_bytes(b"")
    for name in ("run.md", "run.xml"):
        etdrift(store, "report", "--output", str(tmp_path / name))
    assert read_run(store).exit_status() == 3
    assert "some results are lost" in (tmp_path / "run.md").read_text()
    assert 'errors="2"' in (tmp_path / "run.xml").read_text()


def test_show_explains_a_failure(old: Store) -> None:
    printed = etdrift(old, "show", "previous")
    assert "New failures: 2 cases with one cause: executorch 1.6.0 -> 1.6.1" in printed
    assert "layer blocks.0.act (gelu): local SQNR 74.0 dB" in printed
    assert (
        f"etdrift repro ffn xnnpack-int8 --run {read_run(old, 'previous').run_id} --store {old.path}"
        in printed
    )


def test_a_large_run_fits_a_few_screens(old: Store, capsys: pytest.CaptureFixture[str]) -> None:
    summary = read_run(old)
    first = summary.cases[0]
    cases = [replace(first, owner=replace(first.owner, model=f"[red]m{n}\x1b")) for n in range(600)]
    print_summary(replace(summary, cases=tuple(cases)), old)
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 130
    assert "600 failed" in printed and "[red]m0" in printed and "\x1b" not in printed


@pytest.mark.parametrize("layer", [(), ("--layer", "head")])
def test_trend_shows_the_change_point(old: Store, layer: tuple[str, ...]) -> None:
    printed = etdrift(old, "trend", "cnn", "xnnpack-int8", *layer)
    assert "█▁▁" in printed
    assert [line for line in printed.splitlines() if "-10.0" in line and "executorch 1.6.0 -> 1.6.1" in line]


def test_a_sparkline_keeps_one_bad_night_and_gaps() -> None:
    assert sparkline([40.0] * 300 + [10.0] + [40.0] * 64).count("▁") == 1
    assert sparkline([float("inf"), 100.0, None, float("-inf")]) == "█▇ ▁"


def test_diff(old: Store) -> None:
    first = str(read_run(old).cases[0].row.baseline_run_id)
    printed = etdrift(old, "diff", first[-7:], "latest")
    assert "cnn / xnnpack-int8   pass -> fail" in printed
    assert "the first layer that differs is blocks.0.act" in printed
    assert "0 cases changed, 2 did not" in etdrift(old, "diff", "previous", "latest")


def test_diff_of_two_cases_with_other_models_and_targets(tmp_path: Path) -> None:
    store = Store.create(tmp_path)
    first = record_run(store, [(case("a", "x"), result(db=40.0, cpu_ops=3))])
    record_run(store, [(replace(case("b", "y"), suite="other"), result(db=25.0, cpu_ops=1))])
    printed = etdrift(store, "diff", f"{first.run_id}:a/x", "b/y")
    assert re.search(r"operators on the CPU +3 +1 +-2", printed)
    assert re.search(r"blocks.0.act +40.0 dB +25.0 dB", printed)
    assert "no case in common" in etdrift(store, "diff", "previous", "latest")


def test_the_summary_names_the_layer_that_fills_an_npus_memory(tmp_path: Path) -> None:
    figures = {"planned_bytes": 50_000, "sram_bytes": 51_000, "npu_cycles_estimated": 9}
    tensors = (TensorRow("forward", "gru", "float32[12500]", 50_000, 1, 0, 0, 1, at_peak=True),)
    record_run(store := Store.create(tmp_path), [(case(), replace(result(**figures), memory=tensors))])
    assert "bytes are live: gru (50,000)" in etdrift(store, "show")


def test_a_gate_shows_gains_and_offers_no_accept(tmp_path: Path) -> None:
    nightly, gate = Store.create(tmp_path / "nightly"), Store.create(tmp_path / "gate")
    record_run(nightly, [(case(), result(cpu_ops=3))])
    record_run(gate, [(case(), result(cpu_ops=2, pte_bytes=20_000))], against=nightly.path)
    printed = etdrift(gate, "show")
    assert re.search(r"operators on the CPU +3 +2 .*better", printed) and "cost_increase" in printed
    assert "etdrift accept" not in printed


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"half": True}, "in float16"), ({"quantization": Quantization()}, "`etdrift advise` finds")],
)
def test_far_from_eager_gives_the_targets_reason(tmp_path: Path, keys: dict, words: str) -> None:
    planned = replace(case(), target=replace(case().target, **keys))
    record_run(store := Store.create(tmp_path), [(planned, result(db=2.0))])
    assert words in etdrift(store, "show")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diff", "cnn/xnnpack-int8", "latest"], "'latest' is no case"),
        (["sql", "PIVOT cases ON target USING count(*)"], "PIVOT needs its columns listed"),
        (["trend", "cn", "xnnpack-int8"], "did you mean 'cnn'"),
        (["trend", "cnn", "xnnpack-int8", "--layer", "haed"], "did you mean 'head'"),
        (["show", "nope"], "there is no run nope"),
        (["show", "20"], "fits 3 runs"),
        (["sql", "FROM layer"], "layers"),
        (["accept", "--reason", " "], "--reason is empty"),
    ],
)
def test_bad_input_names_the_fix(old: Store, arguments: list[str], message: str) -> None:
    with pytest.raises(UserError, match=message):
        etdrift(old, *arguments)


def test_prune_shows_before_it_deletes(tmp_path: Path) -> None:
    store = copy_of_format_1(tmp_path)
    printed = etdrift(store, "accept", "--reason", "fine")
    assert "still has mismatch" in printed and "settled: accuracy" in printed
    (store.path / "programs" / f"{'0' * 64}.pte").write_bytes(b"x")
    assert f"programs/{'0' * 64}.pte" in etdrift(store, "prune")
    assert (store.path / "programs" / f"{'0' * 64}.pte").exists()
    etdrift(store, "prune", "--yes")
    assert etdrift(store, "prune") == "Nothing has expired\n"


def shown(store: Store, *results) -> str:
    for outcome in results:
        night(store, outcome)
    return " ".join(etdrift(store, "show").split())


def test_a_fall_in_accuracy_offers_commands_that_work(tmp_path: Path) -> None:
    store = Store.create(tmp_path)
    printed = shown(store, result(), result(db=30))
    assert "etdrift repro" not in printed
    for command in re.findall(r"etdrift ((?:trend|accept) .*?) --store", printed):
        etdrift(store, *command.split())
    assert query(store, "SELECT model, reason FROM acceptances") == [("ffn", "WHY")]


def test_a_model_that_an_edit_ruined_fails_with_the_edit_as_the_cause(tmp_path: Path) -> None:
    scores = {"metric_name": "top1", "metric_eager": 0.9, "metric_quantized": 0.25, "metric_runtime": 0.25}
    printed = shown(Store.create(tmp_path), result(), result(db=0.5, weights="b", **scores))
    assert "changed weights; accuracy against eager 40.0 -> 0.5 dB" in printed
    assert "drift at run, new" in printed and "changed: weights" in printed
    assert "ffn / xnnpack-int8 top1 0.9 0.25 0.25" in printed


def test_a_case_with_no_toolchain_named_is_the_current_one(tmp_path: Path) -> None:
    store = Store.create(tmp_path)
    record_run(store, [(case(), result()), (case(toolchain="1.2.0"), result())])
    assert find_case(store, "ffn", "xnnpack-int8").summary.key.toolchain == "current"
    night(store, result(), case(toolchain="1.2.0"))
    assert find_case(store, "ffn", "xnnpack-int8").summary.key.toolchain == "1.2.0"
