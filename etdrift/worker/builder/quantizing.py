"""The quantize step: a backend's own quantizer, the user's recipe, or nothing."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.backends.steps import quantize_in_groups
from etdrift.case import Quantization
from etdrift.errors import UserError
from etdrift.worker import compat
from etdrift.worker.builder.exporting import export_like
from etdrift.worker.graphs import functional, is_quantized
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import copied, run_eager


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
    """With a copy of the weights, since a quantizer or a recipe may change them in place."""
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
        return (
            dict(zip(bound.arguments, sample.args, strict=False)) | dict(sample.kwargs)
            if bound.kwargs
            else bound.args
        )

    return module, list(map(batch, calibration))


def _example(method: ExportedMethod) -> Sample:
    given = method.exported.example_inputs
    return Sample(*given) if given else method.source.fitted(method.source.samples[0])


def with_program(method: ExportedMethod, program: ExportedProgram) -> ExportedMethod:
    """Unwraps torchao's tensor subclasses, which ExecuTorch cannot lower."""
    if any(hasattr(weight, "__tensor_flatten__") for weight in program.state_dict.values()):
        program = functional(program)
    return replace(method, program=program)
