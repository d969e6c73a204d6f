"""Finds tensors that came back in one another's places."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from etdrift.compare.limits import Score

T = TypeVar("T")

# A tensor counts as another's only if it fits there this much better than in its own place, so that
# two outputs that are nearly alike are not taken for a swap.
_BETTER_FIT_DB = 10.0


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


def is_permutation(holds: Mapping[int, int]) -> bool:
    return sorted(holds) == sorted(holds.values())


def put_back(values: Sequence[T], holds: Mapping[int, int]) -> dict[int, T]:
    """The values by the position that they belong in. One that a duplicate overwrote is missing."""
    moved = {home: values[position] for position, home in holds.items()}
    return moved | {position: value for position, value in enumerate(values) if position not in holds}
