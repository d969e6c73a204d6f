"""Takes the first quantize and the last dequantize out of a graph. Exported builds print this code."""

from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument

from etdrift.errors import UserError
from etdrift.worker.graphs import (
    QuantParams,
    all_outputs,
    dequantize_params,
    first_input,
    quantize_params,
    tensor_of,
    user_inputs,
    user_outputs,
)


def take_quantized_inputs(program: ExportedProgram) -> dict[int, QuantParams]:
    taken = {}
    for index, node in enumerate(user_inputs(program)):
        if not is_float(tensor_of(node)) or not node.users:
            continue
        readers = [user for user in node.users if tensor_of(user) is not None]
        found = {quantize_params(user) for user in readers}
        qparams = found.pop()
        if qparams is None or found:
            raise UserError(
                f"`io: int8` cannot quantize the input {node.name}: "
                "some operator reads it in float, or with a scale of its own"
            )
        taken[index] = qparams
        node.meta["val"] = readers[0].meta["val"]
        node.meta.pop("tensor_meta", None)
        for reader in readers:
            reader.replace_all_uses_with(node)
            program.graph.erase_node(reader)
    return taken


def return_quantized_outputs(program: ExportedProgram, names: tuple[str, ...]) -> dict[str, QuantParams]:
    taken = {}
    results, specs = all_outputs(program), program.graph_signature.output_specs
    first = len(results) - len(names)
    for position, (name, node) in enumerate(zip(names, user_outputs(program), strict=True), first):
        if not isinstance(node, torch.fx.Node) or not is_float(tensor_of(node)):
            continue
        qparams = dequantize_params(node)
        if qparams is None:
            raise UserError(
                f"`io: int8` cannot quantize the output {name}: the operator that makes it is float"
            )
        taken[name] = qparams
        results[position] = first_input(node)
        specs[position] = replace(specs[position], arg=TensorArgument(results[position].name))
    program.graph.output_node().args = (tuple(results),)
    for node in list(program.graph.nodes):
        if dequantize_params(node) and not node.users:
            program.graph.erase_node(node)
    return taken


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()
