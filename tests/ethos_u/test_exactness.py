"""Vela's streams give the very integers that the TOSA reference model gives."""

import pytest

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.blob import ACCELERATORS, read_blob
from etdrift.ethos_u.commands import Operation, decode
from etdrift.ethos_u.errors import Region
from tests.ethos_u.programs import (
    EVERYWHERE,
    U85_ONLY,
    assert_exact,
    compiled,
    compressible_weights,
    convolutions,
    network,
)

NAMES = [accelerator.name.removeprefix("ethos-") for accelerator in ACCELERATORS]


def kernels(blob, *units):
    parts = read_blob(blob)
    steps = decode(parts.commands, parts.accelerator.family)
    return [step.registers for step in steps if isinstance(step, Operation) and step.unit in units]


@pytest.mark.parametrize(
    ("accelerator", "program"),
    [(name, program) for name in NAMES for program in EVERYWHERE + (U85_ONLY if "u85" in name else ())],
)
def test_every_accelerator(accelerator, program):
    simulator = Simulator(compiled(program, accelerator), fast_scratch_bytes=0)
    assert simulator.accelerator == f"ethos-{accelerator}"
    assert_exact(simulator, program)


@pytest.mark.parametrize("accelerator", ["u55-256", "u65-512", "u85-1024"])
@pytest.mark.parametrize("program", [network, convolutions])
def test_sram_only(accelerator, program):
    assert_exact(Simulator(compiled(program, accelerator, "Sram_Only")), program)


@pytest.mark.parametrize("accelerator", ["u65-256", "u65-512", "u85-128", "u85-2048"])
def test_dedicated_sram(accelerator):
    blob = compiled(network, accelerator, "Dedicated_Sram_384KB")
    assert any(registers["OFM_REGION"] == Region.FAST_SCRATCH for registers in kernels(blob, "CONV"))
    assert_exact(Simulator(blob, fast_scratch_bytes=384 * 1024), network)


@pytest.mark.parametrize("accelerator", ["u55-32", "u55-128", "u65-512", "u85-256"])
def test_cascades_through_rolling_buffers(accelerator):
    blob = compiled(network, accelerator, "Shared_Sram", "--optimise=Size")
    assert any(registers["IFM_BASE2"] for registers in kernels(blob, "CONV", "DEPTHWISE"))
    assert_exact(Simulator(blob), network)


def test_each_weight_format_of_the_u85():
    formats = set()
    for mode in ("Shared_Sram", "Sram_Only"):
        blob = compiled(compressible_weights, "u85-256", mode)
        assert_exact(Simulator(blob), compressible_weights)
        formats |= {registers["WEIGHT_FORMAT"] for registers in kernels(blob, "CONV")}
    assert {value & 1 for value in formats} == {0, 1}, "standard and fast"
    assert {value >> 4 for value in formats} == {0, 1}, "dense and 2:4"
