"""What `etdrift advise` found, as YAML, as JSON and for the terminal."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import yaml
from rich.text import Text

from etdrift.case import Target
from etdrift.compare.sensitivity import Effect, Goal
from etdrift.history.queries.figures import sqnr_text
from etdrift.registry.backends import backend_of
from etdrift.report.tables import NPU_COSTS
from etdrift.report.terminal.text import columns, print_sections, text
from etdrift.suite.document import map_values

_EFFECTS_SHOWN = 8


@dataclass(frozen=True)
class ProgramFigures:
    """A program that was built and run. What was not measured is None."""

    runner: str | None
    metric: float | None
    float_sqnr_db: float | None
    median_float_sqnr_db: float | None
    npu_cycles_estimated: int | None
    sram_bytes: int | None
    flash_bytes: int | None
    pte_bytes: int | None
    cpu_ops: int | None
    cpu_macs: int | None
    failures: tuple[str, ...]


@dataclass(frozen=True)
class Advice:
    model: str
    target: Target  # with the options that are advised
    goal: Goal
    met: bool  # by the program that was built with them
    verdict: str
    metric_name: str | None
    metric_eager: float | None
    causes: tuple[str, ...]
    effects: tuple[Effect, ...]  # the most harmful first
    before: ProgramFigures
    after: ProgramFigures | None = None

    @property
    def quantization(self) -> dict[str, Any]:
        """The target's whole new options, as a suite has them."""
        assert self.target.quantization is not None
        options = vars(self.target.quantization).items()
        given = ((name, value) for name, value in options if value is not None)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given}

    def to_yaml(self) -> str:
        """A new entry for the suite's `targets`: the old one may serve models that lack these layers."""
        name = self.target.group or self.target.name
        entry: dict[str, Any] = {"name": f"{name}-{self.model}", "extends": name}
        if (for_int16 := backend_of(self.target).keys_for_int16) and self.quantization["int16"]:
            entry |= for_int16(dict(self.target.options))
        entry["quantization"] = {key: value for key in ("skip", "int16") if (value := self.quantization[key])}
        return yaml.safe_dump(
            [entry], sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
        )

    def to_dict(self) -> dict[str, Any]:
        """For JSON. Infinities and NaN become text."""
        layers = [{**asdict(each.site), **asdict(each)} for each in self.effects]
        found = {
            **vars(self),
            "target": self.target.name,
            "goal": asdict(self.goal),
            "quantization": self.quantization,
            "effects": [{key: value for key, value in layer.items() if key != "site"} for layer in layers],
            "before": asdict(self.before),
            "after": self.after and asdict(self.after),
        }
        return dict(map_values(_plain, found))


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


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
