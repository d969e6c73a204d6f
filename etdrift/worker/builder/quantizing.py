"""The quantize step: a backend's own quantizer, the user's recipe, or nothing; and then `io: int8`."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.backends.steps import quantize_in_groups, share_scales
from etdrift.case import Quantization, Target
from etdrift.errors import UserError
from etdrift.results import IoRow
from etdrift.worker import compat
from etdrift.worker.builder.bias_correction import correct_biases
from etdrift.worker.builder.exporting import export_like
from etdrift.worker.builder.int8_io import is_float, return_quantized_outputs, take_quantized_inputs
from etdrift.worker.equalizing.rescaling import equalize
from etdrift.worker.graphs import (
    functional,
    is_quantized,
    user_inputs,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import copied, flat_inputs, run_eager, with_inputs


def with_quantizer(
    method: ExportedMethod, quantizer: Any, calibration: list[Sample], target: Target
) -> ExportedMethod:
    converted = convert_pt2e(calibrated(method, quantizer, calibration, target))
    return with_program(method, export_like(converted, _example(method), method.exported))


def calibrated(method: ExportedMethod, quantizer: Any, calibration: list[Sample], target: Target) -> Any:
    module = _own_module(method)
    calibrate = _calibration_of(module, method, calibration)
    prepared = prepare_pt2e(module, quantizer)
    share_scales(prepared, [(each.input, each.output) for each in method.source.links if target.io == "int8"])
    calibrate(prepared)
    if target.quantization and target.quantization.correct_bias:
        correct_biases(prepared, list(map(flat_inputs, calibration)))
    return prepared


def equalized(method: ExportedMethod, per_channel: bool, raised_to: str | None) -> ExportedMethod:
    """Its exported graph is replaced too, since layers are compared with that one's values."""
    module, source = _own_module(method), method.source
    calibrate = _calibration_of(module, method, list(map(source.fitted, source.calibration)))
    multiplied = tuple(equalize(module, calibrate, per_channel, raised_to))
    program = export_like(module, _example(method), method.exported)
    return replace(
        method, exported=program, program=program, unequalized=method.exported, multiplied=multiplied
    )


def _calibration_of(module: Any, method: ExportedMethod, samples: list[Sample]) -> Callable[[Any], Any]:
    """Call it before observers are added. Their buffers must last from one sample to the next."""
    state = {name for name, _ in module.named_buffers()} if method.stateful else set()
    return partial(run_eager, samples=samples, sequence=method.source.sequence, names=state)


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
    input_qparams = take_quantized_inputs(program)
    output_qparams = return_quantized_outputs(program, method.output_names)
    program.graph_module.recompile()
    if not input_qparams and not output_qparams:
        raise UserError("`io: int8` needs a model with statically quantized inputs or outputs")

    def dequantized(sample: Sample) -> Sample:
        values = flat_inputs(sample)
        for index, qparams in input_qparams.items():
            values[index] = values[index] if is_float(values[index]) else qparams.dequantize(values[index])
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
