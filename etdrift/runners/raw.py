"""Tensors as firmware holds them: raw bytes, in the dim order that the program declares."""

from typing import Any

import torch

from etdrift.errors import ProgramError
from etdrift.pte.program import TensorSpec


def input_to_bytes(value: Any, spec: TensorSpec, index: int) -> bytes:
    # A runner checks only the size, so it would silently take an int32 for a float32.
    wanted, given = f"{spec.dtype}{list(spec.sizes)}", type(value).__name__
    if isinstance(value, torch.Tensor):
        given = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if given != wanted:
        raise ProgramError(f"input {index} is {given}, and the program takes {wanted}", "wrong_input")
    return to_bytes(value, spec)


def to_bytes(value: torch.Tensor, spec: TensorSpec) -> bytes:
    flat = torch.empty(value.numel(), dtype=value.dtype).copy_(
        value.detach().permute(spec.dim_order).flatten()
    )
    return flat.view(torch.uint8).numpy().tobytes()


def from_bytes(data: bytes, spec: TensorSpec) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype)
    if spec.nbytes == 0:
        return torch.empty(spec.sizes, dtype=dtype)
    stored = torch.frombuffer(bytearray(data), dtype=dtype)
    logical_order = [spec.dim_order.index(dim) for dim in range(len(spec.sizes))]
    return stored.reshape([spec.sizes[dim] for dim in spec.dim_order]).permute(logical_order)
