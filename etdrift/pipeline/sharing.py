"""Finds the steps that several cases of a run have in common. `shared_build.py` then takes each only once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from etdrift.case import Case, CaseKey
from etdrift.registry.backends import Feature, backend_of
from etdrift.support.digests import digest

EXPORT, LOWER = "export", "lower"


@dataclass(frozen=True)
class Shares:
    """What one case has in common with others of its run."""

    model: str  # unique to the run
    steps: Mapping[str, str]  # for each step up to which builds are equal: a key that the others have too
    partner: Case | None = None  # another case that has all those keys
    serves_cores: bool = False  # the cores of a `cpu` list are among those that share its lowering

    def without_shortcuts(self, case: Case) -> Self:
        """Even then, the cores of a target run one program."""
        group = case.target.group
        steps = {LOWER: digest(self.steps[LOWER], group)} if group and LOWER in self.steps else {}
        return replace(self, steps=steps)


def plan_shares(cases: Sequence[Case], run_id: str) -> dict[CaseKey, Shares]:
    keys = {case.key: _keys(case) for case in cases}
    sharers: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        for key in keys[case.key].values():
            sharers[key].append(case)
    planned = {}
    for own, steps in keys.items():
        shared = {step: key for step, key in steps.items() if len(sharers[key]) > 1}
        closest = sharers[shared.get(LOWER) or steps[EXPORT]]
        planned[own] = Shares(
            digest(run_id, own.model, own.toolchain),
            shared,
            partner=next((each for each in closest if each.key != own), None),
            serves_cores=LOWER in shared and any(each.target.group for each in closest),
        )
    return planned


def _keys(case: Case) -> dict[str, str]:
    """For each step that can be shared, a digest of all that the build depends on up to there."""
    target, backend = case.target, backend_of(case.target)
    # Loading imports the target's own code, which may patch anything.
    code = target.passes, target.quantize, target.lower
    inputs = target.half, target.io, backend.has(Feature.CHANNELS_LAST)
    settings = case.toolchain, case.tolerances.export_sqnr_db, case.shortcuts
    exported = digest(repr((case.model, code, inputs, settings)))
    if case.model.program:
        return {EXPORT: exported}
    options = {key: value for key, value in target.options.items() if key in backend.key_names}
    only_for_running: dict[str, Any] = dict.fromkeys(("runner", "cpu", "group", "runtime"))
    built = replace(target, name="", identity="", options=options, **only_for_running)
    return {EXPORT: exported, LOWER: digest(exported, repr(built))}
