"""Advice for the terminal."""

from rich.text import Text

from etdrift.advice.result import Advice, ProgramFigures
from etdrift.history.queries.figures import sqnr_text
from etdrift.report.tables import NPU_COSTS
from etdrift.report.terminal.text import columns, print_sections, text

_EFFECTS_SHOWN = 8


def print_advice(advice: Advice) -> None:
    failures = [
        text(f"{when}: {failure}")
        for when, outcome in _outcomes(advice).items()
        for failure in outcome.failures
    ]
    paste = [text("Add this to the suite's `targets`, and name it in the model's:", "bold"), text("")]
    print_sections(
        [
            [text(f"{advice.model} / {advice.target.name}: the goal is a {advice.goal}", "bold")],
            _effects(advice),
            _causes(advice),
            _before_and_after(advice),
            failures,
            [text(advice.verdict, "bold green" if advice.met else "bold red")],
            [*paste, *(text(f"  {line}") for line in advice.to_yaml().splitlines())] if advice.after else [],
        ]
    )


def _effects(advice: Advice) -> list[Text]:
    shown = advice.effects[:_EFFECTS_SHOWN]
    header = ["layer", "part", "output", advice.metric_name or ""]
    rows = [[each.site.layer, each.site.part, sqnr_text(each.sqnr_db), _score(each.metric)] for each in shown]
    if all(each.metric is None for each in shown):
        header, rows = header[:-1], [row[:-1] for row in rows]
    title = text(f"The most harmful of {len(advice.effects)} roundings, each with all else in float", "bold")
    return [title, *columns(header, rows, right=(2, 3))] if rows else []


def _causes(advice: Advice) -> list[Text]:
    layers = (
        f"the {each.site.part} of {each.site.layer}: {each.cause}" for each in advice.effects if each.cause
    )
    lines = [text(f"  {cause}") for cause in (*advice.causes, *layers)]
    return [text("Causes", "bold"), *lines] if lines else []


def _before_and_after(advice: Advice) -> list[Text]:
    outcomes = _outcomes(advice)
    figures = {
        "metric": (f"{advice.metric_name} (eager: {_score(advice.metric_eager)})", _score),
        "float_sqnr_db": ("worst sample", sqnr_text),
        "median_float_sqnr_db": ("median sample", sqnr_text),
        **{name: (label, _count) for name, label in {**NPU_COSTS, "pte_bytes": ".pte bytes"}.items()},
        "runner": ("ran on", lambda name: name or ""),
    }
    rows = [
        [label, *(show(getattr(outcome, name)) for outcome in outcomes.values())]
        for name, (label, show) in figures.items()
    ]
    return columns(["", *outcomes], [row for row in rows if any(row[1:])], right=(1, 2))


def _outcomes(advice: Advice) -> dict[str, ProgramFigures]:
    return {"before": advice.before, "after": advice.after} if advice.after else {"as it is": advice.before}


def _score(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _count(value: float | None) -> str:
    return "" if value is None else f"{value:,}"
