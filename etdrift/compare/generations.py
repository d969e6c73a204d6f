"""The figures of what a language model generates. A case goes by its worst prompt."""

from collections.abc import Sequence

from etdrift.findings import UNITS
from etdrift.results import GenerationRow

# Each figure, with the sign of a change for the worse.
WORSE = {name: UNITS[name] for name in ("kl", "perplexity", "top1_agreement", "first_departure")}


def worst_figures(rows: Sequence[GenerationRow]) -> dict[str, float]:
    return {name: _figure(worst_prompt(rows, name), name) for name in WORSE}


def worst_prompt(rows: Sequence[GenerationRow], name: str) -> GenerationRow:
    return max(rows, key=lambda row: WORSE[name] * _figure(row, name))


def _figure(row: GenerationRow, name: str) -> float:
    """A text that never departs from eager's counts with all its tokens."""
    value: float | None = getattr(row, name)
    return row.tokens if value is None else value
