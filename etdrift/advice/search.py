"""Searches for the cheapest layers to raise. It measures nothing itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from etdrift.case import Quantization
from etdrift.compare.sensitivity import Effect

# How many times more a layer costs in float than in int16, where float means leaving the NPU.
_OFF_THE_NPU = 50


@dataclass(frozen=True)
class Raised:
    """The layers that get more precision: 16-bit activations, or float."""

    int16: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    def __or__(self, other: "Raised") -> "Raised":
        return Raised(self.int16 | other.int16, self.skip | other.skip)

    def __sub__(self, other: "Raised") -> "Raised":
        return Raised(self.int16 - other.int16, self.skip - other.skip)

    def applied_to(self, options: Quantization) -> Quantization:
        def added(given: Sequence[str], more: Iterable[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys((*given, *sorted(more))))

        return replace(
            options, skip=added(options.skip, self.skip), int16=added(options.int16, self.int16 - self.skip)
        )


class Search:
    """Each step, or move, raises all the layers around one tensor, which otherwise stays rounded."""

    def __init__(
        self,
        effects: Sequence[Effect],
        work: Mapping[str, int],
        has_int16: bool,
        has_time: Callable[[], bool],
        weights: Mapping[str, int] | None = None,
    ) -> None:
        # A share of the weights costs as much as that share of the work, since float ones are larger.
        per_weight = sum(work.values()) / (sum(weights.values()) or 1) if weights else 0
        self._size = {layer: round(count * per_weight) for layer, count in (weights or {}).items()}
        self._work, self._has_int16, self._has_time = work, has_int16, has_time

        def ordered(moves: Iterable[tuple[Effect, Raised]]) -> list[Raised]:
            """First the moves that remove the most noise for their cost."""
            gains = [(10 ** (-each.sqnr_db / 10) / (1 + self.cost(move)), move) for each, move in moves]
            return [move for _, move in sorted(gains, key=lambda pair: -pair[0])]

        in_float = [(each, Raised(skip=frozenset(each.site.layers))) for each in effects]
        wider = [(each, Raised(move.skip)) for each, move in in_float if each.site.part == "activations"]
        of_weights = [(each, move) for each, move in in_float if each.site.part == "weights"]
        moves = ordered([*wider, *of_weights]) + ordered(in_float) if has_int16 else ordered(in_float)
        self._moves = [move for move in dict.fromkeys(moves) if move != Raised()]

    def cost(self, raised: Raised) -> int:
        def total(amounts: Mapping[str, int], names: frozenset[str]) -> int:
            inside = tuple(f"{name}." for name in names)
            return sum(amount for layer, amount in amounts.items() if f"{layer}.".startswith(inside))

        in_float = total(self._work, raised.skip) * (_OFF_THE_NPU if self._has_int16 else 1)
        return total(self._work, raised.int16 - raised.skip) + in_float + total(self._size, raised.skip)

    def better_half(self, raised: Raised) -> Raised | None:
        """The first half of an answer's moves, which give the most for their cost."""
        moves = [move for move in self._moves if move - raised == Raised()]
        half = reduce(Raised.__or__, moves[: len(moves) // 2], Raised())
        return None if half in (Raised(), raised) else half

    def enough(self, meets: Callable[[Raised], bool], start: Raised) -> Raised | None:
        """Adds moves to `start`, in their order, and finds by bisection how few of them meet the goal."""
        moves = [move for move in self._moves if move - start != Raised()]

        def first(count: int) -> Raised:
            return reduce(Raised.__or__, moves[:count], start)

        too_few, count = 0, 1
        while not meets(first(count)):
            if count >= len(moves) or not self._has_time():
                return None
            too_few, count = count, min(2 * count, len(moves))
        while count - too_few > 1 and self._has_time():
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if meets(first(middle)) else (middle, count)
        return first(count)

    def pruned(self, meets: Callable[[Raised], bool], raised: Raised, kept: Raised) -> Raised:
        """Drops each layer that the goal does not need, the most costly first. Those in `kept` stay."""
        spare = raised - kept
        layers = [Raised(int16=frozenset([name])) for name in sorted(spare.int16)]
        layers += [Raised(skip=frozenset([name])) for name in sorted(spare.skip)]
        for layer in sorted(layers, key=self.cost, reverse=True):
            if self._has_time() and meets(raised - layer):
                raised -= layer
        return raised
