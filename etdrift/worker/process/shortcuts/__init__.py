"""Work that torch and ExecuTorch repeat for every build, done once.

These reach into private code, and a program must stay byte for byte what a plain process builds. So each is
on only for the sources with which tests/worker/process/test_shortcuts.py has shown that.
"""

from collections.abc import Callable

from etdrift.worker.process.shortcuts import decomposition, patterns, tracing
from etdrift.worker.process.shortcuts.sources import are_as_tested

_QUANTIZING_AND_LOWERING = (
    "executorch/exir",
    "executorch/backends/arm",
    "executorch/backends/xnnpack",
    "torchao/quantization/pt2e",
)
_taken: set[Callable[[], None]] = set()


def shown_to_hold() -> bool:
    """That a rehearsal leaves no trace in later builds, and that targets can share a lowering."""
    return are_as_tested(*_QUANTIZING_AND_LOWERING)


def take(xnnpack: bool) -> None:
    offered = decomposition.SHORTCUTS | tracing.SHORTCUTS | (patterns.SHORTCUTS if xnnpack else {})
    for shortcut, sources in offered.items():
        if shortcut not in _taken and are_as_tested(*sources):
            _taken.add(shortcut)
            shortcut()


def taken() -> int:
    return len(_taken)
