"""What a runner is given, what it must offer, and tensors as raw bytes in a program's dim order."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from etdrift.backends.ethos_u.reports import VelaCompilation
from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.pte.program import Program, TensorSpec
from etdrift.registry.runners import runner_of
from etdrift.results import PassRow


@dataclass(frozen=True)
class Build:
    """A saved program."""

    path: Path
    program: Program
    data_path: Path | None = None
    # The lowered graph of each method. A shipped program has none.
    graphs: Mapping[str, torch.export.ExportedProgram] = field(default_factory=dict)
    compilations: tuple[VelaCompilation, ...] = ()  # one for each partition that Vela compiled
    passes: tuple[PassRow, ...] = ()
    # By method, and by arena and offset: the layers that write there, in turn.
    writers: Mapping[str, Mapping[tuple[int, int], list[str]]] = field(default_factory=dict)

    @property
    def vela(self) -> Mapping[bytes, VelaCompilation]:
        """By the blob that each made."""
        return {compilation.blob: compilation for compilation in self.compilations}

    @property
    def tosa(self) -> Mapping[bytes, bytes]:
        """What Vela was given, by the blob that it made."""
        return {compilation.blob: compilation.tosa for compilation in self.compilations}

    @property
    def delegated(self) -> bool:
        return any(method.delegates for method in self.program.methods.values())


class Runner(ABC):
    """One loaded program. A failure is a `ProgramError`."""

    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        self.build = build
        self.target = target
        self.folder = folder  # scratch space, shared with the case's other runners
        self.program_path = build.path
        self.options: Mapping[str, Any] = target.options.get(runner_of(target).name, {})  # its own section
        self.counters: dict[str, int] = {}  # of the last call; `npu_cycles` is a real measurement
        self.seconds: float | None = None  # of the last call, if it can time the program alone
        # For a runner with a process of its own. They are set before its first call.
        self.threads = 1
        self.deadline: float | None = None  # by `support.clock.CLOCK`

    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        """Fails before anything is built if the runner cannot work; returns its causes of change."""
        return {}

    @abstractmethod
    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        """Executes once. Takes tensors in any layout, and returns outputs that the caller owns."""

    def close(self) -> None:  # noqa: B027
        """Raises if the program cannot be unloaded."""


def input_to_bytes(value: Any, spec: TensorSpec, index: int) -> bytes:
    # A runner checks only the size, so it would silently take an int32 for a float32.
    wanted, given = f"{spec.dtype}{list(spec.sizes)}", type(value).__name__
    if isinstance(value, torch.Tensor):
        given = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if given != wanted:
        raise ProgramError(f"input {index} is {given}, and the program takes {wanted}", "wrong_input")
    return to_bytes(value, spec.dim_order)


def to_bytes(value: torch.Tensor, dim_order: tuple[int, ...]) -> bytes:
    flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().permute(dim_order).flatten())
    return flat.view(torch.uint8).numpy().tobytes()


def from_bytes(data: bytes, spec: TensorSpec) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype)
    if spec.nbytes == 0:
        return torch.empty(spec.sizes, dtype=dtype)
    stored = torch.frombuffer(bytearray(data), dtype=dtype)
    logical_order = [spec.dim_order.index(dim) for dim in range(len(spec.sizes))]
    return stored.reshape([spec.sizes[dim] for dim in spec.dim_order]).permute(logical_order)
