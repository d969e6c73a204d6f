"""Puts the runner's faults into words, with the names of the program's tensors."""

from etdrift.errors import InputWrittenError, OverrunError, ProgramError
from etdrift.pte.plan import describe_tensor
from etdrift.pte.program import Method
from etdrift.pte.writes import WritePlan
from etdrift.runners.native.wire import ReplyHeader, Role, Status

_PHASES = (
    "load the program",
    "load the .ptd file",
    "load the method {method}",
    "take input {index}",
    "take a buffer for output {index}",
    "execute {method}",
)
# A write that begins this near a result's end has run over from it, whatever lies there.
_ALIGNMENT = 16


def refusal(header: ReplyHeader, method: str, complaints: str) -> ProgramError:
    code = f"0x{header.first:02x}"
    action = _PHASES[header.role].format(method=method, index=header.buffer)
    return ProgramError(f"the runtime failed to {action}, with error {code}: {complaints}".rstrip(": "), code)


def memory_fault(header: ReplyHeader, method: Method) -> ProgramError:
    plan = WritePlan(method)
    instruction = header.instruction if header.instruction >= 0 else None
    culprit = "the program" if instruction is None else plan.instruction(instruction)
    where = "" if method.name == "forward" else f"in {method.name}, "
    if header.status == Status.STRAY_WRITE:
        return _stray_write(header, plan, where + culprit)
    name = f"{Role(header.role).name.lower()} {header.buffer}"
    if header.role == Role.ARENA:
        name += f", which has {method.arenas[header.buffer]:,} bytes"
        if last := plan.result_before(header.buffer, header.first, instruction):
            name += f" and holds, last, {describe_tensor(last)}"
    side = "before the start" if header.first < 0 else "past the end"
    if header.status == Status.CANARY:
        return OverrunError(f"{where}{culprit} wrote {_bytes(header)}, {side} of {name}")
    return OverrunError(f"{where}{culprit} touched byte {header.first:,}, a guard page {side} of {name}")


def _stray_write(header: ReplyHeader, plan: WritePlan, culprit: str) -> ProgramError:
    place = header.buffer, header.first, header.instruction
    result, position = plan.result_before(*place), plan.input_at(*place)
    if position is not None and not (result and header.first < result.end + _ALIGNMENT):
        return InputWrittenError(f"{culprit} wrote to input {position}, which the model only reads")
    message = f"{culprit} wrote {_bytes(header)} of arena {header.buffer}, "
    message += f"past the end of {describe_tensor(result)}" if result else "outside its results"
    victim = plan.tensor_at(*place)
    return OverrunError(f"{message}, and into {victim}" if victim else message)


def _bytes(header: ReplyHeader) -> str:
    return f"bytes {header.first:,} to {header.last + 1:,}"
