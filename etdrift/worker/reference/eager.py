"""Runs a model in plain PyTorch, and leaves it as it was."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from etdrift.worker import compat
from etdrift.worker.models.model import Sample
from etdrift.worker.tensors import cloned


def flatten_outputs(result: Any) -> list[tuple[str, Any]]:
    """The leaves in the order of `torch.export`, each named by its path."""
    register_dataclasses(result)
    leaves, _ = pytree.tree_flatten_with_path(result)
    return [(path_name(path) or "output", leaf) for path, leaf in leaves]


def register_dataclasses(value: Any) -> None:
    for leaf in pytree.tree_leaves(value):
        kind = type(leaf)
        if dataclasses.is_dataclass(kind):
            if kind not in pytree.SUPPORTED_NODES:
                name = f"{kind.__module__}.{kind.__qualname__}"
                # A class that is defined inside a factory is a new class, under an old name, on each call.
                while name in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
                    name += "_"
                torch.export.register_dataclass(kind, serialized_type_name=name)
            register_dataclasses(leaf)


def path_name(path: pytree.KeyPath) -> str:
    return ".".join(_key_name(key) for key in path)


def _key_name(key: object) -> str:
    if isinstance(key, pytree.SequenceKey):
        return str(key.idx)
    if isinstance(key, pytree.MappingKey):
        return str(key.key)
    return key.name if isinstance(key, pytree.GetAttrKey) else str(key)


def flat_inputs(sample: Sample) -> list[Any]:
    """In the order that an exported graph and a program take them."""
    return compat.leaves((sample.args, dict(sample.kwargs)))


def with_inputs(sample: Sample, values: Sequence[Any]) -> Sample:
    args, kwargs = compat.with_leaves((sample.args, dict(sample.kwargs)), list(values))
    return Sample(args, kwargs)


def copied(sample: Sample) -> Sample:
    """For a model that writes to its inputs."""
    return with_inputs(sample, [cloned(value) for value in flat_inputs(sample)])


def as_forward(module: torch.nn.Module, method: str) -> torch.nn.Module:
    """The module with that method as its `forward`. Weights and module paths stay the same."""
    if method == "forward":
        return module
    view = copy.copy(module)
    view.forward = getattr(module, method)
    return view


@contextlib.contextmanager
def preserved_buffers(module: torch.nn.Module, names: set[str] | None = None) -> Iterator[None]:
    saved = {
        name: (held, held.clone()) for name, held in module.named_buffers() if names is None or name in names
    }
    try:
        yield
    finally:
        with torch.no_grad():
            for name, (held, value) in saved.items():
                owner, _, attribute = name.rpartition(".")
                setattr(module.get_submodule(owner), attribute, held.copy_(value))


@torch.no_grad()
def run_eager(
    module: torch.nn.Module,
    samples: Sequence[Sample],
    sequence: bool,
    names: set[str] | None = None,
    feed: Callable[[Sample, Sequence[Any]], Sample] | None = None,
) -> list[list[tuple[str, Any]]]:
    """Each sample's named outputs.

    `names` narrows the buffers that are put back afterwards. `feed` puts the last outputs into a sample.
    """
    results: list[list[tuple[str, Any]]] = []
    for calls in [samples] if sequence else [[sample] for sample in samples]:
        with preserved_buffers(module, names):
            for sample in map(copied, calls):
                if feed and results:
                    sample = feed(sample, [value for _, value in results[-1]])
                torch.manual_seed(0)
                outputs = flatten_outputs(module(*sample.args, **sample.kwargs))
                results.append([(name, cloned(value)) for name, value in outputs])
    return results
