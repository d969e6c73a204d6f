"""Runs each partition's TOSA on Arm's reference model, and the operators between them in torch."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import tosa_reference_model
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from etdrift.compare.metrics import Array
from etdrift.errors import ProgramError
from etdrift.runners.graph import GraphRunner
from etdrift.worker.graphs import delegate_calls, user_inputs, user_outputs
from etdrift.worker.reference.interpreter import Override, Values


class TosaReferenceRunner(GraphRunner):
    def overrides(self, graph: ExportedProgram) -> Mapping[Node, Override]:
        overrides: dict[Node, Override] = {}
        for node, lowered in delegate_calls(graph.graph_module):
            if node.graph is not graph.graph:
                raise ProgramError("the TOSA reference runner cannot execute a delegate inside control flow")
            blob = bytes(lowered.processed_bytes)
            tosa = blob if lowered.backend_id == "TOSABackend" else self.build.tosa.get(blob)
            if tosa is None:
                raise ProgramError(
                    f"the TOSA reference runner cannot execute a {lowered.backend_id} delegate"
                )
            overrides[node] = partial(_run_partition, node, tosa, lowered.original_module)
        return overrides


def run_tosa(tosa: bytes, inputs: Sequence[Array], dynamic: bool = False) -> list[Array]:
    try:
        # Any other spelling of the verbosity aborts the process.
        arrays, status = tosa_reference_model.run(
            tosa, list(inputs), verbosity="NONE", initialize_variable_tensor_from_numpy=True
        )
    except ValueError as error:
        reason = "the partition has dynamic shapes, which it cannot run" if dynamic else "the log says why"
        raise ProgramError(
            f"the TOSA reference model refused the graph ({error}): {reason}", "invalid"
        ) from None
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ProgramError(f"the TOSA reference model refused the graph: {status.name}", status.name)
    return list(arrays)


def _run_partition(call: Node, tosa: bytes, partition: ExportedProgram, values: Values) -> list[torch.Tensor]:
    arguments: Any = map_arg(call.args[1:], values.__getitem__)
    inputs = [_to_memory(value, node) for value, node in zip(arguments, user_inputs(partition), strict=True)]
    shapes = (node.meta["val"].shape for node in user_inputs(partition))
    arrays = run_tosa(tosa, inputs, any(isinstance(size, torch.SymInt) for shape in shapes for size in shape))
    # By position, as a device's runtime does, so that a blob's wrong order shows here too.
    declared = user_outputs(partition)
    if len(arrays) != len(declared):
        raise ProgramError(f"the TOSA graph has {len(arrays)} outputs, and its partition {len(declared)}")
    return [_from_memory(array, node) for array, node in zip(arrays, declared, strict=True)]


def _to_memory(value: torch.Tensor, node: Node) -> Array:
    """TOSA has no strides: a tensor's shape there is its shape in memory."""
    dense = value.detach().permute(node.meta["val"].dim_order()).contiguous()
    return (dense.view(torch.uint16) if dense.dtype == torch.bfloat16 else dense).numpy()


def _from_memory(array: Array, node: Node) -> torch.Tensor:
    declared = node.meta["val"]
    order = declared.dim_order()
    shape: list[Any] = [declared.shape[dimension] for dimension in order]
    if declared.dtype == torch.bfloat16 and array.itemsize == 2:
        tensor = torch.from_numpy(array.view(np.uint16).copy()).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array.copy())
    if tensor.numel() != declared.numel():
        return tensor  # another output's: the comparison will say whose
    return tensor.reshape(shape).permute([order.index(dimension) for dimension in range(len(order))])
