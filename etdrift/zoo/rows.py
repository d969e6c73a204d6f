"""What a row in the tables of `operators` is made of: an operation, and how to draw its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from etdrift.zoo.data import Draws

_SAMPLES = 2
_CALIBRATION_SAMPLES = 4


@dataclass(frozen=True)
class Varying:
    """A dynamic dimension. Samples take its sizes in turn, so the first is the export example's."""

    name: str
    sizes: tuple[int, ...]
    bound: int


Shape = tuple[int | Varying, ...]
Factory = Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class Argument:
    shape: Shape
    draw: Callable[..., Tensor] = Draws.normal  # takes the draws, then the sizes

    def tensor(self, draws: Draws, sample: int) -> Tensor:
        sizes = (
            size if isinstance(size, int) else size.sizes[sample % len(size.sizes)] for size in self.shape
        )
        return self.draw(draws, *sizes)

    def dynamic_axes(self) -> dict[int, Any] | None:
        varying = ((axis, size) for axis, size in enumerate(self.shape) if isinstance(size, Varying))
        return {axis: Dim(size.name, min=min(size.sizes), max=size.bound) for axis, size in varying} or None


def positive(*shape: int) -> Argument:
    return Argument(shape, lambda draws, *sizes: draws.uniform(0.5, 3, *sizes))


def wide(*shape: int) -> Argument:
    """Reaches the tails, where activations saturate and approximations part."""
    return Argument(shape, lambda draws, *sizes: 3 * draws.normal(*sizes))


def indices(limit: int, *shape: int) -> Argument:
    return Argument(shape, lambda draws, *sizes: draws.integers(limit, *sizes))


def mask(*shape: int) -> Argument:
    return Argument(shape, lambda draws, *sizes: draws.normal(*sizes) > 0)


def channels_last(*shape: int | Varying) -> Argument:
    return Argument(shape, lambda draws, *sizes: draws.normal(*sizes).to(memory_format=torch.channels_last))


class Block(nn.Module):
    """A function of the block, which holds the named layers and buffers, and of up to three tensors."""

    def __init__(self, function: Callable[..., Any], **parts: nn.Module | Tensor) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part, persistent=False)  # which keeps it from being redrawn

    def forward(self, x: Tensor, y: Tensor | None = None, z: Tensor | None = None) -> Any:
        return self.function(self, *(tensor for tensor in (x, y, z) if tensor is not None))


def row(
    operation: Callable[..., Any],
    *given: Shape | Argument,
    dtype: torch.dtype = torch.float32,
    weight_format: torch.memory_format = torch.preserve_format,
    sequence: bool = False,
) -> Factory:
    """A layer, a block or a plain function, and its arguments. A bare shape is drawn from a normal."""
    if isinstance(operation, Block | nn.Sequential):
        module: Any = operation
    elif isinstance(operation, nn.Module):
        module = Block(lambda block, *tensors: block.layer(*tensors), layer=operation)
    else:
        module = Block(lambda _, *tensors: operation(*tensors))
    arguments = [each if isinstance(each, Argument) else Argument(each) for each in given]

    def sample(draws: Draws, index: int) -> tuple[Tensor, ...]:
        tensors = (argument.tensor(draws, index) for argument in arguments)
        return tuple(tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors)

    def factory() -> dict[str, Any]:
        draws, axes = Draws(), tuple(argument.dynamic_axes() for argument in arguments)
        return {
            "module": draws.weights(module).to(dtype=dtype, memory_format=weight_format),
            "inputs": [sample(draws, index) for index in range(_SAMPLES)],
            "calibration": [sample(draws, index) for index in range(_CALIBRATION_SAMPLES)],
            "dynamic_shapes": axes if any(axes) else None,
            "sequence": sequence,
        }

    return factory
