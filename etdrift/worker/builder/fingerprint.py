"""A digest of all that a loaded and exported model brings to its cases, for `run --changed`.

It looks at what loading made, so it needs no list of the files and variables that a factory reads.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from etdrift.case import Case
from etdrift.support.digests import digest, file_digest
from etdrift.worker import compat
from etdrift.worker.graphs import tensor_of
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Model
from etdrift.worker.models.reached_code import code_run_on_import, is_installed
from etdrift.worker.models.user_code import code_behind, resolve
from etdrift.worker.tensors import values_digest

_PLAIN = (torch.Tensor, torch.dtype, np.generic, str, bytes, int, float, type(None))
# What code may use and still depend on its arguments alone.
_CLOSED_PACKAGES = frozenset(
    {"torch", "torchao", "executorch", "numpy", "math", "functools", "itertools", "operator", "collections"}
    | {"typing", "dataclasses", "copy", "abc", "enum", "re", "contextlib"}
)
_IMPORTED = re.compile(r"\w+ is ((\w+)\S*)")
_LOOKS_OUTSIDE = re.compile(
    r"open|input|eval|exec|__import__|globals|environ|getenv|hub|memmap|(\w+_)?(load|read)\w*|\w*from_?(file|txt)"
)
# Whatever is called `eval` or `input` is no built-in when it is an attribute.
_NAMES = re.compile(r"(?:\bid=|\battr=(?!'eval'|'input'))'(\w+)'")


def fingerprint(case: Case, model: Model, methods: Sequence[ExportedMethod]) -> str | None:
    """None when it is in doubt, as when code that has yet to run could read a file."""
    try:
        return _fingerprint(case, model, methods)
    except Exception as error:  # it is no check, so it fails no case
        print(f"`--changed` will always run this case: {error}")
        return None


def _fingerprint(case: Case, model: Model, methods: Sequence[ExportedMethod]) -> str:
    target = case.target
    refs = (*target.passes, target.quantize, target.lower, case.model.metric)
    later = code_behind(*(resolve(ref, case.folder) for ref in refs if ref))
    if any(map(looks_outside, later)):
        raise ValueError("its passes, recipe, lowering or metric may read more than their arguments")
    own = [each for each in list(sys.modules.values()) if "-packages/" not in _file_of(each)]
    compiled = [file for each in own if (file := _file_of(each)).endswith(".so")]
    libraries = [Path(each) for each in (*compiled, *torch.ops.loaded_libraries)]
    return digest(
        *sorted(later | code_behind(model.module, model.reference) | code_run_on_import(own)),
        *sorted(file_digest(each) for each in libraries if not is_installed(each)),
        *(part for method in methods for part in _program(method.exported)),
        repr([(method.name, method.output_names) for method in methods]),
        repr([method.files for method in model.methods]),
        repr((model.sequence, [name for name, _ in model.calls], model.scores_output, model.wrapper_prefix)),
        repr(model.generation and model.generation.prompts),
        values_digest(_labels(model)),
        values_digest(_settings(model.reference) if model.reference else ()),
    )


def looks_outside(statement: str) -> bool:
    """For a statement of `reached_code`. It errs towards yes."""
    if imported := _IMPORTED.fullmatch(statement):
        names = imported[1].split(".")[1:]
        return imported[2] not in _CLOSED_PACKAGES or any(map(_LOOKS_OUTSIDE.fullmatch, names))
    return any(map(_LOOKS_OUTSIDE.fullmatch, _NAMES.findall(statement)))


def _file_of(module: object) -> str:
    """Asks no lazy module for an attribute, which would import more."""
    return str(getattr(module, "__dict__", {}).get("__file__") or "-packages/")


def _program(program: ExportedProgram) -> Iterator[str]:
    yield str(program.graph_signature)
    yield repr(program.range_constraints)
    yield values_digest(program.constants.values())
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            tensor, paths = tensor_of(node), list(node.meta.get("nn_module_stack", {}).values())
            yield f"{node.format_node()} {None if tensor is None else (tensor.dtype, tensor.shape)} {paths}"


def _labels(model: Model) -> Iterator[Any]:
    if model.metric:
        labels = model.metric.labels
        yield labels.classes, labels.by_file
        yield from _contents(labels.values)


def _settings(module: torch.nn.Module) -> Iterator[Any]:
    """Of a module that is never exported."""
    yield from (*module.parameters(), *module.buffers())
    for part in module.modules():
        yield from _contents({name: value for name, value in vars(part).items() if name[0] != "_"})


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
