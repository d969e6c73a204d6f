"""What a warm parent does once, so that no case has to."""

import contextlib
import functools
import importlib
import traceback

import torch

from etdrift.worker import compat

_BACKENDS = "etdrift.worker.backends.select"


@functools.cache
def warm_up(backend: str) -> None:
    torch.set_num_threads(1)
    compat.register_kernels()
    with contextlib.suppress(ImportError):
        importlib.import_module("etdrift.worker.session")
