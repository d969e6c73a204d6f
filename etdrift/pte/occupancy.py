"""Which tensor last wrote each byte of the arenas."""

from bisect import bisect_left
from collections import defaultdict
from typing import Generic, TypeVar

T = TypeVar("T")


class Occupancy(Generic[T]):
    def __init__(self) -> None:
        self._arenas: defaultdict[int, list[tuple[int, int, T]]] = defaultdict(list)  # sorted and disjoint

    def write(self, arena: int, start: int, end: int, owner: T) -> list[T]:
        """Returns the owners that this overwrites, in whole or in part."""
        if start == end:
            return []
        spans = self._arenas[arena]
        low = bisect_left(spans, start + 1, key=lambda span: span[1])
        high = bisect_left(spans, end, key=lambda span: span[0])
        overwritten = [span[2] for span in spans[low:high]]
        spans[low:high] = [(start, end, owner)]
        return overwritten
