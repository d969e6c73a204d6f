"""Checks a program's memory plan without running it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from etdrift.pte.occupancy import Occupancy
from etdrift.pte.program import Fill, Method, PlannedTensor, Program, TensorSpec
from etdrift.pte.result_shapes import shortfall


class FaultCode(StrEnum):
    OUTSIDE_ARENA = "outside_arena"
    OVERLAP = "overlap"
    NEVER_WRITTEN = "never_written"
    RESULT_TOO_SMALL = "result_too_small"


@dataclass(frozen=True)
class PlanFault:
    code: FaultCode
    message: str


def check_plan(program: Program) -> list[PlanFault]:
    checks = (
        (FaultCode.OUTSIDE_ARENA, _outside_arenas),
        (FaultCode.OVERLAP, _overlaps),
        (FaultCode.NEVER_WRITTEN, _never_written),
        (FaultCode.RESULT_TOO_SMALL, _small_results),
    )
    return [
        PlanFault(code, f"{method.name}: {message}")
        for method in program.methods.values()
        for code, check in checks
        for message in dict.fromkeys(check(method))
    ]


def _outside_arenas(method: Method) -> Iterator[str]:
    for tensor in method.planned:
        size = method.arenas.get(tensor.arena)
        if size is None:
            yield f"{describe_tensor(tensor)} is in arena {tensor.arena}, which the method does not have"
        elif tensor.end > size:
            yield f"{describe_tensor(tensor)} ends outside arena {tensor.arena}, which has {size:,} bytes"


def _overlaps(method: Method) -> Iterator[str]:
    """Replays the writes, and reports the first that hits each tensor that is still needed."""
    occupancy: Occupancy[PlannedTensor] = Occupancy()
    for tensor in sorted(method.planned, key=lambda tensor: tensor.first):
        for victim in occupancy.write(tensor.arena, tensor.offset, tensor.end, tensor):
            if tensor.fill is Fill.WRITTEN and victim.last >= tensor.first:
                yield (
                    f"{describe_tensor(tensor)} overlaps {describe_tensor(victim)} in arena {tensor.arena}, "
                    "while both are live"
                )


def _never_written(method: Method) -> Iterator[str]:
    for tensor in method.planned:
        if tensor.fill is Fill.NEVER:
            yield (
                f"{describe_tensor(tensor)} is a view of a branch's result, but is planned where that result "
                "never goes. Lower with ExecutorchBackendConfig(remove_view_copy=False)"
            )


def _small_results(method: Method) -> Iterator[str]:
    for call in method.kernels:
        if need := shortfall(call):
            subject = "" if call.output is None else f"output {call.output}, "
            yield (
                f"{subject}the result of {call.name} (instruction {call.instruction}) is planned as "
                f"{_shape(call.results[0])}, but its operands can give {need}"
            )


def describe_tensor(tensor: PlannedTensor) -> str:
    return f"{tensor.origin} [{_shape(tensor.spec)}, bytes {tensor.offset:,} to {tensor.end:,}]"


def _shape(spec: TensorSpec) -> str:
    return f"{spec.dtype} {'up to ' if spec.dynamic else ''}{spec.sizes}"
