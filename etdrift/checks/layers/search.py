"""Finds the taps that can stay, when some of them change what the program computes."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_MOST_BUILDS = 32


def harmless_subset(
    candidates: Sequence[T], is_harmless: Callable[[list[T]], bool], seconds: float
) -> list[T]:
    """All together are known to do harm. Halves come before quarters, so a search that is cut has most."""
    deadline = time.monotonic() + seconds
    kept: list[T] = []
    pending = deque(_halves(candidates))
    for _ in range(_MOST_BUILDS):
        if not pending or time.monotonic() > deadline:
            break
        part = pending.popleft()
        if is_harmless([*kept, *part]):
            kept += part
        else:
            pending += _halves(part)
    return kept


def _halves(items: Sequence[T]) -> list[Sequence[T]]:
    middle = len(items) // 2
    return [items[:middle], items[middle:]] if middle else []
