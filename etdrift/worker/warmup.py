"""What a warm parent does once, so that no case has to."""

import contextlib
import functools
import importlib

import torch

from etdrift.vocabulary import Backend
from etdrift.worker import compat


@functools.cache
def warm_up(backend: str) -> None:
    torch.set_num_threads(1)
    compat.register_kernels()
    # A backend that cannot be imported fails again in its cases, which then report why.
    with contextlib.suppress(Exception):
        importlib.import_module("etdrift.worker.session")
        importlib.import_module("etdrift.worker.backends.select").backend_class(Backend(backend))
