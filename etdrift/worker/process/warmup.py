"""What a fork server does once, so that no case has to."""

import contextlib
import functools
import importlib
import traceback

import torch

from etdrift.case import Target
from etdrift.registry.backends import BACKENDS
from etdrift.worker import compat
from etdrift.worker.process import shortcuts

_rehearsed: list[Target] = []


def import_what_all_need() -> None:
    torch.set_num_threads(1)
    _start_autograd()
    compat.register_kernels()
    with contextlib.suppress(Exception):  # it fails again in `warm_up`
        importlib.import_module("etdrift.worker.session").import_checks()


@functools.cache
def warm_up(request: str, plain: bool) -> str | None:
    """`request` is a backend's name, followed by `quantized` if its quantizer will be needed.

    Returns the traceback if it fails, since the fork server must go on serving other backends. One that
    cannot be imported fails again in its own cases.
    """
    name, _, quantized = request.partition(" ")
    try:
        importlib.import_module("etdrift.worker.session").import_checks()
        backend = BACKENDS[name]
        importlib.import_module(backend.implementation)
        if not plain:
            shortcuts.take(backend)
        if not plain and shortcuts.are_as_tested(shortcuts.REHEARSAL_SOURCES):
            for target in backend.rehearsals:
                if bool(target.quantization) == bool(quantized) and target not in _rehearsed:
                    rehearse(target)
                    _rehearsed.append(target)
    except (Exception, SystemExit):  # a plug-in may call sys.exit
        return traceback.format_exc()
    return None


def _start_autograd() -> None:
    """For factories that train. The first backward pass starts a thread for each device.

    After any export, a CUDA build of torch with no GPU counts eight fake ones, whose threads now and then
    abort the process. Started here, it counts none. A real device's thread would not survive the fork.
    """
    if torch.version.cuda and not torch.cuda.device_count():
        torch.ones((), requires_grad=True).backward()


def rehearse(target: Target) -> None:
    """Builds a tiny model, so that no case pays for late imports and empty caches. It never runs."""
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
        builder.to_edge({"forward": program}, []).to_executorch()
