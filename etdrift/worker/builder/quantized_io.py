"""Moves the first quantize and the last dequantize out of a program, as firmware has it."""

from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument

from etdrift.errors import UserError
from etdrift.results import IoRow
from etdrift.worker import compat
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
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import flat_inputs, with_inputs


def quantize_io(method: ExportedMethod) -> tuple[ExportedMethod, list[IoRow]]:
    program = compat.copy_program(method.program)
    input_qparams = _take_quantized_inputs(program)
    output_qparams = _return_quantized_outputs(program, method.output_names)
    program.graph_module.recompile()
    if not input_qparams and not output_qparams:
        raise UserError("`io: int8` needs a model with statically quantized inputs or outputs")

    def dequantized(sample: Sample) -> Sample:
        values = flat_inputs(sample)
        for index, qparams in input_qparams.items():
            values[index] = values[index] if _is_float(values[index]) else qparams.dequantize(values[index])
        return with_inputs(sample, values)

    source = method.source
    source = replace(source, samples=tuple(map(dequantized, source.int8_samples)) or source.samples)
    method = replace(method, source=source, program=program, input_qparams=input_qparams)
    example = with_inputs(source.samples[0], method.inputs(source.samples[0]))
    compat.set_example_inputs(program, example.args, example.kwargs)
    names = [node.name for node in user_inputs(program)]
    rows = [_row(method.name, "input", names[index], qparams) for index, qparams in input_qparams.items()]
    return method, rows + [
        _row(method.name, "output", name, qparams) for name, qparams in output_qparams.items()
    ]


def _take_quantized_inputs(program: ExportedProgram) -> dict[int, QuantParams]:
    taken = {}
    for index, node in enumerate(user_inputs(program)):
        if not _is_float(tensor_of(node)) or not node.users:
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


def _return_quantized_outputs(program: ExportedProgram, names: tuple[str, ...]) -> dict[str, QuantParams]:
    taken = {}
    results, specs = all_outputs(program), program.graph_signature.output_specs
    first = len(results) - len(names)
    for position, (name, node) in enumerate(zip(names, user_outputs(program), strict=True), first):
        if not isinstance(node, torch.fx.Node) or not _is_float(tensor_of(node)):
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


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _row(method: str, direction: str, name: str, qparams: QuantParams) -> IoRow:
    return IoRow(method, direction, name, qparams.dtype_name, qparams.scale, qparams.zero_point)
