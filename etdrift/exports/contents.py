"""The files of an export, and what a worker reports of those that it wrote."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from etdrift.repro.drafts import UserCode

PROGRAM, PROGRAM_DATA, BUNDLE = "model.pte", "model.ptd", "model.bpte"
ARRAYS, HEADER, MANIFEST = "vectors.npz", "vectors.h", "manifest.json"
BUILD_SCRIPT, SOURCES, CALIBRATION = "build.py", "source", "calibration.pt"


@dataclass(frozen=True)
class Port:
    """An input or output of the program. One that is no tensor has only its name."""

    name: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # the largest, if it is dynamic
    dim_order: tuple[int, ...] | None = None
    scale: float | None = None
    zero_point: int | None = None
    fed_by_output: int | None = None  # of an input: the position of the output that it gets


@dataclass(frozen=True)
class MethodFiles:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    sequence: bool  # its samples are successive calls
    samples: int  # in the arrays
    firmware_samples: int  # the first so many are also in the header and the bundle


@dataclass(frozen=True)
class Recipe:
    """A folder with all that one form of the build script reads."""

    folder: Path
    user: UserCode
    quantizes: bool  # otherwise the saved graphs are ready to be lowered
    imports: tuple[str, ...] = ()  # expressions that register the model's own operators
    output_types: tuple[str, ...] = ()  # the classes that the saved graphs return
    steps: Mapping[str, Mapping[str, object]] | None = None  # by method: the arguments of its quantizing
    precision: str | None = None  # an expression
    equalizing: tuple[bool, str | None] | None = None  # the last arguments of `equalize`


@dataclass(frozen=True)
class Written:
    folder: Path  # with the test vectors
    methods: Mapping[str, MethodFiles]
    recipes: tuple[Recipe, ...]  # the one that shows the most steps first
