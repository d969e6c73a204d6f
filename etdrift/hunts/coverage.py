"""What the hunts on one target have tried, and from that, what is most worth trying next."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from etdrift.hunts.sketch import INPUT, Sketch, pair

_MODE = " runs as "
# How much likelier a pair becomes if the user's code changed every model that had it.
_FAVOUR = 12
_CHANGED_TRY = 0.25  # a model that the user's code changed counts as only this much of a try
_UNTRIED = 0.3  # is added to the tries, so the first one counts far more than the later ones
# A known fault's pattern still gets through now and then, so that one which is too wide is found out.
_MOST_AVOIDANCE = 0.97


@dataclass
class Coverage:
    """A feature is an operator, a pair of them, a mode of an NPU's commands, or the pattern of a known fault.

    An operator or a pair is `reached` if the backend itself computed it, and a pattern if its fault showed.
    """

    tried: Counter[str] = field(default_factory=Counter)
    reached: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)  # by the user's own code
    rare_modes: Counter[str] = field(default_factory=Counter)  # by operator: those that were seen only once

    def add(self, other: "Coverage") -> None:
        for feature, count in other.reached.items():
            op, is_mode, _ = feature.partition(_MODE)
            if is_mode:
                self.rare_modes[op] += (self.reached[feature] + count == 1) - (self.reached[feature] == 1)
        self.tried.update(other.tried)
        self.reached.update(other.reached)
        self.changed.update(other.changed)

    @classmethod
    def of_model(
        cls, sketch: Sketch, computed: Collection[str], modes: Iterable[tuple[str, str]], changed: bool
    ) -> "Coverage":
        """`computed` are the steps that the backend took, and `modes` pairs of a step and a mode."""
        ops = {step.name: step.op for step in sketch.steps}
        features = [(step.op, step.name in computed) for step in sketch.steps]
        for before, after in sketch.edges():
            together = after.name in computed and (not before or before.name in computed)
            features.append((pair(before.op if before else INPUT, after.op), together))
        features += [(f"{ops[step]}{_MODE}{mode}", True) for step, mode in modes if step in ops]
        tried = Counter({feature for feature, _ in features})
        reached = Counter({feature for feature, hit in features if hit})
        return cls(tried, reached, tried.copy() if changed else Counter())

    def appeal(self, producer: str, op: str, commonness: float) -> float:
        """The weight with which an operator is drawn after that producer."""
        both = pair(producer, op)
        tries = self.tried[both] - (1 - _CHANGED_TRY) * self.changed[both]
        # Squared, so that common pairs that are still untried come first. Rare ones follow as those are done.
        need = (commonness / (_UNTRIED + tries)) ** 2
        # An operator that always falls back is still worth a little, since it cuts partitions.
        taken = max(0.15, (self.reached[op] + 1) / (self.tried[op] + 1))
        # The share of results that were seen once estimates the chance of a new one (Good and Turing).
        new_modes = 1 + 4 * self.rare_modes[op] / (self.tried[op] + 1)
        favour = 1 + _FAVOUR * (self.changed[both] / (self.tried[both] + 1)) ** 2
        return need * taken * new_modes * favour

    def avoidance(self, pattern: Collection[str]) -> float:
        """The chance of refusing a step that completes a known fault's pattern."""
        name = pattern_name(pattern)
        return _MOST_AVOIDANCE * (self.reached[name] + 1) / (self.tried[name] + 1)

    def counts(self) -> Mapping[str, int]:
        reached = [
            feature for feature, count in self.reached.items() if count and not feature.startswith("{")
        ]
        pairs = [each for each in reached if " > " in each and not each.startswith(INPUT)]
        modes = {each.partition(_MODE)[2] for each in reached if _MODE in each}
        return {"pairs": len(pairs), "modes": len(modes)}


def pattern_name(pattern: Collection[str]) -> str:
    return "{" + ", ".join(sorted(pattern)) + "}"
