"""Works out which tensor is which: by shape and dtype if it has no name, and by value after a swap."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from etdrift.compare.limits import Score

_QUANTIZED = frozenset({"int8", "uint8", "int16"})
T = TypeVar("T")

# A tensor counts as another's only if it fits there this much better than in its own place, so that
# two outputs that are nearly alike are not taken for a swap.
_BETTER_FIT_DB = 10.0


@dataclass(frozen=True)
class Form:
    shape: tuple[int | None, ...]  # None stands for a dynamic size
    dtype: str

    def has_shape_of(self, other: "Form") -> bool:
        return len(self.shape) == len(other.shape) and all(
            None in sizes or sizes[0] == sizes[1] for sizes in zip(self.shape, other.shape, strict=True)
        )

    def dequantizes_to(self, other: "Form") -> bool:
        return self.dtype in _QUANTIZED and "float" in other.dtype

    def fits(self, other: "Form") -> bool:
        return self.has_shape_of(other) and (
            self.dtype == other.dtype or self.dequantizes_to(other) or other.dequantizes_to(self)
        )


@dataclass(frozen=True)
class Pairing:
    candidates: frozenset[int]
    partner: int | None = None  # set when nothing else is possible

    @property
    def ambiguous(self) -> bool:
        return self.partner is None and bool(self.candidates)


def pair(
    recorded: Sequence[Form], expected: Sequence[Form], allowed: Sequence[Collection[int]]
) -> list[Pairing]:
    """Narrows each recorded tensor's allowed partners by shape, then dtype, then elimination.

    It never sees their values, so it cannot guess.
    """
    options = [_narrow(form, expected, indices) for form, indices in zip(recorded, allowed, strict=True)]
    while True:
        claims = Counter(index for option in options if len(option) == 1 for index in option)
        taken = {index for index, count in claims.items() if count == 1}
        # If others claim all of a tensor's candidates, one of those claims is wrong, so none of them counts.
        contested = {index for option in options if len(option) > 1 and option <= taken for index in option}
        taken -= contested
        narrowed = [option if len(option) == 1 else option - taken for option in options]
        if narrowed == options:
            return [
                Pairing(option, min(option) if option and option <= taken else None) for option in options
            ]
        options = narrowed


def _narrow(form: Form, expected: Sequence[Form], allowed: Collection[int]) -> frozenset[int]:
    fitting = frozenset(index for index in allowed if form.fits(expected[index]))
    return frozenset(index for index in fitting if expected[index].dtype == form.dtype) or fitting


def assignment(allowed: Sequence[Collection[int]]) -> list[int] | None:
    """A different partner for each position, with few away from their own; None if there is none."""
    holders = {index: index for index, options in enumerate(allowed) if index in options}

    def seat(position: int, tried: set[int]) -> bool:
        for partner in sorted(allowed[position], key=lambda partner: (partner in holders, partner)):
            if partner not in tried:
                tried.add(partner)
                if partner not in holders or seat(holders[partner], tried):
                    holders[partner] = position
                    return True
        return False

    if not all(seat(index, set()) for index, options in enumerate(allowed) if index not in options):
        return None
    return sorted(holders, key=holders.__getitem__)


def find_misplaced(count: int, fit: Callable[[int, int], Score]) -> dict[int, int]:
    """Maps each position that holds another's value to that other position.

    `fit(held, wanted)` scores the value at one position against the reference of another.
    """
    own = [fit(position, position) for position in range(count)]
    doubtful = [
        position for position in range(count) if not (own[position].passed and own[position].meaningful)
    ]
    holds: dict[int, int] = {}
    for position in doubtful:
        scores = {other: fit(position, other) for other in range(count) if other != position}
        homes = [
            other
            for other, score in scores.items()
            if score.passed and score.sqnr_db >= max(own[position].sqnr_db, 0) + _BETTER_FIT_DB
        ]
        if homes:
            # Among references that are equal, one whose own place is wrong and unclaimed completes a swap.
            holds[position] = max(
                homes, key=lambda home: (scores[home].sqnr_db, home in doubtful, home not in holds.values())
            )
    return holds


def put_back(values: Sequence[T], holds: Mapping[int, int]) -> dict[int, T]:
    """The values by the position that they belong in. One that a duplicate overwrote is missing."""
    moved = {home: values[position] for position, home in holds.items()}
    return moved | {position: value for position, value in enumerate(values) if position not in holds}
