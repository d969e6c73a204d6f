"""Reads the ways in which people write a call's arguments, and checks samples against the export example."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from etdrift.errors import UserError
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.eager import flat_inputs, path_name, register_dataclasses

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Input:
    """One leaf of the export example."""

    name: str
    example: Any
    dynamic_axes: Mapping[int, int | None]  # with each one's declared bound
    int8_io: bool

    def takes(self, dtype: torch.dtype) -> bool:
        is_quantized = self.int8_io and dtype == torch.int8 and self.example.is_floating_point()
        return bool(is_quantized or dtype == self.example.dtype)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == self.example.dim() and all(
            size == wanted or axis in self.dynamic_axes
            for axis, (size, wanted) in enumerate(zip(shape, self.example.shape, strict=True))
        )

    def __str__(self) -> str:
        if not isinstance(self.example, torch.Tensor):
            return f"{self.name}: {self.example!r}"
        sizes = ("*" if axis in self.dynamic_axes else size for axis, size in enumerate(self.example.shape))
        return f"{self.name}: {_tensor_text(self.example.dtype, sizes)}"


@dataclass(frozen=True)
class Interface:
    """How a method is called."""

    function: Callable[..., Any]
    example: Sample
    dynamic_shapes: Any = None
    int8_io: bool = False  # int8 may stand for a float input

    @cached_property
    def inputs(self) -> list[Input]:
        """In the order of `flat_inputs`."""
        parameters = inspect.signature(self.function).parameters
        positional = [name for name, parameter in parameters.items() if parameter.kind in _POSITIONAL]
        names = [positional[i] if i < len(positional) else str(i) for i in range(len(self.example.args))]
        arguments = dict(zip(names, self.example.args, strict=True)) | dict(self.example.kwargs)
        shapes = self.dynamic_shapes
        if isinstance(shapes, tuple | list) and len(shapes) == len(arguments):
            in_order = [*names, *(name for name in parameters if name in self.example.kwargs)]
            shapes = dict(zip(dict.fromkeys([*in_order, *arguments]), shapes, strict=True))
        return [
            Input(path_name(path), leaf, _dynamic_axes(leaf, path, shapes), self.int8_io)
            for path, leaf in pytree.tree_flatten_with_path(arguments)[0]
        ]

    def checked(self, sample: Sample, origin: str) -> Sample:
        """The sample with the example's keyword order, if the exported graph can take it."""
        if set(sample.kwargs) == set(self.example.kwargs):
            sample = Sample(sample.args, {name: sample.kwargs[name] for name in self.example.kwargs})
        if _structure(sample) != _structure(self.example):
            raise UserError(
                f"{origin} has the arguments ({_call_text(sample)}), but the first sample has "
                f"({_call_text(self.example)}). Pass the same arguments in the same way in every sample."
            )
        for wanted, value in zip(self.inputs, flat_inputs(sample), strict=True):
            if remedy := _misfit(wanted, value, self.dynamic_shapes is not None):
                raise UserError(
                    f"{origin} has {describe(value)} as `{wanted.name}`, "
                    f"but the model takes {wanted}. {remedy}"
                )
        return sample

    def check_bounds(self, sample: Sample, origin: str) -> None:
        """A runtime refuses a larger input, which would read as its own fault."""
        for wanted, value in zip(self.inputs, flat_inputs(sample), strict=True):
            for axis, bound in wanted.dynamic_axes.items():
                if bound is not None and value.shape[axis] > bound:
                    raise UserError(
                        f"{origin} has {describe(value)} as `{wanted.name}`, but `dynamic_shapes` bounds "
                        f"its dimension {axis} at {bound}. Split or cut the sample, or raise that `max`."
                    )


