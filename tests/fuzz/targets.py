"""What is fuzzed. Each reader must return, and may only swallow the errors that etdrift explains."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from etdrift.errors import NotSimulatedError
from etdrift.ethos_u import Simulator
from etdrift.ethos_u.blob import declared_outputs
from etdrift.ethos_u.errors import DamagedStream, SimulationError
from etdrift.ethos_u.weight_codecs import decode_fast, decode_standard
from etdrift.pte.flatbuffer import CorruptProgramError
from etdrift.pte.kernels import cpu_macs
from etdrift.pte.plan import WritePlan, check_plan, shared_arena
from etdrift.pte.reader import parse_program
from etdrift.pte.staging import stage_method
from etdrift.pte.streams import check_streams
from tests.fuzz import mutations

_LARGEST_INPUT = 1 << 20  # whoever calls `run` pays for its inputs, and here that is the fuzzer


def read_pte(data: bytes) -> None:
    try:
        program = parse_program(data)
    except CorruptProgramError:
        return
    assert all(fault.message for fault in check_plan(program))
    cpu_macs(program)
    list(check_streams(program))
    for method in program.methods.values():
        plan = WritePlan(method)
        plan.scratch(shared_arena(program))
        plan.allowed_writes(())
        with suppress(NotSimulatedError, CorruptProgramError):
            stage_method(data, method)


def read_blob(data: bytes) -> None:
    declared_outputs(data)
    with suppress(SimulationError):
        simulator = Simulator(data)
        simulator.check()
        if sum(tensor.nbytes for tensor in simulator.inputs) <= _LARGEST_INPUT:
            simulator.run([Random(0).randbytes(tensor.nbytes) for tensor in simulator.inputs])


def read_weights(data: bytes) -> None:
    """Three bytes say how many weights there are, and the rest is their stream."""
    count = int.from_bytes(data[:3], "little")
    for decode in (decode_standard, decode_fast):
        with suppress(DamagedStream):
            weights = decode(data[3:], count)
            assert weights.shape == (count,)


@dataclass(frozen=True)
class Target:
    read: Callable[[bytes], None]
    mutate: Callable[[bytes, Random], bytes]


TARGETS = {
    "pte": Target(read_pte, mutations.other_words),
    "commands": Target(read_blob, mutations.other_commands),
    "weights": Target(read_blob, mutations.other_weights),
    "codecs": Target(read_weights, mutations.other_bits),
}
