"""The quantize step: a backend's own quantizer, the user's recipe, or nothing; and then `io: int8`."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.backends.steps import quantize_in_groups
from etdrift.case import Quantization
from etdrift.errors import UserError
from etdrift.results import IoRow
from etdrift.worker import compat
from etdrift.worker.builder.exporting import export_like
from etdrift.worker.graphs import (
    QuantParams,
    all_outputs,
    dequantize_params,
    first_input,
    functional,
    is_quantized,
    quantize_params,
    tensor_of,
    user_inputs,
    user_outputs,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import copied, flat_inputs, run_eager, with_inputs


def with_quantizer(method: ExportedMethod, quantizer: Any, calibration: list[Sample]) -> ExportedMethod:
    converted = convert_pt2e(calibrated(method, quantizer, calibration))
    return with_program(method, export_like(converted, _example(method), method.exported))


def calibrated(method: ExportedMethod, quantizer: Any, calibration: list[Sample]) -> Any:
    module = _own_module(method)
    # Observers keep their figures in buffers too, which must last from one sample to the next.
    state = {name for name, _ in module.named_buffers()} if method.stateful else set()
    prepared = prepare_pt2e(module, quantizer)
    run_eager(prepared, calibration, method.source.sequence, state)
    return prepared


def with_recipe(
    method: ExportedMethod, recipe: Callable[..., Any], name: str, calibration: list[Sample]
) -> ExportedMethod:
    """Offers the exported graph, as PT2E needs, and then the eager module, as torchao's `quantize_` does."""
    for offer in (_graph_for_recipe, _eager_for_recipe):
        result = recipe(*offer(method, list(map(copied, calibration))))
        if not isinstance(result, torch.nn.Module | ExportedProgram):
            raise UserError(f"{name} returned {type(result).__name__}: a recipe returns the quantized module")
        if isinstance(result, torch.nn.Module):
            strict = method.source.strict and not isinstance(result, torch.fx.GraphModule)
            result = export_like(result, _example(method), method.exported, strict)
        if is_quantized(result.graph):
            return with_program(method, result)
    raise UserError(f"{name} quantized nothing. To test the float model, write `quantize: none`")


def with_grouped_weights(
    method: ExportedMethod, options: Quantization, in_float: Sequence[str]
) -> ExportedMethod:
    module = copy.deepcopy(method.source.module)
    quantize_in_groups(module, asdict(options), in_float)
    return with_program(method, export_like(module, _example(method), method.exported, method.source.strict))


def _own_module(method: ExportedMethod) -> Any:
    """The graph with its own copy of the weights, since a quantizer or a recipe may change them in place."""
    program = compat.independent_copies({method.name: method.exported})[method.name]
    return program.module(check_guards=False)  # with its guards, Arm's quantizer fails on some models


def _graph_for_recipe(method: ExportedMethod, calibration: list[Sample]) -> tuple[Any, list[Any]]:
    """A sample with both kinds of argument becomes one tuple, which a prepared graph takes in this order."""
    batches = [
        (*each.args, *each.kwargs.values()) if each.args else dict(each.kwargs) or () for each in calibration
    ]
    module, example = _own_module(method), calibration[0]
    if example.args and example.kwargs:
        restore = partial(_with_keywords, len(example.args), tuple(example.kwargs))
        module.register_forward_pre_hook(restore, prepend=True, with_kwargs=True)
    return module, batches


def _with_keywords(
    positional: int, keywords: Sequence[str], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return args[:positional], dict(zip(keywords, args[positional:], strict=False)) | kwargs


def _eager_for_recipe(method: ExportedMethod, calibration: list[Sample]) -> tuple[Any, list[Any]]:
    module = copy.deepcopy(method.source.module)

    def batch(sample: Sample) -> Any:
        if not (sample.args and sample.kwargs):
            return dict(sample.kwargs) or sample.args
        bound = inspect.signature(module.forward).bind(*sample.args, **sample.kwargs)
        bound.apply_defaults()
        if not bound.kwargs:
            return bound.args
        return dict(zip(bound.arguments, sample.args, strict=False)) | dict(sample.kwargs)

    return module, list(map(batch, calibration))


def _example(method: ExportedMethod) -> Sample:
    given = method.exported.example_inputs
    return Sample(*given) if given else method.source.fitted(method.source.samples[0])


def with_program(method: ExportedMethod, program: ExportedProgram) -> ExportedMethod:
    """Unwraps torchao's tensor subclasses, which ExecuTorch cannot lower."""
    if any(hasattr(weight, "__tensor_flatten__") for weight in program.state_dict.values()):
        program = functional(program)
    return replace(method, program=program)


def quantize_io(method: ExportedMethod) -> tuple[ExportedMethod, list[IoRow]]:
    """Moves the first quantize and the last dequantize out of a program, as firmware has it."""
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
    ports = [("input", names[index], qparams) for index, qparams in input_qparams.items()]
    ports += [("output", name, qparams) for name, qparams in output_qparams.items()]
    return method, [
        IoRow(method.name, direction, name, qparams.dtype_name, qparams.scale, qparams.zero_point)
        for direction, name, qparams in ports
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