def as_sample(value: Any, function: Callable[..., Any]) -> Sample:
    """From positional arguments, keyword arguments, a pair of both, or a lone argument."""
    if isinstance(value, Sample):
        args, kwargs = value.args, value.kwargs
    elif isinstance(value, Mapping):
        args, kwargs = (), value
    elif not isinstance(value, tuple | list):
        args, kwargs = (value,), {}
    elif _is_args_and_kwargs(value, function):
        args, kwargs = value
    else:
        args, kwargs = tuple(value), {}
    register_dataclasses((tuple(args), dict(kwargs)))
    return Sample(*pytree.tree_map(_as_tensor, (tuple(args), dict(kwargs))))


def as_samples(values: Any, function: Callable[..., Any]) -> tuple[Sample, ...]:
    """From any iterable of samples, or from a single one."""
    if values is None:
        return ()
    is_one_call = isinstance(values, tuple) and (
        _is_args_and_kwargs(values, function) or not all(isinstance(v, tuple | Mapping) for v in values)
    )
    is_one_value = isinstance(values, torch.Tensor | np.ndarray | Mapping | str)
    if is_one_call or is_one_value or not isinstance(values, Iterable):
        values = [values]
    return tuple(as_sample(value, function) for value in values)


def check_call(function: Callable[..., Any], sample: Sample, origin: str) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*sample.args, **sample.kwargs)
    except TypeError as error:
        raise UserError(
            f"{origin} has the arguments ({_call_text(sample)}), which do not fit "
            f"{getattr(function, '__name__', 'forward')}({', '.join(signature.parameters)}): {error}."
        ) from None


def describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return _tensor_text(value.dtype, value.shape)
    if value is None or isinstance(value, bool | int | float):
        return repr(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    return f"a {type(value).__name__}"


def _tensor_text(dtype: torch.dtype, sizes: Iterable[object]) -> str:
    return f"{str(dtype).removeprefix('torch.')}[{', '.join(map(str, sizes))}]"


def _call_text(sample: Sample) -> str:
    keywords = (f"{name}={describe(value)}" for name, value in sample.kwargs.items())
    return ", ".join((*map(describe, sample.args), *keywords))


def _as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy(order="K"))
    return value.detach() if isinstance(value, torch.Tensor) and value.requires_grad else value


def _is_args_and_kwargs(value: tuple[Any, ...] | list[Any], function: Callable[..., Any]) -> bool:
    if len(value) != 2 or not isinstance(value[0], tuple) or not isinstance(value[1], Mapping):
        return False
    return set(value[1]) <= set(inspect.signature(function).parameters)


def _misfit(wanted: Input, value: Any, is_dynamic: bool) -> str | None:
    """The remedy, if the value does not fit."""
    if not isinstance(wanted.example, torch.Tensor):
        same_type = type(value) is type(wanted.example)
        if same_type and (value == wanted.example or (is_dynamic and type(value) is int)):
            return None
        return "Export fixes a Python value for good: pass a tensor if it has to vary."
    if not isinstance(value, torch.Tensor) or not wanted.takes(value.dtype):
        return "Convert it."
    if not wanted.fits(tuple(value.shape)):
        return "Give every sample one shape, or have the factory return `dynamic_shapes`."
    return None


def _dynamic_axes(leaf: Any, path: pytree.KeyPath, shapes: Any) -> dict[int, int | None]:
    if shapes is None or not isinstance(leaf, torch.Tensor):
        return {}
    if isinstance(shapes, Mapping) and path_name(path[:1]) not in shapes:
        return {}
    try:
        spec = pytree.key_get(shapes, path)
        axes = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
        return {axis % leaf.dim(): _bound(dim) for axis, dim in axes if not isinstance(dim, int | None)}
    except (LookupError, TypeError, AttributeError):
        # One of torch's other forms, such as a ShapesCollection. Export will judge it.
        return dict.fromkeys(range(leaf.dim()))


def _bound(dim: Any) -> int | None:
    largest = getattr(dim, "max", None)
    return largest if isinstance(largest, int) else None


def _structure(sample: Sample) -> pytree.TreeSpec:
    return pytree.tree_structure((sample.args, dict(sample.kwargs)))
