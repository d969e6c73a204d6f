"""What history keeps of the taps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from etdrift.compare.limits import noise_power
from etdrift.compare.measurements import TapMeasure
from etdrift.compare.wording import listing
from etdrift.protocol import WorkerCall
from etdrift.results import LayerRow

# Takes a folder for the tensors of every tap, if they are to be kept.
MATCH_LAYERS = WorkerCall[[Path | None], tuple[TapMeasure, ...]]("match_layers")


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


def left_out(taps: Sequence[TapMeasure]) -> str | None:
    notes = []
    if hidden := [layer for tap in taps for layer in tap.hidden]:
        why = "a tap changes the outputs or a pass moves work between them"
        notes.append(f"judged with their neighbours, since {why}: {listing(hidden)}")
    if any(tap.from_tosa for tap in taps):
        notes.append("matched on the TOSA reference model, which the program's own simulation equals")
    return "; ".join(notes) or None
