"""Verdicts on what a language model generates."""

from collections.abc import Iterator, Sequence

from etdrift.case import Limits
from etdrift.checks.limits.verdicts import over_budget, unmeasured
from etdrift.compare.measurements import Comparison
from etdrift.compare.wording import against_limit, with_form
from etdrift.findings import SAFE_DEFAULTS, STATIC_CACHE, Finding, Kind
from etdrift.results import GenerationRow
from etdrift.vocabulary import Stage

# Each figure, with the sign of a change for the worse.
WORSE = {"kl": 1, "perplexity": 1, "top1_agreement": -1, "first_departure": -1}


def worst_figures(rows: Sequence[GenerationRow]) -> dict[str, float]:
    return {name: _figure(_worst(rows, name), name) for name in WORSE}


def judge_wrapper(departure: Comparison | None) -> Iterator[Finding]:
    if departure:
        message = (
            "with the static cache that `generate` gives it, the model computes other scores than by itself, "
            f"first at {departure.name}: {against_limit(departure.score)}"
        )
        finding = Finding(
            Kind.MISMATCH,
            Stage.EXPORT,
            with_form(message, departure),
            code=STATIC_CACHE,
            details=departure.details,
        )
        yield finding.with_details(new_in=SAFE_DEFAULTS)


def judge_limits(limits: Limits, rows: Sequence[GenerationRow]) -> Iterator[Finding]:
    for name, sign in WORSE.items():
        if (limit := getattr(limits, name)) is None:
            continue
        if not rows:
            yield unmeasured(name, Stage.RUN, "the model has no `generate`")
            continue
        row = _worst(rows, name)
        if sign * (value := _figure(row, name)) > sign * limit and not _never_departs(row, name):
            message = f"{name} is {value:.4g} on prompt {row.prompt}, limit {limit:g}"
            if row.quantization_kl is not None:
                message += f". Quantization gives a kl of {row.quantization_kl:.3g}"
                message += f", and the backend {row.backend_kl:.3g}"
            by_quantization = (row.quantization_kl or 0) > row.backend_kl
            yield over_budget(name, Stage.QUANTIZE if by_quantization else Stage.RUN, value, limit, message)


def _worst(rows: Sequence[GenerationRow], name: str) -> GenerationRow:
    return max(rows, key=lambda row: WORSE[name] * _figure(row, name))


def _figure(row: GenerationRow, name: str) -> float:
    return row.tokens if _never_departs(row, name) else getattr(row, name)


def _never_departs(row: GenerationRow, name: str) -> bool:
    return name == "first_departure" and row.first_departure is None
