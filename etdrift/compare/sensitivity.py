"""What a worker measures for `etdrift advise`, and the goal that it is held to."""

import math
from dataclasses import dataclass
from typing import Literal

# With fewer, each half would say too little.
LEAST_SAMPLES_TO_SPLIT = 40


@dataclass(frozen=True)
class Quality:
    """Against eager."""

    sqnr_db: float  # of the worst output of the worst sample
    metric: float | None = None
    top1_agreement: float | None = None
    median_sqnr_db: float = -math.inf
    float_macs: float | None = None  # the share of the multiply-adds that are left in float


@dataclass(frozen=True)
class Goal:
    float_sqnr_db: float | None = None
    metric: float | None = None
    top1_agreement: float | None = None

    def shortfalls(self, quality: Quality) -> dict[str, float | None]:
        """The figures that it misses, each with the distance, or with None if it was not measured."""
        pairs = zip(
            vars(self).items(), (quality.sqnr_db, quality.metric, quality.top1_agreement), strict=True
        )
        return {
            name: None if reached is None or math.isnan(reached) else least - reached
            for (name, least), reached in pairs
            if least is not None and not (reached is not None and round(reached - least, 12) >= 0)
        }

    def met_by(self, quality: Quality | None) -> bool:
        return quality is not None and not self.shortfalls(quality)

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
    weights: dict[str, int]  # how many each layer has
    held_out: int  # further samples, which the search does not see
