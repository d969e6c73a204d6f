"""What a runner is given, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from etdrift.backends.ethos_u.vela import VelaCompilation
from etdrift.case import Target
from etdrift.pte.program import Program
from etdrift.registry.runners import runner_of


@dataclass(frozen=True)
class Build:
    """A saved program."""

    path: Path
    program: Program
    data_path: Path | None = None
    # The lowered graph of each method. A shipped program has none.
    graphs: Mapping[str, torch.export.ExportedProgram] = field(default_factory=dict)
    vela: Mapping[bytes, VelaCompilation] = field(default_factory=dict)  # by the blob that each made

    @property
    def tosa(self) -> Mapping[bytes, bytes]:
        """What Vela was given, by the blob that it made."""
        return {blob: compilation.tosa for blob, compilation in self.vela.items()}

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
        self.deadline: float | None = None  # by `time.monotonic`

    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        """Fails before anything is built if the runner cannot work; returns its causes of change."""
        return {}

    @abstractmethod
    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        """Executes once. Takes tensors in any layout, and returns outputs that the caller owns."""

    def close(self) -> None:  # noqa: B027
        """Raises if the program cannot be unloaded."""
