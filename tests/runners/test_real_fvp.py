"""Needs Corstone-300 on PATH, and a runner built for ethos-u55-128 with Shared_Sram: see docs/boards.md."""

import os
from pathlib import Path

import pytest

from etdrift.runners.fvp.runner import FvpRunner
from tests.runners import builds
from tests.runners.test_fvp import assert_within_a_step, target
from tests.worker.arm_programs import image

ELF = os.environ.get("ETDRIFT_TEST_FVP_ELF", "")


@pytest.mark.skipif(not ELF, reason="no real FVP: ETDRIFT_TEST_FVP_ELF does not name a runner")
def test_a_real_fvp_computes_the_quantized_model(tmp_path: Path) -> None:
    real = target(Path(ELF).absolute())
    assert FvpRunner.prepare(real)["FVP"]
    fvp = FvpRunner(builds.ethos_u(tmp_path), real, tmp_path)

    [output] = fvp.call("forward", [image(1)])

    assert_within_a_step(output, image(1))
    assert fvp.counters["npu_cycles"] > 0
