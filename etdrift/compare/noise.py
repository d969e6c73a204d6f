"""Which layers lose most against eager."""

from collections.abc import Sequence
from dataclasses import replace

from etdrift.compare.measurements import TapMeasure
from etdrift.results import LayerRow


def noise_power(sqnr_db: float) -> float:
    """Relative to the signal's."""
    return float(10 ** min(-sqnr_db / 10, 30))


def with_added_noise(taps: Sequence[TapMeasure]) -> tuple[LayerRow, ...]:
    """Each row with how much its noise power exceeds that of the layers that feed it."""
    noise: dict[tuple[str, int], float] = {}
    rows = []
    for tap in taps:
        row = tap.row
        inherited = max((noise.get((row.method, position), 0.0) for position in tap.upstream), default=0.0)
        noise[row.method, row.position] = inherited
        if row.float_sqnr_db is not None:
            noise[row.method, row.position] = power = noise_power(row.float_sqnr_db)
            row = replace(row, added_noise=max(0.0, power - inherited))
        rows.append(row)
    return tuple(rows)
