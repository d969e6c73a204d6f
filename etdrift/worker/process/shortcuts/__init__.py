"""Work that torch and ExecuTorch repeat for every build, done once.

These reach into private code, and a program must stay byte for byte what a plain process builds. So they
are on only for the releases on which tests/worker/process/test_shortcuts.py has shown that.
"""

from collections.abc import Callable

import torch

from etdrift.worker import compat
from etdrift.worker.process.shortcuts import decomposition, patterns, tracing

# ExecuTorch's version, and torch's minor version. A source checkout has a version of its own.
_SHOWN_TO_HOLD = frozenset({("1.6.0", "2.15")})
_taken: set[Callable[[], None]] = set()


def shown_to_hold() -> bool:
    return (
        compat.release().removesuffix("+cpu"),
        ".".join(torch.__version__.split(".")[:2]),
    ) in _SHOWN_TO_HOLD


def take(xnnpack: bool) -> None:
    for shortcut in (*decomposition.SHORTCUTS, *tracing.SHORTCUTS, *(patterns.SHORTCUTS if xnnpack else ())):
        if shortcut not in _taken:
            _taken.add(shortcut)
            shortcut()


def taken() -> int:
    return len(_taken)
