"""What a runner is given, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch

from etdrift.case import Target
from etdrift.pte.program import Program
from etdrift.vocabulary import RunnerName


@dataclass(frozen=True)
class Build:
    """A saved program."""

    path: Path
    program: Program
    data_path: Path | None = None
    # The lowered graph of each method. A shipped program has none.
    graphs: Mapping[str, torch.export.ExportedProgram] = field(default_factory=dict)
    tosa: Mapping[bytes, bytes] = field(default_factory=dict)  # what Vela was given, by the blob it made


class Runner(ABC):
    """One loaded program. Failures are raised as `ProgramError` or a subclass of it."""

    name: ClassVar[RunnerName]
    keeps_state: ClassVar[bool] = True  # buffers last from one call to the next
    resizes_inputs: ClassVar[bool] = False  # takes other shapes than the upper bounds
    threaded: ClassVar[bool] = False  # uses the host runtime's thread pool
    needs_graphs: ClassVar[bool] = False  # cannot execute a program from its file alone

    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        self.build = build
        self.target = target
        self.folder = folder  # scratch space, shared with the case's other runners
        self.counters: dict[str, int] = {}  # of the last call; `npu_cycles` is a real measurement

    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        """Fails before anything is built if the runner cannot work; returns its causes of change."""
        return {}

    @abstractmethod
    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        """Executes once. Takes tensors in any layout, and returns outputs that the caller owns."""
