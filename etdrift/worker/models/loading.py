"""Loads a model from its source, and gives it the data that the suite names."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from etdrift.case import CodeRef, ModelSpec, SourceKind
from etdrift.digests import digest
from etdrift.errors import UserError
from etdrift.worker.models.definition import Definition
from etdrift.worker.models.factories import call_factory, from_model_file, from_result
from etdrift.worker.models.metrics import read_labels, top1_accuracy, user_metric
from etdrift.worker.models.model import Method, Metric, Model, Sample
from etdrift.worker.models.names import suggestion
from etdrift.worker.models.programs import load_program
from etdrift.worker.models.samples import Interface, check_call
from etdrift.worker.user_code import code_digest, resolve
from etdrift.zoo.catalog import FACTORIES

_SEED = 0


def load_model(spec: ModelSpec, folder: Path) -> Model:
    _seed()
    definition = _define(spec, folder)
    model = definition.model
    first, *others = model.methods
    first = _with_suite_data(first, definition, spec, folder)
    methods = tuple(_completed(method, model.module, spec.name) for method in (first, *others))
    metric = _metric(spec, definition, len(first.samples), folder)
    scores_output = 0 if model.scores_output is None and metric and not spec.metric else model.scores_output
    return replace(model, methods=methods, metric=metric, scores_output=scores_output)


def _seed() -> None:
    random.seed(_SEED)
    np.random.seed(_SEED)
    torch.manual_seed(_SEED)


def _define(spec: ModelSpec, folder: Path) -> Definition:
    location = spec.source.location
    match spec.source.kind:
        case SourceKind.CODE:
            return _from_code(spec, folder)
        case SourceKind.PT2:
            if spec.options:
                raise UserError(f"{location} is already exported, so it takes no `options`.")
            return load_program(Path(location))
        case SourceKind.ZOO:
            if location not in FACTORIES:
                raise UserError(f"The zoo has no model `{location}`.{suggestion(location, FACTORIES)}")
            origin = f"zoo:{location}"
            return from_result(call_factory(FACTORIES[location], spec.options, origin), origin)
        case _:
            raise NotImplementedError


def _from_code(spec: ModelSpec, folder: Path) -> Definition:
    ref = CodeRef(spec.source.location, spec.source.name)
    found = resolve(ref, folder)
    factory = found if ref.name else from_model_file(found, str(ref))
    _seed()  # whatever the import drew, and whether or not it had already happened
    definition = from_result(call_factory(factory, spec.options, str(ref)), str(ref))
    model = definition.model
    code = code_digest(factory, model.module, model.reference)
    options = json.dumps(dict(spec.options), sort_keys=True, default=str)
    return replace(definition, model=replace(model, code_digest=digest(code, options, model.code_digest)))


def _with_suite_data(method: Method, definition: Definition, spec: ModelSpec, folder: Path) -> Method:
    return method


def _completed(method: Method, module: torch.nn.Module, model_name: str) -> Method:
    owner = model_name if method.name == "forward" else f"{model_name}.{method.name}"
    if not method.samples:
        raise UserError(f"{owner} has no inputs. Return them from its factory, or name a file in `inputs`.")
    function = getattr(module, method.name)
    check_call(function, method.samples[0], f"The first sample of {owner}")
    interface = Interface(function, method.samples[0], method.dynamic_shapes)

    def checked(samples: tuple[Sample, ...], role: str) -> tuple[Sample, ...]:
        return tuple(interface.checked(sample, f"{role} {i} of {owner}") for i, sample in enumerate(samples))

    samples = checked(method.samples, "Sample")
    return replace(
        method, samples=samples, calibration=checked(method.calibration, "Calibration sample") or samples
    )


def _metric(spec: ModelSpec, definition: Definition, sample_count: int, folder: Path) -> Metric | None:
    # A factory's labels belong to its own inputs.
    labels = read_labels(spec.labels) if spec.labels else None if spec.inputs else definition.labels
    if spec.metric:
        return user_metric(resolve(spec.metric, folder), spec.metric.name, labels)
    if labels is None:
        return None
    return top1_accuracy(labels, sample_count, definition.model.scores_output or 0)
