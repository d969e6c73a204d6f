"""Says which failure each entry of `expected` excuses.

An entry excuses one failure: the one that history has recorded for it, or else the first that it matches.
It excuses that failure only as far as its bound. If the entry has no bound, history keeps one that is a
drift limit worse than the failure's first figure.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from etdrift.case import Bound, Case, Expected
from etdrift.findings import FindingKey
from etdrift.history.analysis.drift import bound_for
from etdrift.history.storage import upgrades
from etdrift.history.storage.rows import FindingRow
from etdrift.results import Figures
from etdrift.support.digests import digest

_DIGEST_LENGTH = 12


class Occurrence(NamedTuple):
    finding: FindingRow
    earlier: FindingRow | None = None  # as history last had it
    stands_for_layer: bool = False  # `finding` is wrong outputs, and `earlier` a layer that was not matched
    comparable: bool = False  # the two figures were measured alike

    def is_covered_by(self, entry: Expected) -> bool:
        layer = self.earlier if self.stands_for_layer else None
        return any(entry.covers(each.key) for each in (self.finding, layer) if each)


@dataclass(frozen=True)
class Excuse:
    """An entry that matches a failure. It excuses the failure unless it has a `refusal`."""

    entry: Expected
    bound: Bound | None = None
    within: bool = False
    other: FindingRow | None = None  # the failure that the entry is about, when that is not this one

    @property
    def refusal(self) -> str | None:
        if other := self.other:
            place = f"in layer {other.layer}" if other.layer else f"at {other.stage}"
            place += f" ({other.code})" if other.code else ""
            return f"An entry of `expected` excuses one failure, and the one that matches is for that {place}"
        return None if self.within else f"`expected` excuses it only as far as {self.bound}"

    @property
    def details(self) -> dict[str, str | None]:
        """What is stored with the failure, so that the next run knows its entry and its bound."""
        if self.other:
            return {}
        held_to = None if self.entry.bound or not self.bound else str(self.bound)
        return {"entry": _digest(self.entry), "held_to": held_to}


def find_excuses(
    case: Case, figures: Figures, occurrences: Sequence[Occurrence], past: Collection[FindingRow]
) -> dict[FindingKey, Excuse]:
    """Has each failure that some entry matches. `past` is the failures that are open or lately fixed."""
    entries = sorted(dict.fromkeys(case.expected), key=_vagueness)
    occurrences = sorted(occurrences, key=lambda each: each.earlier is None)  # known failures go first
    pairs = [(entry, each) for entry, each in product(entries, occurrences) if each.is_covered_by(entry)]
    found: dict[FindingKey, Excuse] = {}
    taken: defaultdict[Expected, list[FindingRow]] = defaultdict(list)
    further: dict[FindingKey, Excuse] = {}
    # Every entry that can excuse its failure does so, before any is spent on one that is past its bound.
    for within, (entry, occurrence) in product((True, False), pairs):
        key = occurrence.finding.key
        if key in found:
            continue
        if other := _other_failure(entry, occurrence, taken[entry], past):
            further.setdefault(key, Excuse(entry, other=other))
        elif (excuse := _weighed(entry, occurrence, case, figures)).within == within:
            found[key] = excuse
            taken[entry].append(occurrence.finding)
    return further | found


def is_about(entry: Expected, earlier: FindingRow) -> bool:
    """Whether history has recorded the entry for this failure. An entry that is edited starts afresh."""
    if known := earlier.data.entry:
        return known == _digest(entry)
    return upgrades.was_excused_by(entry, earlier)


def _digest(entry: Expected) -> str:
    return digest(*map(str, vars(entry).values()))[:_DIGEST_LENGTH]


def _vagueness(entry: Expected) -> tuple[bool, ...]:
    return entry.layer is None, _is_glob(entry), entry.code is None, entry.stage is None, entry.bound is None


def _is_glob(entry: Expected) -> bool:
    return "*" in (entry.layer or "") or "?" in (entry.layer or "")


def _other_failure(
    entry: Expected, occurrence: Occurrence, taken: Sequence[FindingRow], past: Collection[FindingRow]
) -> FindingRow | None:
    """The failure that the entry is already spent on, if that is not this one."""
    before = [each for each in past if is_about(entry, each)]
    if _is_glob(entry):  # it excuses one failure in each layer
        before, taken = (
            [row for row in rows if row.layer == occurrence.finding.layer] for rows in (before, taken)
        )
    if taken:
        return taken[0]
    finding, earlier = occurrence.finding, occurrence.earlier
    renamed = earlier is not None and earlier.key.identity != finding.key.identity
    if any(_same(each, finding) or (renamed and each is earlier) for each in before):
        return None
    return next(iter(before), None)


def _same(one: FindingRow, other: FindingRow) -> bool:
    if one.kind.traits.unsteady:  # which variation shows it is chance too
        return (one.kind, one.stage) == (other.kind, other.stage)
    layers_agree = one.layer == other.layer or None in (one.layer, other.layer)
    return one.key.identity == other.key.identity and layers_agree


def _weighed(entry: Expected, occurrence: Occurrence, case: Case, figures: Figures) -> Excuse:
    finding, earlier, _, comparable = occurrence
    if not entry.covers(finding.key):  # a layer's bound says nothing of an output
        return Excuse(entry, within=True)
    now, bound = finding.data, entry.bound
    if bound is None:
        first = earlier.data if earlier and earlier.data.value is not None else now
        kept = first.held_to if first.entry == _digest(entry) else None
        bound = Bound.parse(kept) if kept else bound_for(first.value, first.unit, case.drift, figures)
        # A failure that was within its bound stays so, whatever figure it now goes by.
        if not comparable and (bound is None or bound.holds(first.value, first.unit)):
            bound = bound_for(now.value, now.unit, case.drift, figures)
    return Excuse(entry, bound, bound is None or bound.holds(now.value, now.unit))
