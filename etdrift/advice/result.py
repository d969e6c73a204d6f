"""What `etdrift advise` found."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import yaml

from etdrift.case import Target
from etdrift.compare.sensitivity import Effect, Goal
from etdrift.registry.backends import backend_of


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
        return {key: _plain(value) for key, value in found.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
