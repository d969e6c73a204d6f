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
    Grid,
    all_outputs,
    dequantize_grid,
    first_input,
    quantize_grid,
    tensor_of,
    user_inputs,
    user_outputs,
)
from etdrift.worker.models.exported_method import Subject
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import flat_inputs, with_inputs


def quantize_io(subject: Subject) -> tuple[Subject, list[IoRow]]:
    program = compat.copy_program(subject.program)
    input_grids = _take_quantized_inputs(program)
    output_grids = _return_quantized_outputs(program, subject.output_names)
    program.graph_module.recompile()
    if not input_grids and not output_grids:
        raise UserError("`io: int8` needs a model with statically quantized inputs or outputs")

    def dequantized(sample: Sample) -> Sample:
        values = flat_inputs(sample)
        for index, grid in input_grids.items():
            values[index] = values[index] if _is_float(values[index]) else grid.dequantize(values[index])
        return with_inputs(sample, values)

    source = subject.source
    source = replace(source, samples=tuple(map(dequantized, source.int8_samples)) or source.samples)
    subject = replace(subject, source=source, program=program, input_grids=input_grids)
    example = with_inputs(source.samples[0], subject.inputs(source.samples[0]))
    compat.set_example_inputs(program, example.args, example.kwargs)
    names = [node.name for node in user_inputs(program)]
    rows = [_row(subject.name, "input", names[index], grid) for index, grid in input_grids.items()]
    return subject, rows + [_row(subject.name, "output", name, grid) for name, grid in output_grids.items()]


def _take_quantized_inputs(program: ExportedProgram) -> dict[int, Grid]:
    grids = {}
    for index, node in enumerate(user_inputs(program)):
        if not _is_float(tensor_of(node)) or not node.users:
            continue
        readers = [user for user in node.users if tensor_of(user) is not None]
        found = {quantize_grid(user) for user in readers}
        grid = found.pop()
        if grid is None or found:
            raise UserError(
                f"`io: int8` cannot quantize the input {node.name}: "
                "some operator reads it in float, or with a scale of its own"
            )
        grids[index] = grid
        node.meta["val"] = readers[0].meta["val"]
        node.meta.pop("tensor_meta", None)
        for reader in readers:
            reader.replace_all_uses_with(node)
            program.graph.erase_node(reader)
    return grids


def _return_quantized_outputs(program: ExportedProgram, names: tuple[str, ...]) -> dict[str, Grid]:
    grids = {}
    results, specs = all_outputs(program), program.graph_signature.output_specs
    first = len(results) - len(names)
    for position, (name, node) in enumerate(zip(names, user_outputs(program), strict=True), first):
        if not isinstance(node, torch.fx.Node) or not _is_float(tensor_of(node)):
            continue
        grid = dequantize_grid(node)
        if grid is None:
            raise UserError(
                f"`io: int8` cannot quantize the output {name}: the operator that makes it is float"
            )
        grids[name] = grid
        results[position] = first_input(node)
        specs[position] = replace(specs[position], arg=TensorArgument(results[position].name))
    program.graph.output_node().args = (tuple(results),)
    for node in list(program.graph.nodes):
        if dequantize_grid(node) and not node.users:
            program.graph.erase_node(node)
    return grids


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _row(method: str, direction: str, name: str, grid: Grid) -> IoRow:
    return IoRow(method, direction, name, grid.dtype_name, grid.scale, grid.zero_point)
