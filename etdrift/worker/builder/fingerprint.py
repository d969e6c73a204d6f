"""Digests of all that a model and the user's code bring to a case, for `run --changed`.

They are of what that code made, so they need no list of the files and variables that it reads.
"""

import mmap
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from etdrift.case import Case
from etdrift.support.digests import digest, file_digest
from etdrift.support.installed import TOOLCHAIN_PACKAGES
from etdrift.worker import compat
from etdrift.worker.graphs import qualified_op, tensor_of
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Model
from etdrift.worker.process.isolation import can_fork, isolated
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.worker.tensors import values_digest

_PLAIN = (torch.Tensor, torch.dtype, np.generic, str, bytes, int, float, type(None))
_GIVEN = TOOLCHAIN_PACKAGES | sys.stdlib_module_names
_TOOLCHAIN_OPERATORS = frozenset({"aten", "prims", "quantized_decomposed", "torchao"})


class Fingerprinter:
    """Make it before any of the user's code runs. Each digest is None when it is in doubt."""

    def __init__(self) -> None:
        self._modules, self._libraries = set(sys.modules), _libraries()

    def of_model(self, model: Model, methods: Sequence[ExportedMethod]) -> str | None:
        return self._unless_in_doubt(lambda: _model_digest(model, methods))

    def of_loaded_code(self, case: Case, methods: Sequence[ExportedMethod]) -> str | None:
        """Of the files that loading imported, since one may patch ExecuTorch.

        None if more of the user's code runs after export, so that only the build can tell.
        """
        if _runs_users_code(case, methods):
            return None
        # A lazy module would import more if it were asked for an attribute.
        files = {
            name: getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
            if name not in self._modules and name.partition(".")[0] not in _GIVEN
        }
        paths = (Path(file) for _, file in sorted(files.items()) if isinstance(file, str))
        return digest(*(file_digest(path) for path in paths if path.is_file()))

    def of_reference(self, case: Case, model: Model, methods: Sequence[ExportedMethod]) -> str | None:
        """Of the reference's outputs, once it is built. Without user's code, the graph decides those."""
        if not _runs_users_code(case, methods):
            return ""
        return self._unless_in_doubt(lambda: digest(*_reference_outputs(model, methods)))

    def _unless_in_doubt(self, compute: Callable[[], str]) -> str | None:
        try:
            for library in filter(_extends_the_runtime, _libraries() - self._libraries):
                raise ValueError(f"the kernels of {library.name} may read anything as they run")
            if can_fork():  # so that a further call of the model leaves no trace
                return isolated(compute)
            with torch.random.fork_rng(devices=[]):
                return compute()
        except Exception as error:  # it is no check, so it fails no case
            print(f"`--changed` will always run this case: {error}")
            return None


def _runs_users_code(case: Case, methods: Sequence[ExportedMethod]) -> bool:
    target, model = case.target, case.model
    named = (*target.passes, target.quantize, target.lower, model.metric, model.preprocess)
    return any(named) or has_own_operators(methods)


def has_own_operators(methods: Sequence[ExportedMethod]) -> bool:
    return any(
        compat.is_operator(node.target) and qualified_op(node).partition("::")[0] not in _TOOLCHAIN_OPERATORS
        for method in methods
        for node in _nodes(method.exported)
    )


def _libraries() -> set[Path]:
    """However they were loaded: by an import, by torch or by ctypes."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    return {
        Path(os.fsdecode(line.split(maxsplit=5)[5])) for line in lines if b" r-xp " in line and b" /" in line
    }


def _extends_the_runtime(library: Path) -> bool:
    packages = (sys.modules[name] for name in TOOLCHAIN_PACKAGES & sys.modules.keys())
    if any(library.is_relative_to(Path(each).resolve()) for package in packages for each in package.__path__):
        return False
    if not library.is_file():  # such as the code that a JIT compiler has written
        return False
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(b"executorch") >= 0


def _model_digest(model: Model, methods: Sequence[ExportedMethod]) -> str:
    return digest(
        *(part for method in methods for part in _program(method.exported)),
        *(part for method in methods for part in _eager_outputs(method)),
        repr([(method.name, method.output_names) for method in methods]),
        ascii([method.files for method in model.methods]),
        repr((model.sequence, [name for name, _ in model.calls], model.scores_output, model.wrapper_prefix)),
        ascii(model.generation and replace(model.generation, decode=str)),
        values_digest(_labels(model)),
    )


def _nodes(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        yield from module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()


def _program(program: ExportedProgram) -> Iterator[str]:
    yield str(program.graph_signature)
    yield repr(program.range_constraints)
    yield values_digest(program.constants.values())
    for node in _nodes(program):
        tensor, paths = tensor_of(node), list(node.meta.get("nn_module_stack", {}).values())
        layout = None if tensor is None else (tensor.dtype, tensor.shape, tensor.stride())
        yield f"{node.format_node()} {layout} {paths}"


def _eager_outputs(method: ExportedMethod) -> Iterator[str]:
    source = method.source
    yield from method.eager_digests
    if source.float_module:
        yield from map(values_digest, source.float_outputs(source.samples))


def _reference_outputs(model: Model, methods: Sequence[ExportedMethod]) -> Iterator[str]:
    for method in methods:
        interpreter = Interpreter(method.program, sequence=method.source.sequence)
        for sample in (*method.source.samples, *(each for name, each in model.calls if name == method.name)):
            torch.manual_seed(0)
            yield values_digest(interpreter.run(method.inputs(sample)))


def _labels(model: Model) -> Iterator[Any]:
    if model.metric:
        labels = model.metric.labels
        yield labels.classes, labels.by_file
        yield from _contents(labels.values)


def _contents(tree: Any) -> Iterator[Any]:
    """Raises for a value whose text may not be all that it holds."""
    yield str(compat.with_leaves(tree, [0] * len(leaves := compat.leaves(tree))))
    for leaf in leaves:
        if isinstance(leaf, np.ndarray) and leaf.dtype != object:
            yield leaf.tolist()
        elif isinstance(leaf, _PLAIN):
            yield leaf
        else:
            raise TypeError(f"a {type(leaf).__name__} has no digest")
