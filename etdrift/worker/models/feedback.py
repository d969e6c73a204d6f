"""Streaming models, whose outputs come back as the next call's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from etdrift.errors import UserError
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.models.model import Sample
from etdrift.worker.models.samples import describe
from etdrift.worker.reference.eager import flat_inputs, with_inputs
from etdrift.worker.tensors import in_dim_order


@dataclass(frozen=True)
class Link:
    """One output that is fed back, with the positions of both ends among the flat inputs and outputs."""

    input_name: str
    output_name: str
    input: int
    output: int


def find_links(
    feedback: Mapping[str, str], inputs: Sequence[tuple[str, Any]], outputs: Sequence[tuple[str, Any]]
) -> tuple[Link, ...]:
    """`inputs` and `outputs` are those of one call, each with its name."""

    def position(name: str, among: Sequence[tuple[str, Any]], noun: str) -> int:
        names = [each for each, _ in among]
        if name not in names:
            raise UserError(
                f"`feedback` names the {noun} `{name}`, and the model's {noun}s are "
                f"{', '.join(names)}.{suggestion_sentence(name, names)}"
            )
        return names.index(name)

    links = tuple(
        Link(target, source, position(target, inputs, "input"), position(source, outputs, "output"))
        for target, source in feedback.items()
    )
    for link in links:
        if not _fits(given := outputs[link.output][1], wanted := inputs[link.input][1]) or (
            given.dtype != wanted.dtype
        ):
            raise UserError(
                f"`feedback` copies the output `{link.output_name}`, which is {describe(given)}, into the "
                f"input `{link.input_name}`, which is {describe(wanted)}. They need one shape and dtype."
            )
    return links


def fed_back(sample: Sample, outputs: Sequence[Any], links: Sequence[Link]) -> Sample:
    """The sample with the last call's outputs in it. An output of another shape is left out."""
    values = flat_inputs(sample)
    for link in links:
        if _fits(given := outputs[link.output], wanted := values[link.input]):
            values[link.input] = in_dim_order(given.to(wanted.dtype), wanted.dim_order())
    return with_inputs(sample, values)


def _fits(given: Any, wanted: Any) -> bool:
    return torch.is_tensor(given) and torch.is_tensor(wanted) and given.shape == wanted.shape
