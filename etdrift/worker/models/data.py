"""Turns the files that a suite names into samples that fit a method."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from etdrift.errors import UserError
from etdrift.worker.models import files, images
from etdrift.worker.models.model import Preprocessor, Sample
from etdrift.worker.models.samples import Input, Interface, as_sample, describe
from etdrift.worker.reference.eager import flat_inputs, with_inputs
from etdrift.worker.tensors import in_dim_order


@dataclass(frozen=True)
class DataReader:
    function: Callable[..., Any]
    interface: Interface | None  # without an example from the source, each file is one sample as it is
    preprocessor: Preprocessor
    preprocess: Callable[[Path], Any] | None = None
    not_samples: Collection[object] = ()  # the files of labels and of classes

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
            return self._fitted(
                files.read(path, files.arrays), str(path), has_layout=suffix in (".pt", ".pth")
            )
        if hub.image and images.is_image(path):
            return [hub.image(files.read(path, images.read_image))]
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
            return [_without_example(sample) for sample in given]
        inputs = [wanted for wanted in self.interface.inputs if isinstance(wanted.example, Tensor)]
        if isinstance(value, list) and len(value) == len(inputs) > 1 and all(map(torch.is_tensor, value)):
            given = [Sample(tuple(value))]
        return [
            _with_tensors(self.interface.example, tensors)
            for sample in given
            for part, group in _assigned(sample, self.interface, inputs, origin).items()
            for tensors in _rows(group, inputs, part, has_layout)
        ]


def _without_example(sample: Sample) -> Sample:
    values = list(sample.kwargs.values())
    return Sample(tuple(values)) if not sample.args and _are_unnamed(sample.kwargs) else sample


def _are_unnamed(arrays: Mapping[str, Any]) -> bool:
    return all(re.fullmatch(r"(arr_)?\d+", str(name)) for name in arrays)


def _assigned(
    sample: Sample, interface: Interface, inputs: list[Input], origin: str
) -> dict[str, list[Tensor]]:
    """Assigns a file's tensors to the inputs, by name or else by position.

    Each list has one tensor for each input, and its key says where they came from, for messages.
    """
    names = [wanted.name for wanted in inputs]
    named = dict(sample.kwargs)
    tensors = [leaf for leaf in flat_inputs(sample) if isinstance(leaf, Tensor)]
    if not sample.args and _are_unnamed(named):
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


def _with_tensors(example: Sample, tensors: tuple[Tensor, ...]) -> Sample:
    """The example with these tensors in place of its own. Its other arguments stay."""
    remaining = iter(tensors)
    return with_inputs(
        example, [next(remaining) if isinstance(v, Tensor) else v for v in flat_inputs(example)]
    )
