"""Whole runs on the stand-in FVP, a stand-in board and real Vulkan, read back from history."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from etdrift.digests import file_digest
from tests.worker.runners.stand_in import bench
from tests.worker.runners.stand_in.firmware import NPU_CYCLES_PER_DELEGATE

ETHOS_U = """
models: [{name: conv, source: "model.py:convolutions"}]
checks: [outputs, layers]
targets:
  - {name: fvp, extends: ethos-u55-128, fvp: {elf: good.elf}}
  - {name: faulty-npu, extends: ethos-u55-128, fvp: {elf: faulty.elf}, checks: [outputs]}
  - {name: no-elf, extends: ethos-u55-128, fvp: {elf: absent.elf}}
  - {name: board, extends: ethos-u85-256, command: [board, good.elf, "{arguments}"], checks: [outputs]}
"""
VGF = """
models: [{name: conv, source: "model.py:convolutions"}]
checks: [outputs, layers]
targets: [vgf-int]
"""


def etdrift(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "etdrift", *arguments, "--store", "store"]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )


def run(folder: Path, suite: str, status: int, **variables: str) -> str:
    shutil.copy(Path(bench.__file__).with_name("model.py"), folder)
    (folder / "suite.yaml").write_text(suite)
    ended = etdrift(folder, "run", "suite.yaml", "--direct", **variables)
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


def rows(folder: Path, view: str, target: str) -> Any:
    query = f"SELECT * FROM {view} WHERE target = '{target}'"
    return json.loads(etdrift(folder, "sql", query, "--format", "json").stdout)


@pytest.fixture(scope="module")
def ethos_u(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("ethos-u")
    bench.write_elf(folder / "good.elf")
    bench.write_elf(folder / "faulty.elf", fault="wrong_numbers")
    run(folder, ETHOS_U, 1, PATH=f"{bench.install(folder / 'bin')}{os.pathsep}{os.environ['PATH']}")
    return folder


def test_layers_are_matched_on_the_fvp(ethos_u: Path) -> None:
    [case] = rows(ethos_u, "cases", "fvp")

    assert (case["status"], case["runner"], case["layers_matched"]) == ("pass", "fvp", 3)
    assert case["npu_cycles"] == NPU_CYCLES_PER_DELEGATE
    assert rows(ethos_u, "findings", "fvp") == []
    assert file_digest(ethos_u / "good.elf") in json.dumps(rows(ethos_u, "causes", "fvp"))


def test_velas_estimates_are_stored_apart_from_the_measurement(ethos_u: Path) -> None:
    [case], layers = rows(ethos_u, "cases", "fvp"), rows(ethos_u, "npu_layers", "fvp")

    assert [row["layer"] for row in layers if row["op"] == "Conv2D"] == ["0", "2"]
    assert case["npu_cycles_estimated"] == sum(row["npu_cycles_estimated"] for row in layers)
    assert case["npu_cycles_estimated"] != case["npu_cycles"]
    assert case["sram_bytes"] > case["planned_bytes"] > 0
    assert 0 < case["flash_bytes"] < case["pte_bytes"]


def test_numbers_that_only_the_fvp_gets_wrong_are_blamed_on_vela_the_driver_or_the_npu(ethos_u: Path) -> None:
    [case], [finding] = rows(ethos_u, "cases", "faulty-npu"), rows(ethos_u, "findings", "faulty-npu")

    assert (case["status"], case["runner"], finding["kind"]) == ("fail", "fvp", "mismatch")
    assert "Vela's, the driver's or the NPU's" in finding["message"]


def test_a_missing_elf_is_an_error_and_nothing_runs_in_its_place(ethos_u: Path) -> None:
    [case], [finding] = rows(ethos_u, "cases", "no-elf"), rows(ethos_u, "findings", "no-elf")

    assert (case["status"], case["runner"], finding["code"]) == ("error", None, "elf_missing")


def test_a_command_runs_the_program(ethos_u: Path) -> None:
    [case] = rows(ethos_u, "cases", "board")

    assert (case["status"], case["runner"], case["npu_cycles"]) == (
        "pass",
        "command",
        NPU_CYCLES_PER_DELEGATE,
    )


@pytest.mark.usefixtures("vulkan")
def test_vgf_runs_in_the_host_runtime(tmp_path: Path) -> None:
    run(tmp_path, VGF, 0)
    [case] = rows(tmp_path, "cases", "vgf-int")

    assert (case["status"], case["runner"], case["layers_matched"]) == ("pass", "host", 3)
    assert case["delegated_ops"] > 0


@pytest.mark.usefixtures("vulkan")
def test_vgf_without_vulkan_is_skipped_with_the_remedy(tmp_path: Path) -> None:
    said = run(tmp_path, VGF, 3, ETDRIFT_VULKAN_PREFIX=str(tmp_path))
    [case] = rows(tmp_path, "cases", "vgf-int")

    assert (case["status"], case["runner"]) == ("skipped", None)
    assert "mesa-lavapipe" in said
