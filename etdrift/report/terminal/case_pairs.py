"""Two cases side by side, for the terminal."""

from rich.text import Text

from etdrift.history.queries.case_pairs import CasePair, LayerSide
from etdrift.history.queries.figures import FIGURES, Move, sqnr_text
from etdrift.history.storage.schema import to_columns
from etdrift.report import wording
from etdrift.report.terminal.text import OUTCOME_STYLES, Cell, columns, print_sections, text

_SIDES = ("A", "B")


def print_case_pair(pair: CasePair) -> None:
    heads: list[list[Cell]] = [
        [
            side,
            str(case.key),
            case.owner.run_id,
            text(wording.outcome(case), OUTCOME_STYLES[wording.outcome(case)]),
        ]
        for side, case in zip(_SIDES, pair.cases, strict=True)
    ]
    failures = [
        text(f"{side}: {each.kind}: {each.first_line}")
        for side, case in zip(_SIDES, pair.cases, strict=True)
        for each in case.failures
    ]
    print_sections([columns(["", "case", "run", "status"], heads), failures, _figures(pair), _layers(pair)])


def _figures(pair: CasePair) -> list[Text]:
    rows: list[list[Cell]] = []
    first, second = (to_columns(case.row) for case in pair.cases)
    for name, figure in FIGURES.items():
        values = first[name], second[name]
        if values != (None, None) and name != "seconds":
            move = Move(figure, *values) if None not in values else None
            change = (
                text(move.difference, "green" if move.improved else "red") if move and move.visible else ""
            )
            rows.append([figure.label, *map(figure.text, values), change])
    return columns(["", *_SIDES, "from A to B"], rows, right=(1, 2, 3)) if rows else []


def _layers(pair: CasePair) -> list[Text]:
    cells = [[_cells(side) for side in sides] for _, *sides in pair.layers]
    shown = [
        (side, heading)
        for side in range(len(_SIDES))
        for heading in ("dtype", "against eager", "cycles", "on")
        if any(row[side].get(heading) for row in cells)
    ]
    rows = [
        [name, *(row[side].get(heading, "") for side, heading in shown)]
        for (name, _, _), row in zip(pair.layers, cells, strict=True)
    ]
    header = ["layer", *(f"{_SIDES[side]}: {heading}" for side, heading in shown)]
    return columns(header, rows, right=range(1, len(header))) if rows else []


def _cells(side: LayerSide | None) -> dict[str, str]:
    if side is None:
        return {}
    return {
        "dtype": side.row.dtype or "" if side.row else "",
        "against eager": sqnr_text(side.row and side.row.float_sqnr_db),
        "cycles": f"{side.npu_cycles:,}" if side.npu_cycles else "",
        "on": "CPU" if side.on_cpu else "",
    }
