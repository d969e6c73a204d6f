"""Loads a model from its source, and turns the files that the suite names into samples that fit it."""

import json
import os
import random
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etdrift.case import CodeRef, ModelSpec
from etdrift.errors import UserError
from etdrift.registry.sources import SOURCES
from etdrift.support.digests import digest
from etdrift.support.variables import resolved_options
from etdrift.worker.models import files
from etdrift.worker.models.factories import call_factory, from_result
from etdrift.worker.models.halves import half_of
from etdrift.worker.models.labels import Labels, suite_labels
from etdrift.worker.models.metrics import top1_accuracy, user_metric
from etdrift.worker.models.model import Metric, Model, ModelMethod, Preprocessor, Sample
from etdrift.worker.models.samples import Input, Interface, as_sample, check_call, describe
from etdrift.worker.models.user_code import code_digest, resolve
from etdrift.worker.reference.eager import flat_inputs, with_inputs
from etdrift.worker.tensors import in_dim_order

_SEED = 0


def load_model(spec: ModelSpec, folder: Path, *, int8_io: bool = False) -> Model:
    """With `int8_io`, int8 samples may stand for float inputs: see `ModelMethod.int8_samples`."""
    _seed()
    model = _from_source(spec, folder)
    if feedback := dict(spec.feedback or model.feedback):
        code = digest(model.code_digest, json.dumps(feedback, sort_keys=True))
        model = replace(model, feedback=feedback, sequence=True, code_digest=code)
    first, *others = model.methods
    first = _with_suite_data(first, model, spec, folder, int8_io)
    methods = tuple(_completed(method, model.module, spec.name, int8_io) for method in (first, *others))
    labels = suite_labels(spec, model.labels, first.files)
    # The steps of a sequence belong together, and a metric with no labels may go by the samples' places.
    can_split = not (model.sequence or (spec.metric and labels.values is None))
    if spec.half is not None and can_split and (halved := half_of(methods[0], labels, spec.half)):
        model = replace(model, left_out=len(first.samples) - len(halved[0].samples))
        (first, labels), methods = halved, (halved[0], *methods[1:])
    metric = _metric(spec, model, first, labels, folder)
    scores_output = 0 if model.scores_output is None and metric and not spec.metric else model.scores_output
    model = replace(model, methods=methods, metric=metric, scores_output=scores_output, strict=spec.strict)
    return replace(model, calls=tuple(_checked_calls(model, spec.name)))


def _checked_calls(model: Model, model_name: str) -> Iterator[tuple[str, Sample]]:
    for index, (name, sample) in enumerate(model.calls):
        origin = f"Call {index} of {model_name}"
        if not (method := next((each for each in model.methods if each.name == name), None)):
            raise UserError(f"{origin} is of `{name}`, which is not exported. Add it to `methods`.")
        interface = Interface(getattr(model.module, name), method.samples[0], method.dynamic_shapes)
        sample = interface.checked(sample, origin)
        interface.check_bounds(sample, origin)
        yield name, sample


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

    def reader(examples: tuple[Sample, ...], int8_io: bool = False) -> DataReader:
        interface = Interface(function, examples[0], method.dynamic_shapes, int8_io) if examples else None
        not_samples = spec.labels, spec.classes
        return DataReader(function, interface, model.preprocessor, preprocess, not_samples, model.feedback)

    samples, calibration, names = method.samples, method.calibration, method.files
    if spec.inputs:
        samples, names = reader(samples or calibration, int8_io).samples(spec.inputs)
        if SOURCES[spec.source.kind].hub_package and not _has_int8(samples[0]):
            calibration = ()  # the user's own data describe the ranges better than the built-in ones
    if spec.calibration:
        calibration, _ = reader(method.calibration or method.samples or samples).samples(spec.calibration)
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


def _metric(
    spec: ModelSpec, model: Model, method: ModelMethod, labels: Labels, folder: Path
) -> Metric | None:
    fitted = labels, len(method.samples), model.scores_output or 0
    if spec.metric:
        return user_metric(resolve(spec.metric, folder), spec.metric.name, *fitted)
    return None if labels.values is None else top1_accuracy(*fitted)


