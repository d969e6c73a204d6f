"""The table of model by target."""

import math
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.report import wording
from etdrift.report.matrix import legend, matrices
from etdrift.report.terminal.text import GAP, columns, text
from etdrift.vocabulary import Triage

OUTCOME_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold red",
    "skipped": "yellow",
    "expected": "dim",
}
# With more models than fit a screen, only those that need a look are shown.
_MODELS_SHOWN = 30


def grid(summary: RunSummary, width: int | None, everything: bool) -> list[list[Text]]:
    """A section for each toolchain, or several where the targets do not fit `width`."""
    sections = []
    for matrix in matrices(summary):
        cases = [case for row in matrix.rows.values() for case in row.values()]
        cells = {(case.key.model, case.key.target): _cell(case) for case in cases}
        models = list(matrix.rows)
        shown = models if everything or len(models) <= _MODELS_SHOWN else _worth_a_look(cases)
        for part in _fitting(matrix.corner, shown, matrix.targets, cells, width) if shown else ():
            rows = [
                [text(model), *(cells.get((model, each), text("-", "dim")) for each in part)]
                for model in shown
            ]
            sections.append(columns([matrix.corner, *part], rows))
        if len(shown) < len(models):
            note = f"{wording.counted(len(models) - len(shown), 'model')} on {matrix.toolchain} not shown"
            sections.append([text(f"{note}; `etdrift show --all` has every row", "dim")])
    if sections and any(case.row.float_sqnr_db is not None for case in summary.cases):
        sections[-1].append(text(legend(summary), "dim"))
    return sections


def _worth_a_look(cases: Sequence[CaseSummary]) -> list[str]:
    failing = [case for case in cases if case.failures and not case.failed_as_expected]
    failing.sort(key=lambda case: not any(each.triage is Triage.NEW for each in case.failures))
    return list(dict.fromkeys(case.key.model for case in failing))[:_MODELS_SHOWN]


def _cell(case: CaseSummary) -> Text:
    outcome, sqnr = wording.outcome(case), case.row.float_sqnr_db
    caveat = wording.caveat(case)
    style = "yellow" if caveat else OUTCOME_STYLES[outcome]
    label = text((outcome.upper() if outcome in ("fail", "error") else outcome) + caveat, style)
    if sqnr is None or outcome == "expected":
        return label
    return Text.assemble(label, " exact" if sqnr == math.inf else f" {sqnr:z3.0f} dB", wording.median(case))


def _fitting(
    corner: str,
    models: Sequence[str],
    targets: Sequence[str],
    cells: Mapping[tuple[str, str], Text],
    width: int | None,
) -> Iterator[list[str]]:
    margin = max(map(len, [corner, *models]))
    part: list[str] = []
    used = margin
    for target in targets:
        needed = len(GAP) + max(len(target), *(len(cells.get((model, target), "")) for model in models))
        if part and width and used + needed > width:
            yield part
            part, used = [], margin
        part.append(target)
        used += needed
    yield part
