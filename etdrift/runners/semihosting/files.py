"""The files in a run's folder: the program, and one file of raw bytes for each input and output."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.errors import ProgramError
from etdrift.pte.program import Method, TensorSpec
from etdrift.runners.raw import from_bytes, input_to_bytes

PROGRAM_FILE = "program.pte"
DATA_FILE = "program.ptd"
OUTPUT_BASE = "out"
UNREAD_INPUT = bytes(8)  # a value that is no tensor takes a file too, which the runner ignores


def input_names(method: Method) -> list[str]:
    return [f"i{index}.bin" for index in range(len(method.inputs))]


def input_bytes(method: Method) -> int:
    return sum(len(UNREAD_INPUT) if spec is None else spec.nbytes for spec in method.inputs)


def runner_arguments(method: Method) -> list[str]:
    inputs = [word for name in input_names(method) for word in ("-i", name)]
    return ["-m", PROGRAM_FILE, "-o", OUTPUT_BASE, *inputs]


def write_inputs(folder: Path, method: Method, inputs: Sequence[Any]) -> None:
    if len(inputs) != len(method.inputs):
        raise ProgramError(
            f"{method.name} takes {len(method.inputs)} inputs, and was given {len(inputs)}", "wrong_input"
        )
    for index, (name, spec, value) in enumerate(zip(input_names(method), method.inputs, inputs, strict=True)):
        (folder / name).write_bytes(UNREAD_INPUT if spec is None else input_to_bytes(value, spec, index))


def read_outputs(folder: Path, method: Method, subject: str) -> list[torch.Tensor | None]:
    """A value that is no tensor has no file, and gives None."""
    return [
        None if spec is None else _decode(folder / f"{OUTPUT_BASE}-{index}.bin", spec, subject)
        for index, spec in enumerate(method.outputs)
    ]


def _decode(path: Path, spec: TensorSpec, subject: str) -> torch.Tensor:
    if not path.is_file():
        raise ProgramError(
            f"{subject} left no {path.name}; the runner must write each output into the run's folder",
            "missing_output",
        )
    if (size := path.stat().st_size) != spec.nbytes:
        raise ProgramError(
            f"{subject} left {size} bytes in {path.name}, and {spec.dtype}{list(spec.sizes)} takes "
            f"{spec.nbytes}; the file was cut short, or the output's shape depends on the data",
            "wrong_output_size",
        )
    return from_bytes(path.read_bytes(), spec)
