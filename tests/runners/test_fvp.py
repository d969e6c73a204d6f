import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import pytest
import torch

from etdrift.case import Target
from etdrift.errors import ProgramCrashError, ProgramError, ProgramTimeoutError
from etdrift.runners.fvp.corstone import Corstone
from etdrift.runners.fvp.runner import FvpRunner
from etdrift.runners.fvp.spec import FvpEntry
from etdrift.support.digests import file_digest
from tests.runners import builds
from tests.runners.stand_in import bench, fvp
from tests.runners.stand_in.firmware import NPU_CYCLES_PER_DELEGATE
from tests.worker.arm_programs import image, mixed_inputs, quantized

pytestmark = pytest.mark.usefixtures("stand_ins")

U85 = ("ethos-u85-256", "Dedicated_Sram_384KB")
QUANTIZE = "quantized_decomposed::quantize_per_tensor.out"
DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor.out"


def target(elf: Path, accelerator: str | None = "ethos-u55-128", **options: Any) -> Target:
    keys = {"fvp": FvpEntry().model_dump() | {"elf": str(elf), **options}}
    if not accelerator:
        return Target("npu", "cortex-m", options=keys)
    keys |= {"system_config": "Ethos_U55_High_End_Embedded", "memory_mode": "Shared_Sram"}
    return Target("npu", "ethos-u", options=keys | {"accelerator": accelerator})


def runner(folder: Path, built: dict[str, Any] | None = None, **options: Any) -> FvpRunner:
    elf = bench.write_elf(folder / "runner.elf", **(built or {}))
    return FvpRunner(builds.ethos_u(folder), target(elf, **options), folder)


def assert_within_a_step(output: torch.Tensor, sample: torch.Tensor) -> None:
    reference = quantized()(sample)
    step = float(reference.unique().diff().min())
    torch.testing.assert_close(output, reference, rtol=0, atol=1.01 * step)


@pytest.mark.parametrize("npu", [(), U85], ids=["corstone-300", "corstone-320"])
def test_outputs_follow_the_inputs(tmp_path: Path, npu: tuple[str, ...]) -> None:
    folder = tmp_path / "with space"
    folder.mkdir()
    fvp = FvpRunner(builds.ethos_u(folder, *npu), target(bench.write_elf(folder / "elf"), *npu[:1]), folder)

    for sample in (image(1), image(2).contiguous(memory_format=torch.channels_last)):
        [output] = fvp.call("forward", [sample])
        assert_within_a_step(output, sample.contiguous())
    assert not list(folder.glob("run-*"))


@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-2048", None])
def test_files_are_in_dim_order_on_every_board(tmp_path: Path, accelerator: str | None) -> None:
    build = builds.mixed(tmp_path)
    fvp = FvpRunner(build, target(bench.write_elf(tmp_path / "elf"), accelerator), tmp_path)
    x, count, y = mixed_inputs()
    assert build.program.methods["forward"].outputs[0].dim_order == (0, 2, 3, 1)  # type: ignore[union-attr]

    doubled, constant, positive = fvp.call("forward", [x.contiguous(), count, y.T.contiguous().T])

    assert torch.equal(doubled, 2 * x) and constant == 7 and torch.equal(positive, y > 0)
    assert "npu_cycles" not in fvp.counters


