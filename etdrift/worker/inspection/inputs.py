"""Finds the inputs that an ETDump was recorded on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.compare.pairing import Form
from etdrift.errors import UserError
from etdrift.worker import compat
from etdrift.worker.graphs import tensor_of, user_inputs
from etdrift.worker.inspection.nodes import form_of
from etdrift.worker.models import files

_HOW_TO_GIVE = (
    "pass them with --inputs FILE (.pt, .npz or .npy), or call update_representative_inputs on the ETRecord "
    "before saving it"
)


def choose_inputs(
    program: ExportedProgram,
    file: Path | None,
    representative: list[Any] | None,
    dumped: Mapping[int, torch.Tensor],
) -> list[Any]:
    """Inputs that the ETDump holds come first, since any others would make every layer look wrong."""
    nodes = user_inputs(program)
    complete = [dumped[position] for position in range(len(nodes))] if len(dumped) == len(nodes) else None
    if complete is not None and file is None:
        return complete
    given = _read(file, nodes) if file else representative
    if given is None:
        raise UserError(f"neither the ETRecord nor the ETDump holds the model's inputs; {_HOW_TO_GIVE}")
    origin = str(file) if file else "the ETRecord"
    _check_forms(given, nodes, origin)
    for position, tensor in dumped.items():
        other = given[position]
        if tensor.shape != other.shape or not torch.allclose(tensor, other, rtol=0, atol=0, equal_nan=True):
            raise UserError(
                f"the ETDump was recorded with another {nodes[position].name} than {origin} has; "
                "pass the inputs of that run with --inputs FILE"
            )
    return given


def _read(file: Path, nodes: Sequence[Node]) -> list[Any]:
    data, names = files.read(file, files.arrays), [node.name for node in nodes]
    if isinstance(data, dict) and set(data) == set(names):
        data = [data[name] for name in names]
    # Other names go by position, unless one of them shows that order to be wrong.
    elif isinstance(data, dict) and any(
        key in names and key != name for key, name in zip(data, names, strict=False)
    ):
        raise UserError(
            f"{file} has the inputs {', '.join(map(str, data))}, and the model takes {', '.join(names)}; "
            "give them these names"
        )
    return compat.leaves(data)


def _check_forms(given: Sequence[Any], nodes: Sequence[Node], origin: str) -> None:
    if len(given) != len(nodes):
        names = ", ".join(node.name for node in nodes)
        raise UserError(f"{origin} has {len(given)} inputs, and the model takes {len(nodes)}: {names}")
    for value, node in zip(given, nodes, strict=True):
        if tensor_of(node) is None:
            continue
        wanted = form_of(node)
        if not isinstance(value, torch.Tensor):
            raise UserError(f"input {node.name} of {origin} is no tensor")
        form = Form(tuple(value.shape), str(value.dtype).removeprefix("torch."))
        if form.dtype != wanted.dtype or not form.has_shape_of(wanted):
            raise UserError(
                f"input {node.name} of {origin} is {form.dtype} {form.shape}, "
                f"and the model takes {wanted.dtype} {wanted.shape}"
            )
