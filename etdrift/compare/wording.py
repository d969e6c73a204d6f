"""How the messages of findings word scores, outputs and lists."""

import math
from collections.abc import Sequence

from etdrift.compare.limits import Score
from etdrift.compare.measurements import Comparison

_LISTED = 5
# No message offers a tolerance of more than this many times the limit in steps.
_TOLERABLE_STEPS = 4


def against_limit(score: Score, prefix: str = "") -> str:
    if score.limit_db == math.inf:
        return "not equal to the reference"
    if score.flaw:
        return score.flaw.text
    parts = []
    if score.steps is not None:
        parts.append(f"{prefix}error {steps(score.steps)}, limit {score.limit_steps:g}")
    if score.limit_db is not None:
        parts.append(f"{prefix}SQNR {score.sqnr_db:.1f} dB, limit {round(score.limit_db, 1):g}")
    if score.eager_db is None:
        return ", and ".join(parts)
    return f"{parts[0]} (against float64, where eager has {score.eager_db:.1f} dB)"


def describe_error(comparison: Comparison, prefix: str = "") -> str:
    """The error beside its limit, and the form of the error if one was recognised."""
    return "; ".join(filter(None, (against_limit(comparison.score, prefix), comparison.form)))


def output_label(name: str, method: str) -> str:
    label = "the output" if name == "output" else f"output {name}"
    return label if method == "forward" else f"{label} of {method}"


def outputs(names: Sequence[str]) -> str:
    first, *others = distinct = list(dict.fromkeys(names))
    return f"outputs {listing(distinct)}" if others else output_label(first, "forward")


def describe_output(comparison: Comparison) -> str:
    when = "first at step" if comparison.in_sequence else "sample"
    where = f"{output_label(comparison.name, comparison.method)}, {when} {comparison.sample}"
    return f"{where}: {describe_error(comparison)}"


def steps(count: float) -> str:
    return f"{count:.3g} step{'' if count == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {more} more" if more > 0 else "")


def would_pass(score: Score, comparison: str) -> str:
    """Offers the tolerance that would have passed it, unless that would hide gross faults too."""
    if score.limit_db is None and score.steps is not None:
        setting, value = "local_steps", score.flaw.tolerance if score.flaw else score.steps
        small = value <= _TOLERABLE_STEPS * (score.limit_steps or 1)
        return f"; `{setting}: {math.ceil(value)}` would have passed it" if small else ""
    value = score.flaw.tolerance if score.flaw else score.sqnr_db
    if score.limit_db == math.inf or not score.tolerable_db <= value < math.inf:
        return ""
    return f"; `{comparison}_sqnr_db: {math.floor(value)}` would have passed it"
