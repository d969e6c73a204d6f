"""A suite's model file. Whatever a worker then compiles with Vela, the stand-in gets its TOSA."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.ethosu import backend
from torch import nn

compile_with_vela = backend.vela_compile


def compile_and_keep(tosa: bytes, *args: Any, **kwargs: Any) -> Any:
    result = compile_with_vela(tosa, *args, **kwargs)
    folder = Path(__file__).with_name("tosa")
    folder.mkdir(exist_ok=True)
    (folder / hashlib.sha256(result.processed_bytes).hexdigest()).write_bytes(tosa)
    return result


backend.vela_compile = compile_and_keep


def convolutions() -> Any:
    layers = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 4, 3))
    return layers, (torch.randn(1, 3, 8, 6),)
