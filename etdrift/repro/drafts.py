"""A reproducer in the making: what a worker wrote into a folder, and what its script must know."""

import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

SCRIPT = "repro.py"
DATA = "data.pt"
REPORT = "report.md"
OPTIONS = "MODEL_OPTIONS"  # the script defines it, with no secret in it
GRAPH_MODULE = "exported_graph"  # holds a graph that is too long for the script
# What an environment with ExecuTorch has anyway.
GIVEN_PACKAGES = frozenset({"executorch", "numpy", "torch", "torchao", *sys.stdlib_module_names})


class Scope(StrEnum):
    LAYER = "layer"  # the culprit's operators
    GRAPH = "graph"  # the exported model, written out as calls of ATen operators
    SOURCE = "source"  # the model's own code


@dataclass(frozen=True)
class UserCode:
    """Python expressions that reach the user's code from the folder."""

    passes: tuple[str, ...] = ()
    quantize: str | None = None
    lower: str | None = None


@dataclass(frozen=True)
class Limits:
    """The limits for a script's outputs. An output passes by its SQNR, or by its distance in steps."""

    sqnr_db: tuple[float, ...]  # for each output
    steps: float | None = None  # for those that are quantized
    scale: float | None = None  # a step, where the script's own quantizer leaves the output in float
    # A small fault may stay within those limits. An output must then also keep to one of these.
    differing_share: float | None = None
    largest_error: float | None = None


@dataclass(frozen=True)
class Draft:
    folder: Path
    scope: Scope
    method: str
    code: str  # defines `Model`, or for a source `make_model`
    layer: str | None = None
    operators: tuple[str, ...] = ()
    dynamic_shapes: str | None = None  # an expression
    quantizes: bool = False  # the script quantizes a float model
    quantized: bool = False  # the code has the quantize and dequantize operators in it
    limits: Limits | None = None
    stored_reference: bool = False  # the data hold the expected outputs
    output_count: int = 0
    stateful: bool = False
    sequence: bool = False
    has_module_paths: bool = False  # the data say which module each operator was in
    user: UserCode = UserCode()
    needs: tuple[str, ...] = ()  # packages besides torch and ExecuTorch
    skip: tuple[str, ...] = ()  # the modules that stay in float
    equalizing: tuple[bool, str | None] | None = (
        None  # the last arguments of `equalize`, if the script calls it
    )
    precision: str | None = None  # an expression for the `Precision`, if the target has `skip` or `int16`


@dataclass(frozen=True)
class ScriptRun:
    exit_code: int  # negative for a signal
    output: str  # the end of stdout and stderr, as they came
    stage: str | None  # the last stage that the script began
