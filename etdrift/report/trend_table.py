"""The latest nights of some cases as a Markdown table, for where no script draws."""

from collections.abc import Sequence

from etdrift.history.queries.figures import FIGURES
from etdrift.history.queries.timelines import Timeline
from etdrift.report.links import SiteLinks
from etdrift.report.markup import code, table
from etdrift.report.sparklines import sparkline

_NIGHTS = 20
_SHOWN = ("float_sqnr_db", "metric_runtime", "pte_bytes", "npu_cycles_estimated")


def trend_table(lines: Sequence[Timeline], site: SiteLinks | None) -> str:
    names = [name for name in _SHOWN if any(name in line.figures for line in lines)]
    rows = [
        [
            f"[{code(str(line.key))}]({site.series(line.suite, line.key)})" if site else code(str(line.key)),
            *(_cell(line, name) for name in names),
        ]
        for line in lines
    ]
    heading = f"Each figure over its last {_NIGHTS} runs, and its latest value."
    return f"{heading}\n\n{table(['case', *(FIGURES[name].label for name in names)], rows)}\n"


def _cell(line: Timeline, name: str) -> str:
    if name not in line.figures:
        return ""
    values = line.figures[name][-_NIGHTS:]
    return f"{sparkline(values, FIGURES[name]).replace(' ', '·')} {FIGURES[name].text(values[-1])}"
