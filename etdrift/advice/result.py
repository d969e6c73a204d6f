"""What `etdrift advise` found, as YAML, as JSON and for the terminal."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import yaml
from rich.text import Text

from etdrift.case import Target
from etdrift.compare.sensitivity import LEAST_SAMPLES_TO_SPLIT, Effect, Goal, Quality
from etdrift.history.queries.figures import sqnr_text
from etdrift.registry.backends import backend_of
from etdrift.report.tables import NPU_COSTS
from etdrift.report.terminal.text import columns, print_sections, text
from etdrift.report.wording import counted
from etdrift.suite.document import map_values

_EFFECTS_SHOWN = 8
# The options that leave every weight in int8, in the order that they are tried.
FREE_REMEDIES = {"equalize": "equalizing", "correct_bias": "bias correction"}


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
    top1_agreement: float | None = None
    metric_eager: float | None = None  # on the same samples
    float_macs: float | None = None  # the share of the multiply-adds that are left in float

    @property
    def quality(self) -> Quality | None:
        if self.failures or self.float_sqnr_db is None:
            return None
        return Quality(self.float_sqnr_db, self.metric, self.top1_agreement)


@dataclass(frozen=True)
class Point:
    """One choice of options, with what its program gives and costs."""

    remedy: str  # in words
    target: Target
    figures: ProgramFigures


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
    points: tuple[Point, ...] = ()  # every program that was built, the target as it is first
    searched_samples: int = 0
    held_out_samples: int = 0  # on which the programs ran; with 0, they ran on the others
    effects_are_remaining: bool = False  # they are what is left after the free remedies

    @property
    def quantization(self) -> dict[str, Any]:
        """The target's whole new options, as a suite has them."""
        return _quantization(self.target)

    def to_yaml(self) -> str:
        """A new entry for the suite's `targets`: the old one may serve models that lack these layers."""
        name = self.target.group or self.target.name
        entry = {"name": f"{name}-{self.model}", "extends": name, **_changed_keys(self.target)}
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
            "points": [
                {"remedy": each.remedy, "quantization": _quantization(each.target), **asdict(each.figures)}
                for each in self.points
            ],
        }
        return dict(map_values(_plain, found))


def _quantization(target: Target) -> dict[str, Any]:
    given = ((name, value) for name, value in vars(target.quantization).items() if value is not None)
    return {name: list(value) if isinstance(value, tuple) else value for name, value in given}


def _changed_keys(target: Target) -> dict[str, Any]:
    options, for_int16 = _quantization(target), backend_of(target).keys_for_int16
    keys = for_int16(dict(target.options)) if for_int16 and (options["int16"] or options["equalize"]) else {}
    return keys | {
        "quantization": {key: options[key] for key in (*FREE_REMEDIES, "skip", "int16") if options[key]}
    }


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_advice(advice: Advice) -> None:
    numbered = list(enumerate(advice.points, 1))
    failures = [text(f"{number}: {each}") for number, point in numbered for each in point.figures.failures]
    paste = [
        text(
            "Add this to the suite's `targets`. If the model lists its own targets, name it there too:",
            "bold",
        ),
        text(""),
    ]
    paste += [text(f"  {line}") for line in advice.to_yaml().splitlines()]
    print_sections(
        [
            [text(f"{advice.model} / {advice.target.name}: the goal is a {advice.goal}", "bold")],
            _effects(advice),
            _causes(advice),
            [*_points(advice), text(_samples(advice), "dim")],
            _choices(advice),
            failures,
            [text(advice.verdict, "bold green" if advice.met else "bold red")],
            paste if advice.met and advice.after else [],
        ]
    )


def _effects(advice: Advice) -> list[Text]:
    shown = advice.effects[:_EFFECTS_SHOWN]
    header = ["layer", "part", "output SQNR", advice.metric_name or ""]
    rows = [[each.site.layer, each.site.part, sqnr_text(each.sqnr_db), _score(each.metric)] for each in shown]
    if all(each.metric is None for each in shown):
        header, rows = header[:-1], [row[:-1] for row in rows]
    when = ", after the remedies that cost nothing" if advice.effects_are_remaining else ""
    title = text(f"The worst of {len(advice.effects)} tensors when only that one is quantized{when}", "bold")
    return [title, *columns(header, rows, right=(2, 3))] if rows else []


def _causes(advice: Advice) -> list[Text]:
    layers = (
        f"the {each.site.part} of {each.site.layer}: {each.cause}" for each in advice.effects if each.cause
    )
    lines = [text(f"  {cause}") for cause in (*advice.causes, *layers)]
    return [text("Causes", "bold"), *lines] if lines else []


def _points(advice: Advice) -> list[Text]:
    figures = {
        "metric": (f"{advice.metric_name} (eager: {_score(advice.metric_eager)})", _score),
        "top1_agreement": ("top-1 agreement with eager", _score),
        "float_sqnr_db": ("worst sample", sqnr_text),
        "median_float_sqnr_db": ("median sample", sqnr_text),
        **{name: (label, _count) for name, label in {**NPU_COSTS, "pte_bytes": ".pte bytes"}.items()},
        "float_macs": ("MACs in float", lambda share: "" if share is None else f"{share:.1%}"),
        "runner": ("ran on", lambda name: name or ""),
    }
    if advice.before.npu_cycles_estimated is None:
        del figures["cpu_macs"]  # a delegate on the CPU hides its own
    rows = [
        [label, *(show(getattr(point.figures, name)) for point in advice.points)]
        for name, (label, show) in figures.items()
    ]
    numbers = range(1, len(advice.points) + 1)
    return columns(["", *map(str, numbers)], [row for row in rows if any(row[1:])], right=numbers)


def _choices(advice: Advice) -> list[Text]:
    """What each column is. A program that runs is a choice, even if it misses the goal."""
    lines = []
    for number, point in enumerate(advice.points, 1):
        meets = advice.goal.met_by(point.figures.quality)
        lines.append(text(f"{number}: {point.remedy}, which {'meets' if meets else 'misses'} the goal"))
        if number > 1 and not point.figures.failures and not (advice.met and point.target == advice.target):
            keys = yaml.safe_dump(
                _changed_keys(point.target), default_flow_style=True, sort_keys=False, width=math.inf
            )
            lines.append(text(f"   {keys.strip()[1:-1]}", "dim"))
    return lines


def _samples(advice: Advice) -> str:
    searched = counted(advice.searched_samples, "sample")
    if advice.held_out_samples:
        return f"It searched on {searched}, and these figures are from {advice.held_out_samples:,} others"
    remedy = f"give it {LEAST_SAMPLES_TO_SPLIT} or more `inputs`"
    if advice.searched_samples >= LEAST_SAMPLES_TO_SPLIT:
        remedy = "a sequence, or labels of this form, cannot be split, so test the answer on other data"
    return f"These figures may be too good, since it searched on the same {searched}: {remedy}"


def _score(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _count(value: float | None) -> str:
    return "" if value is None else f"{value:,}"
