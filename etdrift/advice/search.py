"""Searches for the cheapest layers to raise. It measures nothing itself."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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

    @property
    def layers(self) -> frozenset[str]:
        return self.int16 | self.skip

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
        moves = [*self._ordered(effects, int16=False)]
        if has_int16:  # then float means leaving the NPU, which comes last
            activations = [each for each in effects if each.site.part == "activations"]
            of_weights = self._ordered([each for each in effects if each.site.part == "weights"], int16=False)
            moves = [*self._ordered(activations, int16=True), *of_weights, *moves]
        self._moves = list(dict.fromkeys(moves))

    def _ordered(self, effects: Sequence[Effect], int16: bool) -> Iterator[Raised]:
        """Each move removes the most noise for what it adds to the cost of those before it."""
        noise: defaultdict[Raised, float] = defaultdict(float)  # by the move that removes it
        for each in effects:
            layers = frozenset(each.site.layers)
            noise[Raised(layers) if int16 else Raised(skip=layers)] += 10 ** (-each.sqnr_db / 10)
        near = defaultdict(list)  # by layer, the moves that it is part of
        for need in noise:
            for layer in need.layers:
                near[layer].append(need)
        done = Raised()

        def worth(move: Raised) -> float:
            added = move - done
            touched = dict.fromkeys(need for layer in sorted(added.layers) for need in near[layer])
            removed = sum(noise[need] for need in touched if not (need - done - added).layers)
            return removed / (1 + self.cost(added))

        while waiting := [move for move in noise if (move - done).layers]:
            yield (best := max(waiting, key=worth))
            done |= best

    def cost(self, raised: Raised) -> int:
        off_the_npu = _OFF_THE_NPU if self._has_int16 else 1
        in_float = (self._work.get(each, 0) * off_the_npu + self._size.get(each, 0) for each in raised.skip)
        return sum(self._work.get(each, 0) for each in raised.int16 - raised.skip) + sum(in_float)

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

    def pruned(
        self, meets: Callable[[Raised], bool], raised: Raised, kept: Raised, least_share: float = 0
    ) -> Raised:
        """Drops each layer that the goal does not need, the most costly first.

        Those in `kept` stay, and so do those with less than `least_share` of the cost.
        """
        spare = raised - kept
        layers = [Raised(int16=frozenset([name])) for name in sorted(spare.int16)]
        layers += [Raised(skip=frozenset([name])) for name in sorted(spare.skip)]
        for layer in sorted(layers, key=self.cost, reverse=True):
            worth_trying = self.cost(layer) >= least_share * self.cost(raised)
            if worth_trying and self._has_time() and meets(raised - layer):
                raised -= layer
        return raised
