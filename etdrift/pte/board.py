"""What a board gives an Ethos-U program, and what ExecuTorch's backend demands of a delegate's tensors."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from etdrift.errors import BoardError, StreamError
from etdrift.ethos_u.blob import Blob, BlobTensor
from etdrift.pte.program import Delegate, TensorSpec

# The pools of ExecuTorch's arm_executor_runner, from its CMake files.
_SCRATCH_IN_SRAM, _SCRATCH_IN_DRAM, _FAST_SCRATCH_KIB = 2 << 20, 64 << 20, 384
_DEDICATED_SRAM = re.compile(r"Dedicated_Sram(?:$|_(\d{1,9})KB$|_)")
_INPUT_DTYPES = ("int8", "uint8", "int16", "int32", "bool")


@dataclass(frozen=True)
class Board:
    """A size that is not stated is that of ExecuTorch's own runner, built for the memory mode."""

    memory_mode: str | None = None
    accelerator: str | None = None
    stated: Mapping[str, int | None] | None = None  # a target's `board_memory` section
    setting: Callable[[str], str] = "board_memory.{}".format  # how the user states one of its keys

    @classmethod
    def of_target(cls, options: Mapping[str, Any]) -> Self:
        return cls(options.get("memory_mode"), options.get("accelerator"), options.get("board_memory"))

    @classmethod
    def of_delegate(cls, delegate: Delegate, stated: Mapping[str, int | None]) -> Self:
        """For a file with no target: the board is taken to have the memory mode that Vela was given."""
        modes = re.findall(r"--memory-mode[= ](\w+)", delegate.compile_flags)
        return cls(modes[-1] if modes else None, None, stated, lambda key: f"--{key.replace('_', '-')}")

    def states(self, key: str) -> bool:
        return (self.stated or {}).get(key) is not None

    def size(self, key: str) -> int:
        """Of `scratch_bytes` or `fast_scratch_bytes`."""
        if (stated := (self.stated or {}).get(key)) is not None:
            return stated
        dedicated = _DEDICATED_SRAM.match(self.memory_mode or "")
        if key == "scratch_bytes":
            return _SCRATCH_IN_DRAM if dedicated else _SCRATCH_IN_SRAM
        return 1024 * int(dedicated[1] or _FAST_SCRATCH_KIB) if dedicated else 0

    def describe(self, key: str) -> str:
        """How much it has, and how to state more."""
        amount = f"{self.size(key):,} bytes" if self.size(key) else "none"
        owner = "ExecuTorch's own runner" + (f" for {self.memory_mode}" if self.memory_mode else "")
        if self.states(key):
            return f"`{self.setting(key)}` gives it {amount}"
        return f"{owner} has {amount}. If your board has more, set `{self.setting(key)}`"

    def shortfalls(self, blob: Blob, fast_scratch_bytes: int, partition: int) -> Iterator[BoardError]:
        """`fast_scratch_bytes` is Vela's own figure, since a blob does not hold it."""
        if self.accelerator not in (None, name := blob.accelerator.name):
            yield BoardError(
                f"partition {partition} was compiled for an {name}, so the driver refuses it on an "
                f"{self.accelerator}. Compile it for that NPU, or change the target's `accelerator`",
                "accelerator",
            )
        needs = (
            ("scratch", blob.scratch_bytes, "Vela needs less with `--optimise=Size`"),
            ("fast_scratch", fast_scratch_bytes, "Vela needs less with a smaller `--arena-cache-size`"),
        )
        for code, needed, remedy in needs:
            if needed > (available := self.size(key := f"{code}_bytes")):
                what = f"partition {partition} needs {needed:,} bytes of {code.replace('_', ' ')}"
                yield BoardError(f"{what}, and {self.describe(key)}. {remedy}", code, needed, available)


def require_plain_copies(blob: Blob, given: Sequence[TensorSpec | None], partition: int) -> None:
    """Raises unless the backend copies each of the call's tensors to or from the NPU byte for byte."""
    declared = (*blob.inputs, *blob.outputs)
    if len(declared) != len(given):
        problem: str | None = f"has {len(declared)} inputs and outputs, and the program gives it {len(given)}"
    else:
        inputs = len(blob.inputs)
        names = [f"input {at}" if at < inputs else f"output {at - inputs}" for at in range(len(given))]
        problem = next(filter(None, map(_copy_problem, names, declared, given)), None)
    if problem:
        raise StreamError(f"the command stream of partition {partition} {problem}", "wrong_tensors")


def _copy_problem(name: str, declared: BlobTensor, given: TensorSpec | None) -> str | None:
    backend, count = "ExecuTorch's Ethos-U backend", math.prod(declared.shape)
    if given is None:
        return f"is given no tensor as {name}"
    is_input = name.startswith("input")
    if is_input and given.dtype not in _INPUT_DTYPES:
        return f"is given {given.dtype} as {name}, and {backend} takes only {', '.join(_INPUT_DTYPES)}"
    if (declared.item_bytes, declared.nbytes) == (given.item_bytes, given.nbytes):
        return None
    outcome = "refuses that"
    rows = count // declared.shape[-1]
    if not is_input and declared.item_bytes == given.item_bytes and given.nbytes % rows == 0:
        if given.nbytes < declared.nbytes:
            outcome = "takes the end of each row for padding, and drops it"
        elif given.nbytes == 2 * declared.nbytes and given.dtype == "int8":
            outcome = "refuses that, or in older releases unpacks each byte as two 4-bit values"
    return (
        f"has {count:,} values of {8 * declared.item_bytes} bits as {name}, where the program has "
        f"{given.dtype}{list(given.sizes)}: {backend} {outcome}"
    )