@dataclass(frozen=True)
class DataReader:
    function: Callable[..., Any]
    interface: Interface | None  # without an example from the source, each file is one sample as it is
    preprocessor: Preprocessor
    preprocess: Callable[[Path], Any] | None = None
    not_samples: Collection[object] = ()  # the files of labels and of classes
    fed_back: Collection[str] = ()  # a file may leave these inputs out, and they are then the example's

    def samples(self, path: Path) -> tuple[tuple[Sample, ...], tuple[str, ...]]:
        """The samples of a file or a folder, and for each sample the name of its file."""
        paths = files.data_files(path, any_kind=self.preprocess is not None, excluded=self.not_samples)
        if not (found := [(sample, file) for file in paths for sample in self._read(file)]):
            raise UserError(f"{path} holds no samples.")
        names = (file.relative_to(path).as_posix() if file != path else file.name for _, file in found)
        printable = (os.fsencode(name).decode(errors="replace") for name in names)
        return tuple(sample for sample, _ in found), tuple(printable)

    def _read(self, path: Path) -> list[Sample]:
        suffix, hub = path.suffix.lower(), self.preprocessor
        if self.preprocess:
            return self._fitted(self.preprocess(path), f"What `preprocess` made of {path}", has_layout=False)
        if suffix in files.ARRAYS:
            arrays = files.read(path, files.arrays)
            return self._fitted(arrays, str(path), has_layout=suffix in (".pt", ".pth"))
        if hub.image and files.is_image(path):
            return [hub.image(files.read(path, files.read_image))]
        if suffix in files.TEXT and hub.text:
            return [hub.text(line) for line in files.read(path, files.lines)]
        if suffix in files.AUDIO and hub.audio:
            return [hub.audio(*files.read(path, files.audio))]
        raise UserError(
            f"{path}: this model does not say how a {suffix or 'nameless'} file becomes its input. Add "
            "`preprocess: file.py:function`, which takes the path and returns the arguments, or give arrays "
            "(.npz, .npy, .pt, .safetensors)."
        )

    def _fitted(self, value: Any, origin: str, *, has_layout: bool) -> list[Sample]:
        entries = list(value) if isinstance(value, list | Iterator) else [value]
        given = [as_sample(entry, self.function) for entry in entries]
        if not self.interface:
            return [Sample(tuple(each.kwargs.values())) if _is_unnamed(each) else each for each in given]
        inputs = [wanted for wanted in self.interface.inputs if isinstance(wanted.example, Tensor)]
        if isinstance(value, list) and len(value) == len(inputs) > 1 and all(map(torch.is_tensor, value)):
            given = [Sample(tuple(value))]
        if given and not _holds_all(given[0], inputs):
            inputs = [wanted for wanted in inputs if wanted.name not in self.fed_back]
        return [
            _with_tensors(self.interface, dict(zip((each.name for each in inputs), tensors, strict=True)))
            for sample in given
            for part, group in _assigned(sample, self.interface, inputs, origin).items()
            for tensors in _rows(group, inputs, part, has_layout)
        ]


def _holds_all(sample: Sample, inputs: list[Input]) -> bool:
    return sum(map(torch.is_tensor, flat_inputs(sample))) == len(inputs)


def _is_unnamed(sample: Sample) -> bool:
    """Whether its only keywords are positions, as `numpy.savez` makes them up."""
    return not sample.args and all(re.fullmatch(r"(arr_)?\d+", str(name)) for name in sample.kwargs)


