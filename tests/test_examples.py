"""Runs the commands in each example's README."""

import shutil

import pytest

from tests.support import ROOT, run_documented, shell_commands, sql

pytestmark = pytest.mark.journeys


@pytest.fixture
def example(request, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / request.param, tmp_path / request.param)
    return folder, [run_documented(command, folder) for command in shell_commands(folder / "README.md")]


@pytest.mark.parametrize("example", ["keyword_spotter"], indirect=True)
def test_the_keyword_spotter_meets_its_budget_with_int8_inputs_and_outputs(example):
    folder, results = example
    assert [done.returncode for done in results] == [0, 0, 0], results
    (case,) = sql(folder / ".etdrift", "FROM cases")
    assert (case["status"], case["runner"], case["cpu_ops"]) == ("pass", "ethos-u-sim", 0)
    assert 0 < case["sram_bytes"] <= 8192 and case["layers_matched"] >= 3
    assert "input" in results[-1].stdout and "output" in results[-1].stdout


@pytest.mark.parametrize("example", ["vision_gate"], indirect=True)
def test_the_gate_stops_a_program_that_grew(example):
    folder, results = example
    assert [done.returncode for done in results] == [0, 0, 0, 1], results
    failures = sql(folder / ".etdrift", "SELECT kind, triage FROM findings WHERE severity = 'failure'")
    assert {"kind": "cost_increase", "triage": "new"} in failures
    assert {row["kind"] for row in failures} == {"cost_increase"}
    assert "cost" in (folder / "comment.md").read_text()
    assert len(sql(folder / "nightly", "FROM runs")) == 1
