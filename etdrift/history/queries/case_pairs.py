"""Any two cases side by side, whatever their models, targets and runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from etdrift.errors import UserError
from etdrift.history.queries.case_details import latest_case_id
from etdrift.history.queries.summary import CaseSummary, summarize_cases
from etdrift.history.storage.database import Database
from etdrift.history.storage.records import read_rows
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.results import LayerRow


@dataclass(frozen=True)
class LayerSide:
    """What one case has of a layer. Either part may be missing."""

    row: LayerRow | None  # the last of the layer's taps
    npu_cycles: int | None
    on_cpu: bool


@dataclass(frozen=True)
class CasePair:
    cases: tuple[CaseSummary, CaseSummary]
    layers: Sequence[tuple[str, LayerSide | None, LayerSide | None]]  # in the order of the graphs


def names_a_case(text: str) -> bool:
    return "/" in text


def pair_cases(store: Store, first: str, second: str) -> CasePair:
    """Each is written MODEL/TARGET or MODEL/TARGET/TOOLCHAIN, perhaps after `RUN:`."""
    with reading(store) as database:
        cases = _find(database, first), _find(database, second)
        left, right = (_layers(database, each) for each in cases)
    names = list(left)
    for previous, name in zip([None, *right], right, strict=False):
        if name not in left:
            names.insert(names.index(previous) + 1 if previous else 0, name)
    return CasePair(cases, [(name, left.get(name), right.get(name)) for name in names])


def _find(database: Database, text: str) -> CaseSummary:
    run, _, key = text.rpartition(":")
    model, target, *toolchain = (each.strip() for each in key.split("/")) if names_a_case(key) else ("", "")
    if not (model and target) or toolchain[1:]:
        raise UserError(
            f"{text!r} is no case; give two runs, or two cases as MODEL/TARGET or RUN:MODEL/TARGET"
        )
    run_id = find_run(database, run).run_id if run else None
    case_id = latest_case_id(database, model, target, None, next(iter(toolchain), None), run_id)
    return summarize_cases(database, [case_id])[0]


def _layers(database: Database, case: CaseSummary) -> dict[str, LayerSide]:
    taps, estimates, fallbacks = (
        read_rows(database, table, [case.owner])[case.owner.case_id]
        for table in ("layers", "npu_layers", "fallbacks")
    )
    cycles: Counter[str] = Counter()
    for each in estimates:
        cycles[each.layer] += each.npu_cycles_estimated
    on_cpu, found = {each.layer for each in fallbacks}, {}
    for row in sorted(taps, key=lambda each: (each.method, each.position)):
        name, modules = (
            row.layer if row.method == "forward" else f"{row.method}: {row.layer}",
            {row.layer, *row.modules},
        )
        total = sum(cycles[each] for each in modules) or None
        found[name] = LayerSide(row, total, not on_cpu.isdisjoint(modules))
    tapped = {name for row in taps for name in (row.layer, *row.modules)}
    untapped = (name for name in (*cycles, *sorted(on_cpu)) if name not in tapped)
    return found | {name: LayerSide(None, cycles.get(name), name in on_cpu) for name in untapped}
