"""What a worker measures for `etdrift advise`, and the goal that it is held to."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Quality:
    """Against eager."""

    sqnr_db: float  # of the worst output of the worst sample
    metric: float | None = None


@dataclass(frozen=True)
class Goal:
    float_sqnr_db: float | None = None
    metric: float | None = None

    def met_by(self, quality: Quality) -> bool:
        if self.metric is not None and not (quality.metric is not None and quality.metric >= self.metric):
            return False
        return self.float_sqnr_db is None or quality.sqnr_db >= self.float_sqnr_db

    def __str__(self) -> str:
        return " and ".join(f"{name} of {value:g}" for name, value in vars(self).items() if value is not None)


@dataclass(frozen=True)
class Site:
    """A tensor that quantization rounds."""

    layer: str  # that computes it, or whose weights it is
    part: Literal["activations", "weights"]
    layers: tuple[str, ...]  # it keeps its 8 bits until all of these are raised


@dataclass(frozen=True)
class Effect:
    """Of rounding one site, with everything else in float."""

    site: Site
    sqnr_db: float  # of the outputs, by their mean noise
    metric: float | None = None
    cause: str | None = None


@dataclass(frozen=True)
class Survey:
    sites: tuple[Site, ...]
    work: dict[str, int]  # by layer: its multiply-adds, and one for each value that it gives
    quality: Quality  # of the target as it is
    metric_name: str | None
    metric_eager: float | None
    samples: int
    seconds_per_sample: float
    causes: tuple[str, ...]  # that lie in no one layer
