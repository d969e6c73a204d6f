"""Whole runs on the stand-in FVP, a stand-in board and real Vulkan, read back from history."""

import json
import shutil
from pathlib import Path

import pytest

from etdrift.support.digests import file_digest
from tests.runners.stand_in import bench
from tests.runners.stand_in.firmware import NPU_CYCLES_PER_DELEGATE
from tests.support import Ran, breadth, planted, run_suite

CONV = {"name": "conv", "source": "model.py:convolutions"}


def run(folder: Path, targets: object, status: int, **keys: object) -> Ran:
    shutil.copy(Path(bench.__file__).with_name("model.py"), folder)
    ran = run_suite(folder, models=[CONV], checks=["outputs", "layers"], targets=targets, **keys)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran


@pytest.fixture(scope="module")
def ethos_u(tmp_path_factory: pytest.TempPathFactory) -> Ran:
    folder = tmp_path_factory.mktemp("ethos-u")
    bench.write_elf(folder / "good.elf")
    bench.write_elf(folder / "faulty.elf", fault="wrong_numbers")
    stand_ins = bench.install(folder / "bin")

    def on_fvp(name: str, elf: str, **keys: object) -> dict[str, object]:
        fvp = {"elf": elf, "executable": str(stand_ins / "FVP_Corstone_SSE-300_Ethos-U55")}
        return {"name": name, "extends": "ethos-u55-128", "fvp": fvp, **keys}

    board = [str(stand_ins / "board"), "good.elf", "{arguments}"]
    targets = [
        on_fvp("fvp", "good.elf"),
        on_fvp("faulty-npu", "faulty.elf", checks="outputs"),
        on_fvp("no-elf", "absent.elf"),
        {"name": "board", "extends": "ethos-u85-256", "command": board, "checks": "outputs"},
    ]
    return run(folder, targets, 1, expected=[planted("mismatch", target="faulty-npu")])


def test_layers_are_matched_on_the_fvp(ethos_u: Ran) -> None:
    case = ethos_u.case("conv", target="fvp")

    assert (case["status"], case["runner"], case["layers_matched"]) == ("pass", "fvp", 3)
    assert case["npu_cycles"] == NPU_CYCLES_PER_DELEGATE
    assert ethos_u.rows("findings", "conv", target="fvp") == []
    assert file_digest(ethos_u.store.parent / "good.elf") in json.dumps(
        ethos_u.rows("causes", "conv", target="fvp")
    )


def test_velas_estimates_are_stored_apart_from_the_measurement(ethos_u: Ran) -> None:
    case = ethos_u.case("conv", target="fvp")
    layers = ethos_u.rows("npu_layers", "conv", target="fvp")

    assert [row["layer"] for row in layers if row["op"] == "Conv2D"] == ["0", "2"]
    assert case["npu_cycles_estimated"] == sum(row["npu_cycles_estimated"] for row in layers)
    assert case["npu_cycles_estimated"] != case["npu_cycles"]
    assert case["sram_bytes"] > case["planned_bytes"] > 0
    assert 0 < case["flash_bytes"] < case["pte_bytes"]


def test_numbers_that_only_the_fvp_gets_wrong_are_blamed_on_vela_the_driver_or_the_npu(ethos_u: Ran) -> None:
    case = ethos_u.case("conv", target="faulty-npu")
    [finding] = ethos_u.rows("findings", "conv", target="faulty-npu")

    assert (case["status"], case["runner"], finding["kind"]) == ("fail", "fvp", "mismatch")
    assert "Vela's, the driver's or the NPU's" in finding["message"]


def test_the_device_is_compared_with_the_simulation(ethos_u: Ran) -> None:
    rows = ethos_u.rows("counters", "conv", name="agrees_with_simulation")
    assert {row["target"]: row["value"] for row in rows} == {"fvp": 1, "faulty-npu": 0, "board": 1}
    assert ethos_u.rows("timings", "conv", step="match_simulation")  # released stores have this name


def test_a_missing_elf_is_an_error_and_nothing_runs_in_its_place(ethos_u: Ran) -> None:
    case = ethos_u.case("conv", target="no-elf")
    [finding] = ethos_u.rows("findings", "conv", target="no-elf")

    assert (case["status"], case["runner"], finding["code"]) == ("error", None, "elf_missing")


def test_a_command_runs_the_program(ethos_u: Ran) -> None:
    case = ethos_u.case("conv", target="board")

    assert (case["status"], case["runner"], case["npu_cycles"]) == (
        "pass",
        "command",
        NPU_CYCLES_PER_DELEGATE,
    )


@breadth
@pytest.mark.usefixtures("vulkan")
def test_vgf_runs_in_the_host_runtime(tmp_path: Path) -> None:
    case = run(tmp_path, "vgf-int", 0).case("conv")

    assert (case["status"], case["runner"], case["layers_matched"]) == ("pass", "host", 3)
    assert case["delegated_ops"] > 0


@pytest.mark.usefixtures("vulkan")
def test_vgf_without_vulkan_is_skipped_with_the_remedy(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("ETDRIFT_VULKAN_PREFIX", str(tmp_path))
    ran = run(tmp_path, "vgf-int", 3)
    case = ran.case("conv")

    assert (case["status"], case["runner"]) == ("skipped", None)
    assert "mesa-lavapipe" in ran.stdout + ran.stderr
