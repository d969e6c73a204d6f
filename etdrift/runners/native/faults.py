"""Puts the runner's verdicts into words, with the names of the program's tensors."""

from etdrift.errors import InputWrittenError, OverrunError, ProgramError
from etdrift.pte.plan import describe_tensor
from etdrift.pte.program import Method
from etdrift.pte.writes import WritePlan
from etdrift.runners.native.wire import Role, Status, Verdict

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


def refusal(verdict: Verdict, method: str, complaints: str) -> ProgramError:
    code = f"0x{verdict.first:02x}"
    action = _PHASES[verdict.role].format(method=method, index=verdict.buffer)
    return ProgramError(f"the runtime failed to {action}, with error {code}: {complaints}".rstrip(": "), code)


def memory_fault(verdict: Verdict, method: Method) -> ProgramError:
    plan = WritePlan(method)
    instruction = verdict.instruction if verdict.instruction >= 0 else None
    culprit = "the program" if instruction is None else plan.instruction(instruction)
    where = "" if method.name == "forward" else f"in {method.name}, "
    if verdict.status == Status.STRAY_WRITE:
        return _stray_write(verdict, plan, where + culprit)
    name = f"{Role(verdict.role).name.lower()} {verdict.buffer}"
    if verdict.role == Role.ARENA:
        name += f", which has {method.arenas[verdict.buffer]:,} bytes"
        if last := plan.result_before(verdict.buffer, verdict.first, instruction):
            name += f" and holds, last, {describe_tensor(last)}"
    side = "before the start" if verdict.first < 0 else "past the end"
    if verdict.status == Status.CANARY:
        return OverrunError(f"{where}{culprit} wrote {_bytes(verdict)}, {side} of {name}")
    return OverrunError(f"{where}{culprit} touched byte {verdict.first:,}, a guard page {side} of {name}")


def _stray_write(verdict: Verdict, plan: WritePlan, culprit: str) -> ProgramError:
    place = verdict.buffer, verdict.first, verdict.instruction
    result, position = plan.result_before(*place), plan.input_at(*place)
    if position is not None and not (result and verdict.first < result.end + _ALIGNMENT):
        return InputWrittenError(f"{culprit} wrote to input {position}, which the model only reads")
    message = f"{culprit} wrote {_bytes(verdict)} of arena {verdict.buffer}, "
    message += f"past the end of {describe_tensor(result)}" if result else "outside its results"
    victim = plan.tensor_at(*place)
    return OverrunError(f"{message}, and into {victim}" if victim else message)


def _bytes(verdict: Verdict) -> str:
    return f"bytes {verdict.first:,} to {verdict.last + 1:,}"
