"""Holds one call to all the rules."""

from collections.abc import Iterator
from typing import Any

from etdrift.backends.cortex_m.cores import CORES
from etdrift.checks.cmsis_nn.arguments import KERNELS, wrong_argument
from etdrift.checks.cmsis_nn.calls import Call
from etdrift.checks.cmsis_nn.faults import faults_of
from etdrift.checks.cmsis_nn.scratch import needed_bytes

_ARGUMENT_REMEDY = "Change the layer so that it fits"
# By words of the problem.
_REMEDIES = {
    "were contiguous": "Call `.contiguous()` on the layer's input",
    "must be (0, 2, 3, 1)": "Call `.contiguous(memory_format=torch.channels_last)` on the layer's input",
    "read in the order": "Give the layer's inputs the same memory format, with `.contiguous()`",
    "must be float32": "Export the model in float32",
    "`dim`": "Make the input contiguous, and permute that dimension to the end",
}


def broken_rules(call: Call, core: str, release: str | None, bindings: Any) -> Iterator[tuple[str, str]]:
    """The code and the text of each. With no `bindings`, scratch sizes are left out."""
    kernel, isa = KERNELS[call.operator].function, CORES[core]
    if problem := wrong_argument(call):
        remedy = next((text for words, text in _REMEDIES.items() if words in problem), _ARGUMENT_REMEDY)
        yield "arguments", f"{kernel} cannot take this call: {problem}. {remedy}"
        return
    for fault in faults_of(call, isa, release):
        text = f"on a {core}, CMSIS-NN's {fault.kernel} {fault.effect}. {fault.remedy}"
        if fault.fixed_in:
            text += (
                f". CMSIS-NN {fault.fixed_in} has the fix: if your firmware links it, "
                f"give the target `cmsis_nn: {fault.fixed_in}`"
            )
        yield fault.code, text
    if bindings and "scratch" in call.arguments:
        for name, needed in needed_bytes(call, isa, bindings).items():
            if (given := call[name].nbytes) < needed:
                text = f"on a {core}, {kernel} needs {needed:,} bytes of `{name}`, and gets {given:,}"
                yield "scratch", f"{text}. Lower the model for that core, with ExecuTorch 1.6.0 or later"
