"""Conversions and digests of torch values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from etdrift.compare.metrics import Array
from etdrift.support.digests import digest


def to_numpy(value: Any) -> Array:
    """In logical order. bfloat16 widens to float32, and a complex number becomes its two parts."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(np.nan if value is None else value)
    tensor = value.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def dtype_name(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return str(to_numpy(value).dtype)
    dtype = value.dtype.to_real() if value.is_complex() else value.dtype
    return str(dtype).removeprefix("torch.")


def cloned(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def in_dim_order(tensor: torch.Tensor, dim_order: Sequence[int]) -> torch.Tensor:
    """A copy of the tensor whose memory is dense in that order of dimensions."""
    return torch.empty_permuted(tensor.shape, list(dim_order), dtype=tensor.dtype).copy_(tensor.detach())


def is_relaid(tensor: torch.Tensor, dim_order: Sequence[int]) -> bool:
    """Whether it is contiguous or channels_last, and lies otherwise in memory than that order says."""
    dense = tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)
    return dense and not tensor.permute(list(dim_order)).is_contiguous()


def values_digest(values: Iterable[Any]) -> str:
    """Of dtypes, shapes and bits, whatever the layout in memory."""
    return digest(*(_value_digest(value) for value in values))


def _value_digest(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if hasattr(value, "__tensor_flatten__"):  # torchao keeps a quantized weight in inner tensors
        return values_digest(getattr(value, name) for name in value.__tensor_flatten__()[0])
    flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().reshape(-1))
    return digest(str(value.dtype), str(tuple(value.shape)), flat.view(torch.uint8).numpy().data)
