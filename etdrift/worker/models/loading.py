"""Loads a model from its source, and gives it the data that the suite names."""

import json
import random
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from etdrift.case import CodeRef, ModelSpec
from etdrift.errors import UserError
from etdrift.registry.sources import SOURCES
from etdrift.support.digests import digest
from etdrift.support.variables import resolved_options
from etdrift.worker.models.data import DataReader
from etdrift.worker.models.factories import call_factory, from_result
from etdrift.worker.models.labels import suite_labels
from etdrift.worker.models.metrics import top1_accuracy, user_metric
from etdrift.worker.models.model import Metric, Model, ModelMethod, Sample
from etdrift.worker.models.samples import Interface, check_call
from etdrift.worker.models.user_code import code_digest, resolve
from etdrift.worker.reference.eager import flat_inputs

_SEED = 0


def load_model(spec: ModelSpec, folder: Path, *, int8_io: bool = False) -> Model:
    """With `int8_io`, int8 samples may stand for float inputs: see `ModelMethod.int8_samples`."""
    _seed()
    model = _from_source(spec, folder)
    first, *others = model.methods
    first = _with_suite_data(first, model, spec, folder, int8_io)
    methods = tuple(_completed(method, model.module, spec.name, int8_io) for method in (first, *others))
    metric = _metric(spec, model, first, folder)
    scores_output = 0 if model.scores_output is None and metric and not spec.metric else model.scores_output
    model = replace(model, methods=methods, metric=metric, scores_output=scores_output, strict=spec.strict)
    return replace(
        model, calls=tuple(_checked_call(model, index, spec.name) for index in range(len(model.calls)))
    )


def _checked_call(model: Model, index: int, model_name: str) -> tuple[str, Sample]:
    (name, sample), origin = model.calls[index], f"Call {index} of {model_name}"
    method = next((each for each in model.methods if each.name == name), None)
    if method is None:
        raise UserError(f"{origin} is of `{name}`, which is not exported. Add it to `methods`.")
    interface = Interface(getattr(model.module, name), method.samples[0], method.dynamic_shapes)
    sample = interface.checked(sample, origin)
    interface.check_bounds(sample, origin)
    return name, sample


def _seed() -> None:
    random.seed(_SEED)
    np.random.seed(_SEED)
    torch.manual_seed(_SEED)


def find_factory(spec: ModelSpec, folder: Path) -> Any:
    """What takes the model's `options`, and returns the model in one of a factory's forms."""
    source = SOURCES[spec.source.kind]
    implementation = resolve_name(source.implementation)
    if source.is_users_code:
        return implementation(CodeRef(spec.source.location, spec.source.name), folder)
    return partial(implementation, spec if source.takes_model_spec else spec.source.location)


def _from_source(spec: ModelSpec, folder: Path) -> Model:
    source, location, options = SOURCES[spec.source.kind], spec.source.location, resolved_options(spec)
    origin = str(CodeRef(location, spec.source.name)) if source.is_users_code else f"{source.name}:{location}"
    factory = find_factory(spec, folder)
    _seed()  # whatever the import drew, and whether or not it had already happened
    model = from_result(call_factory(factory, options, origin), origin)
    if not (source.is_users_code or source.plugin):
        return model
    # A plug-in's code is no part of the series. Its version is a cause, so an upgrade is compared.
    code = code_digest(factory, model.module, model.reference) if source.is_users_code else origin
    # Without the values of variables, so that a new token starts no new series.
    written = json.dumps(dict(spec.options), sort_keys=True, default=str)
    return replace(model, code_digest=digest(code, written, model.code_digest))


def _with_suite_data(
    method: ModelMethod, model: Model, spec: ModelSpec, folder: Path, int8_io: bool
) -> ModelMethod:
    if spec.preprocess and not (spec.inputs or spec.calibration):
        raise UserError(f"{spec.name} has `preprocess` but no files for it. Name them in `inputs`.")
    function = getattr(model.module, method.name)
    preprocess = resolve(spec.preprocess, folder) if spec.preprocess else None

    def read(
        path: Path, examples: tuple[Sample, ...], int8_io: bool
    ) -> tuple[tuple[Sample, ...], tuple[str, ...]]:
        interface = Interface(function, examples[0], method.dynamic_shapes, int8_io) if examples else None
        return DataReader(
            function, interface, model.preprocessor, preprocess, (spec.labels, spec.classes)
        ).samples(path)

    samples, calibration, names = method.samples, method.calibration, method.files
    if spec.inputs:
        samples, names = read(spec.inputs, samples or calibration, int8_io)
        if SOURCES[spec.source.kind].hub_package and not _has_int8(samples[0]):
            calibration = ()  # the user's own data describe the ranges better than the built-in ones
    if spec.calibration:
        calibration, _ = read(spec.calibration, method.calibration or method.samples or samples, False)
    elif not calibration and method.samples and _has_int8(samples[0]):
        calibration = method.samples
    return replace(method, samples=samples, calibration=calibration, files=names)


def _has_int8(sample: Sample) -> bool:
    return any(isinstance(leaf, torch.Tensor) and leaf.dtype == torch.int8 for leaf in flat_inputs(sample))


def _completed(method: ModelMethod, module: torch.nn.Module, model_name: str, int8_io: bool) -> ModelMethod:
    owner = model_name if method.name == "forward" else f"{model_name}.{method.name}"
    if not method.samples:
        raise UserError(f"{owner} has no inputs. Return them from its factory, or name a file in `inputs`.")
    function = getattr(module, method.name)
    floats = method.calibration[:1]
    is_quantized = int8_io and _has_int8(method.samples[0]) and bool(floats) and not _has_int8(floats[0])
    example = floats[0] if is_quantized else method.samples[0]
    check_call(function, example, f"The first sample of {owner}")

    def checked(samples: tuple[Sample, ...], role: str, int8_io: bool) -> tuple[Sample, ...]:
        interface = Interface(function, example, method.dynamic_shapes, int8_io)
        return tuple(interface.checked(sample, f"{role} {i} of {owner}") for i, sample in enumerate(samples))

    samples = checked(method.samples, "Sample", is_quantized)
    # Calibration never reaches a runtime, so it may be larger.
    bounded = Interface(function, example, method.dynamic_shapes)
    for index, sample in enumerate(samples):
        bounded.check_bounds(sample, f"Sample {index} of {owner}")
    calibration = checked(method.calibration, "Calibration sample", False) or samples
    if is_quantized:
        return replace(method, samples=(example,), calibration=calibration, int8_samples=samples)
    return replace(method, samples=samples, calibration=calibration)


def _metric(spec: ModelSpec, model: Model, method: ModelMethod, folder: Path) -> Metric | None:
    labels = suite_labels(spec, model.labels, method.files)
    fitted = labels, len(method.samples), model.scores_output or 0
    if spec.metric:
        return user_metric(resolve(spec.metric, folder), spec.metric.name, *fitted)
    return None if labels.values is None else top1_accuracy(*fitted)
