"""Runs a model in plain PyTorch, and leaves it as it was."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from etdrift.worker import compat
from etdrift.worker.models.model import Sample
from etdrift.worker.models.outputs import flatten_outputs
from etdrift.worker.tensors import cloned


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
    module: torch.nn.Module, samples: Sequence[Sample], sequence: bool, names: set[str] | None = None
) -> list[list[tuple[str, Any]]]:
    """Each sample's named outputs. `names` narrows the buffers that are put back afterwards."""
    results = []
    for calls in [samples] if sequence else [[sample] for sample in samples]:
        with preserved_buffers(module, names):
            for sample in map(copied, calls):
                torch.manual_seed(0)
                outputs = flatten_outputs(module(*sample.args, **sample.kwargs))
                results.append([(name, cloned(value)) for name, value in outputs])
    return results