def test_counters_and_the_log(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    fvp = runner(tmp_path)
    fvp.call("forward", [image()])

    assert fvp.counters == {
        "npu_cycles": NPU_CYCLES_PER_DELEGATE,
        "npu_delegations": 1,
        "pmu_npu_idle": 17,
        "model_pte_program_size": fvp.build.path.stat().st_size,
    }
    assert "Model run: 1\n" in capsys.readouterr().out


def test_a_fast_run_has_no_timings_and_its_complaints_are_harmless(tmp_path: Path) -> None:
    fvp = runner(tmp_path, {"fault": "u55_data_type"}, fast=True)
    fvp.call("forward", [image()])

    assert list(fvp.counters) == ["model_pte_program_size"]


def test_what_is_harmless_on_the_u55_is_not_on_the_u85(tmp_path: Path) -> None:
    elf = bench.write_elf(tmp_path / "elf", fault="u55_data_type")
    with pytest.raises(ProgramError, match="Invalid data type"):
        FvpRunner(builds.ethos_u(tmp_path, *U85), target(elf, U85[0]), tmp_path).call("forward", [image()])


def test_runs_side_by_side_keep_their_own_files(tmp_path: Path) -> None:
    fvp, samples = runner(tmp_path), [image(seed) for seed in range(3)]
    with ThreadPoolExecutor(len(samples)) as threads:
        results = list(threads.map(lambda sample: fvp.call("forward", [sample]), samples))

    for [output], sample in zip(results, samples, strict=True):
        assert_within_a_step(output, sample)


@pytest.mark.parametrize(
    ("fault", "error", "code", "said"),
    [
        ("runtime_error", ProgramError, "runtime_error", '"Tensor dim order is not supported"'),
        ("driver_error", ProgramError, "runtime_error", "Failed to flush"),
        ("timing_adapter", ProgramError, "npu_complaint", "Timing adapter"),  # harmless only when fast
        ("failed_check", ProgramError, "failed_check", "hasValue_"),
        ("c_assertion", ProgramError, "failed_check", "dev != NULL"),
        ("load_failed", ProgramError, "load_failed", "status 0x14"),
        ("hard_fault", ProgramCrashError, "hard_fault", "pc=0x10004e2a"),
        ("time_limit", ProgramTimeoutError, "time_limit", "within 300 s"),
        ("npu_complaint", ProgramError, "npu_complaint", "Illegal weight stream"),
        ("shram_size", ProgramError, "npu_config_mismatch", "--target=ethos-u55-128"),
        ("npu_job", ProgramError, "npu_job_failed", "--memory_mode=Shared_Sram"),
        ("method_pool", ProgramError, "pool_exhausted", "METHOD_ALLOCATOR_POOL_SIZE"),
        ("scratch_pool", ProgramError, "pool_exhausted", "SCRATCH_TEMP_ALLOCATOR_POOL_SIZE"),
        ("file_pool", ProgramError, "pool_exhausted", "SEMIHOSTING_FILE_ALLOCATOR_POOL_SIZE"),
        ("input_size", ProgramError, "wrong_input", "tensor size (16)"),
        ("input_count", ProgramError, "wrong_input", "Wrong number of inputs"),
        ("input_file", ProgramError, "wrong_input", "i0.bin (errno: 2)"),
        ("not_semihosting", ProgramError, "not_semihosting", "--pte=semihosting"),
        ("silence", ProgramError, "unfinished", "Model run: 1"),
        ("model_run_0", ProgramError, "unfinished", "Model run: 1"),
        ("exit_status", ProgramError, "exit_status", "status 3"),
        ("no_output", ProgramError, "missing_output", "no out-0.bin"),
        ("short_output", ProgramError, "wrong_output_size", "1535 bytes"),
        ("segfault", ProgramCrashError, "SIGSEGV", "killed by signal SIGSEGV"),
        ("flood", ProgramError, "log_flood", "more than 16 MiB"),
    ],
)
def test_each_fault_is_named(tmp_path: Path, fault: str, error: type, code: str, said: str) -> None:
    fvp = runner(tmp_path, {"fault": fault})
    fvp.counters = {"npu_cycles": 1}
    with pytest.raises(ProgramError) as raised:
        fvp.call("forward", [image()])

    assert (type(raised.value), raised.value.code) == (error, code)
    assert said in str(raised.value)
    assert fvp.counters == {}


@pytest.mark.parametrize(
    ("built", "accelerator", "code", "said"),
    [
        ({"kernels": [QUANTIZE]}, "ethos-u55-128", "missing_kernel", f"_ops_list={DEQUANTIZE},{QUANTIZE}"),
        ({"backends": []}, "ethos-u55-128", "missing_backend", "EthosUBackend"),
        ({}, "ethos-u55-256", "npu_config_mismatch", "256 MACs, not 128"),
    ],
)
def test_a_runner_that_does_not_fit_the_program(
    tmp_path: Path, built: dict[str, Any], accelerator: str, code: str, said: str
) -> None:
    with pytest.raises(ProgramError, match=said) as raised:
        runner(tmp_path, built, accelerator=accelerator).call("forward", [image()])
    assert raised.value.code == code


def test_a_hung_fvp_is_killed_with_its_children(tmp_path: Path) -> None:
    with pytest.raises(ProgramTimeoutError, match="within 1 s"):
        runner(tmp_path, {"fault": "hang", "pids": str(tmp_path / "pids")}, time_limit=1).call(
            "forward", [image()]
        )

    *pids, group = map(int, (tmp_path / "pids").read_text().split())
    left = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    _, alive = psutil.wait_procs(left, timeout=1)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert group == os.getpgrp()


def test_what_cannot_work_is_refused_before_the_fvp_starts(tmp_path: Path) -> None:
    good = runner(tmp_path, {"fault": "segfault"})
    build, [spec] = good.build, good.build.program.methods["forward"].inputs
    fits = build.path.stat().st_size + image().nbytes

    def code(build: Any, inputs: list[Any], method: str = "forward", **options: Any) -> str | None:
        with pytest.raises(ProgramError) as raised:
            FvpRunner(build, target(tmp_path / "runner.elf", **options), tmp_path).call(method, inputs)
        return raised.value.code

    assert code(builds.with_method(build, inputs=(spec,) * 20), [image()] * 20) == "SIGSEGV"
    assert code(builds.with_method(build, inputs=(spec,) * 21), [image()] * 21) == "command_line_too_long"
    assert code(build, [image()], file_pool_bytes=fits) == "SIGSEGV"
    assert code(build, [image()], file_pool_bytes=fits - 1) == "pool_exhausted"
    assert code(builds.with_method(build, inputs=()), []) == "no_inputs"
    assert code(builds.with_method(build, "decode"), [image()], "decode") == "not_first_method"
    assert code(build, [image()], "decode") == "missing_method"
    assert code(replace(build, data_path=build.path), [image()]) == "external_data"
    for inputs in ([image().int()], [image().flatten()], [1.0], []):
        assert code(build, inputs) == "wrong_input"


def test_prepare_gives_the_elfs_digest_and_the_fvps_version(tmp_path: Path) -> None:
    elf = bench.write_elf(tmp_path / "elf")
    assert FvpRunner.prepare(target(elf)) == {"runner ELF": file_digest(elf), "FVP": fvp.VERSION}


def test_a_missing_part_is_an_error(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(ProgramError, match=r"absent\.elf .* --memory_mode=Shared_Sram"):
        FvpRunner.prepare(target(tmp_path / "absent.elf"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ProgramError, match="FVP_Corstone_SSE-300_Ethos-U65 is not on PATH"):
        FvpRunner.prepare(target(bench.write_elf(tmp_path / "elf"), "ethos-u65-256"))


def test_corstone_320_is_given_its_own_python_library(tmp_path: Path) -> None:
    executable, libraries = tmp_path / "models/Linux64/FVP", tmp_path / "python/lib"
    executable.parent.mkdir(parents=True)
    executable.write_text(
        "#!/bin/sh\ncase $LD_LIBRARY_PATH in *python/lib) echo started;;\n"
        "*) echo 'libpython3.9.so.1.0: cannot open shared object file' >&2; exit 127;; esac"
    )
    executable.chmod(0o755)
    on_320 = target(bench.write_elf(tmp_path / "elf"), "ethos-u85-256", executable=str(executable))

    with pytest.raises(ProgramError, match="python/lib folder on LD_LIBRARY_PATH"):
        FvpRunner.prepare(on_320)
    libraries.mkdir(parents=True)
    (libraries / "libpython3.9.so.1.0").touch()
    assert FvpRunner.prepare(on_320)["FVP"] == "started"


def test_the_stand_in_refuses_an_unknown_parameter(tmp_path: Path) -> None:
    arguments = Corstone.find(target(bench.write_elf(tmp_path / "elf"))).arguments(tmp_path, "runner")
    ended = subprocess.run([*arguments, "-C", "cpu0.turbo=1"], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (1, "Error: parameter not found: cpu0.turbo\n")