def _assigned(
    sample: Sample, interface: Interface, inputs: list[Input], origin: str
) -> dict[str, list[Tensor]]:
    """Assigns a file's tensors to the inputs, by name or else by position.

    Each list has one tensor for each input, and its key says where they came from, for messages.
    """
    names = [wanted.name for wanted in inputs]
    named = dict(sample.kwargs)
    tensors = [leaf for leaf in flat_inputs(sample) if isinstance(leaf, Tensor)]
    if _is_unnamed(sample):
        order = sorted(named, key=lambda name: int(str(name).removeprefix("arr_")))
        sample = Sample(tuple(named[name] for name in order))
    found = Interface(interface.function, sample).inputs
    by_name = {leaf.name: leaf.example for leaf in found if isinstance(leaf.example, Tensor)}
    if set(by_name) == set(names):
        return {origin: [by_name[name] for name in names]}
    if not sample.kwargs and len(tensors) == len(inputs):
        return {origin: list(by_name.values())}
    # One input needs no name, and several arrays under other names can only be its samples.
    if len(inputs) == 1 and tensors and not (sample.kwargs and names[0] in by_name):
        labels = by_name if sample.kwargs else range(len(by_name))
        pairs = zip(labels, by_name.values(), strict=True)
        return {f"{origin}, in its array `{label}`,": [tensor] for label, tensor in pairs}
    held = ", ".join(f"{name}: {describe(value)}" for name, value in named.items())
    raise UserError(
        f"{origin} holds ({held or ', '.join(map(describe, sample.args))}), but the model takes "
        f"({', '.join(map(str, inputs))}). Give one array for each, under these names."
    )


def _rows(
    group: list[Tensor], inputs: list[Input], origin: str, has_layout: bool
) -> list[tuple[Tensor, ...]]:
    columns = [
        [
            part.clone() if has_layout else in_dim_order(part, wanted.example.dim_order())
            for part in _split(_converted(tensor, wanted, origin), wanted, origin)
        ]
        for tensor, wanted in zip(group, inputs, strict=True)
    ]
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(f"{len(c)} of `{wanted.name}`" for c, wanted in zip(columns, inputs, strict=True))
        raise UserError(f"{origin} holds unequal numbers of samples: {counts}.")
    return list(zip(*columns, strict=True))


def _converted(tensor: Tensor, wanted: Input, origin: str) -> Tensor:
    """Converts between widths, as from NumPy's float64, but refuses integers for floats: likely raw data."""
    dtype = wanted.example.dtype
    if wanted.takes(tensor.dtype):
        return tensor
    if not tensor.is_complex() and tensor.is_floating_point() == dtype.is_floating_point:
        converted = tensor.to(dtype)
        preserved = Tensor.isfinite if dtype.is_floating_point else Tensor.long
        if torch.equal(preserved(converted), preserved(tensor)):
            return converted
    remedy = "Convert it, or name a `preprocess` function that does."
    if tensor.dtype == torch.int8 and dtype.is_floating_point:
        remedy = "Only a target with `io: int8` takes int8 samples, and its calibration stays float."
    raise UserError(f"{origin} holds {describe(tensor)}, but the model takes {wanted}. {remedy}")


def _split(tensor: Tensor, wanted: Input, origin: str) -> list[Tensor]:
    shape, example = tuple(tensor.shape), tuple(wanted.example.shape)
    if wanted.fits(shape):
        return [tensor]
    if shape and wanted.fits(shape[1:]):
        return list(tensor.unbind())
    if shape and example and example[0] and wanted.fits((example[0], *shape[1:])):
        if shape[0] % example[0]:
            raise UserError(
                f"{origin} holds {describe(tensor)}, but the model takes {wanted}: "
                f"{shape[0]} rows do not divide into batches of {example[0]}."
            )
        return list(tensor.split(example[0])) if shape[0] else []
    if wanted.fits((1, *shape)):
        return [tensor[None]]
    remedy = "That is neither one sample nor a stack of them along a first dimension."
    if len(example) == 4 and shape[-3:] == (*example[2:], example[1]):
        remedy = "Its channels come last: transpose it to (N, C, H, W)."
    raise UserError(f"{origin} holds {describe(tensor)}, but the model takes {wanted}. {remedy}")


def _with_tensors(interface: Interface, tensors: dict[str, Tensor]) -> Sample:
    """The example with these tensors in place of its own. Its other arguments stay."""
    return with_inputs(interface.example, [tensors.get(each.name, each.example) for each in interface.inputs])
