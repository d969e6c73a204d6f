"""ExecuTorch's own runtime, on this machine."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.runners.base import Build, Runner
from etdrift.worker import compat
from etdrift.worker.tensors import in_dim_order, is_relaid

_ERROR_CODE = re.compile(r"error:? (?:code:? )?0x:?([0-9a-f]+)", re.IGNORECASE)


class HostRunner(Runner):
    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        super().__init__(build, target, folder)
        # From the file, not from bytes: some crashes come only that way.
        with runtime_errors():
            self._program = compat.load_program(build.path, build.data_path)

    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        arguments = [
            _as_given(value, spec.dim_order) if spec and value.dim() == len(spec.dim_order) else value
            for value, spec in zip(inputs, self.build.program.methods[method].inputs, strict=True)
        ]
        with runtime_errors():
            outputs = self._program.load_method(method).execute(arguments)
        return [value.clone() if isinstance(value, torch.Tensor) else value for value in outputs]


def _as_given(value: torch.Tensor, declared: Sequence[int]) -> torch.Tensor:
    """A copy in the sample's own layout, as an application would pass it, if the bindings take that."""
    return value.clone() if is_relaid(value, declared) else in_dim_order(value, declared)


@contextlib.contextmanager
def runtime_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError, ValueError) as error:
        found = _ERROR_CODE.search(str(error))
        raise ProgramError(" ".join(str(error).split()), found and f"0x{int(found[1], 16):02x}") from None
