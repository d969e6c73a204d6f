"""What a fork server does once, so that no case has to."""

import contextlib
import functools
import importlib
import traceback

import torch

from etdrift.case import Target
from etdrift.registry.backends import BACKENDS, checks_ir_validity
from etdrift.worker import compat
from etdrift.worker.process import shortcuts
from etdrift.worker.process.shortcuts import patterns

_failures: dict[str, str] = {}
_rehearsed: list[Target] = []


def import_what_all_need() -> None:
    torch.set_num_threads(1)
    _start_autograd()
    compat.register_kernels()
    with contextlib.suppress(Exception):  # it fails again in `warm_up`
        importlib.import_module("etdrift.worker.session").import_checks()


@functools.cache
def warm_up(request: str, plain: bool) -> None:
    """`request` is a backend's name, followed by `quantized` if its quantizer will be needed."""
    backend, _, quantized = request.partition(" ")
    try:
        importlib.import_module("etdrift.worker.session").import_checks()
        importlib.import_module(BACKENDS[backend].implementation)
        if not plain:
            shortcuts.take(xnnpack=backend == "xnnpack")
        if not plain and shortcuts.shown_to_hold():
            for target in BACKENDS[backend].rehearsals:
                if bool(target.quantization) == bool(quantized) and target not in _rehearsed:
                    _rehearse(target)
                    _rehearsed.append(target)
    except Exception:
        # It also serves other backends. One that cannot be imported fails again in its own cases.
        _failures[request] = traceback.format_exc()


def catch_up() -> None:
    """Does what several forks have each had to do."""
    try:
        patterns.make_popular()
    except Exception:
        _failures["patterns"] = traceback.format_exc()


def shortcuts_taken() -> int:
    return shortcuts.taken()


def failures() -> dict[str, str]:
    """The traceback of each request whose warm-up did not finish."""
    return _failures


def _start_autograd() -> None:
    """For factories that train. The first backward pass starts a thread for each device.

    After any export, a CUDA build of torch with no GPU counts eight fake ones, whose threads now and then
    abort the process. Started here, it counts none. A real device's thread would not survive the fork.
    """
    if torch.version.cuda and not torch.cuda.device_count():
        torch.ones((), requires_grad=True).backward()


def _rehearse(target: Target) -> None:
    """A first build pays for late imports and for caches. Its program is never loaded."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    from etdrift.worker.builder.backend import Backend
    from etdrift.worker.builder.precision import Precision

    importlib.import_module("tqdm").tqdm.monitor_interval = 0  # or it leaves a thread in the fork server
    builder = Backend(target)
    with torch.random.fork_rng(devices=[]):
        inputs = (torch.ones(1, 2),)
        program = torch.export.export(torch.nn.Linear(2, 2), inputs, strict=False)
        if target.quantization:
            prepared = prepare_pt2e(
                program.module(check_guards=False), builder.quantizer(target.quantization, Precision())
            )
            prepared(*inputs)
            program = torch.export.export(convert_pt2e(prepared), inputs, strict=False)
        builder.to_edge({"forward": program}, [], checks_ir_validity(builder.target)).to_executorch()
