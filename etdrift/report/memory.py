"""What fills a program's planned memory, in words and as a picture."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etdrift.results import TensorRow

_NAMED = 4


@dataclass(frozen=True)
class Box:
    """A tensor in the picture of its arena. Its place is in percent, with the offset 0 at the bottom."""

    tensor: TensorRow
    left: float
    width: float
    bottom: float
    height: float


@dataclass(frozen=True)
class Arena:
    title: str
    bytes: int
    instructions: int
    boxes: Sequence[Box]


def peak_by_layer(rows: Sequence[TensorRow]) -> list[tuple[str, int]]:
    """The largest first."""
    totals: Counter[str] = Counter()
    for row in rows:
        totals[row.layer] += row.bytes if row.at_peak else 0
    return (+totals).most_common()


def describe_peak(rows: Sequence[TensorRow]) -> str:
    layers = peak_by_layer(rows)
    named = [f"{layer} ({size:,})" for layer, size in layers[:_NAMED]]
    named += [f"{len(layers) - _NAMED} more"] if layers[_NAMED:] else []
    return f"{sum(size for _, size in layers):,} bytes are live: {', '.join(named)}"


def arenas(rows: Sequence[TensorRow]) -> Iterator[Arena]:
    places = sorted({(row.method, row.arena) for row in rows})
    for method, arena in places:
        inside = [row for row in rows if (row.method, row.arena) == (method, arena)]
        size = max(row.offset_bytes + row.bytes for row in inside)
        steps = 1 + max(row.last_instruction for row in inside)
        boxes = [
            Box(
                row,
                100 * row.first_instruction / steps,
                100 * (1 + row.last_instruction - row.first_instruction) / steps,
                100 * row.offset_bytes / size,
                100 * row.bytes / size,
            )
            for row in inside
        ]
        yield Arena(f"{method}, arena {arena}" if places[1:] else "", size, steps, boxes)
