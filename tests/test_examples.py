"""Runs the commands in each example's README."""

import json
import shutil

import numpy as np
import pytest
import yaml

from tests.support import ROOT, run_documented, shell_commands, sql

pytestmark = pytest.mark.journeys


@pytest.fixture
def example(request, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / request.param, tmp_path / request.param)
    return folder, [run_documented(command, folder) for command in shell_commands(folder / "README.md")]


@pytest.mark.parametrize("example", ["keyword_spotter"], indirect=True)
def test_the_keyword_spotter_streams_within_its_budget_and_is_exported(example):
    folder, results = example
    assert [done.returncode for done in results] == [0] * 6, results
    (case,) = sql(folder / ".etdrift", "FROM cases WHERE target = 'firmware'")
    assert (case["status"], case["runner"], case["cpu_ops"]) == ("pass", "ethos-u-sim", 0)
    assert 0 < case["sram_bytes"] <= 8192 and case["layers_matched"] >= 3
    assert "dB over 18 steps" in results[0].stdout and "18 samples verified" in results[-1].stdout
    manifest = json.loads((folder / "firmware/manifest.json").read_text())
    state, fed = manifest["methods"]["forward"]["inputs"][1], manifest["methods"]["forward"]["outputs"][1]
    assert (state["fed_by_output"], state["scale"], state["zero_point"]) == (
        1,
        fed["scale"],
        fed["zero_point"],
    )
    assert manifest["sha256"]["model.pte"] == case["pte_digest"] and "build.py" in manifest["sha256"]
    vectors = np.load(folder / "firmware/vectors.npz")
    assert np.array_equal(vectors["forward/5/input_1"], vectors["forward/4/output_1"])


@pytest.mark.parametrize("example", ["vision_gate"], indirect=True)
def test_the_gate_stops_a_program_that_grew(example):
    folder, results = example
    assert [done.returncode for done in results] == [0, 0, 0, 1], results
    failures = sql(folder / ".etdrift", "SELECT kind, triage FROM findings WHERE severity = 'failure'")
    assert {"kind": "cost_increase", "triage": "new"} in failures
    assert {row["kind"] for row in failures} == {"cost_increase"}
    assert "cost" in (folder / "comment.md").read_text()
    assert len(sql(folder / "nightly", "FROM runs")) == 1


@pytest.mark.parametrize("example", ["outlier_channel"], indirect=True)
def test_advice_mends_the_outlier_channel(example):
    folder, (run, npu, cpu) = example
    assert [done.returncode for done in (run, npu, cpu)] == [1, 0, 0], (run, npu, cpu)
    assert "Predictions that differ from eager's" in run.stdout
    assert "the activations of depthwise.0: an outlier channel: 5 " in npu.stdout
    advice = json.loads(cpu.stdout)
    assert advice["quantization"]["equalize"] and not advice["quantization"]["skip"]
    assert advice["after"]["pte_bytes"] == advice["before"]["pte_bytes"]
    assert advice["before"]["metric"] < 0.9 <= advice["after"]["metric"]

    suite = yaml.safe_load((folder / "suite.yaml").read_text())
    suite["targets"] = ["ethos-u55-128", *yaml.safe_load(npu.stdout.partition("name it there too:")[2])]
    assert suite["targets"][1]["quantization"] == {"equalize": True}
    (folder / "suite.yaml").write_text(yaml.safe_dump(suite))
    again = run_documented("etdrift run suite.yaml --direct --target '*-reader'", folder)
    assert again.returncode == 0, again.stdout


@pytest.mark.parametrize("example", ["generation"], indirect=True)
def test_a_hub_model_generates_eagers_text_in_float(example):
    folder, results = example
    assert [done.returncode for done in results] == [0, 0], results
    in_float, quantized = sql(folder / ".etdrift", "FROM generations ORDER BY target DESC")
    assert (
        in_float["runtime_text"] == in_float["eager_text"] and in_float["runtime_text"] in results[1].stdout
    )
    assert quantized["backend_kl"] < quantized["quantization_kl"] / 10


@pytest.mark.parametrize("example", ["llama"], indirect=True)
def test_executorchs_llama_and_its_exported_file_match(example):
    folder, results = example
    assert [done.returncode for done in results] == [0, 0, 0], results
    store = folder / ".etdrift"
    assert sql(store, "SELECT model, code FROM findings") == [{"model": "shipped", "code": "shipped program"}]
    assert sql(store, "FROM cases WHERE model = 'llama'")[0]["layers_matched"] >= 20
    kernels = sql(store, "SELECT model FROM operators WHERE op = 'llama::update_cache' AND cpu = 2")
    assert len(kernels) == 2
