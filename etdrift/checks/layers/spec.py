"""Each layer against the reference, through a second build that also returns the intermediate tensors."""

from collections.abc import Sequence
from dataclasses import replace

from etdrift.checks.layers import MATCH_LAYERS
from etdrift.compare.limits import noise_power
from etdrift.compare.measurements import TapMeasure
from etdrift.compare.wording import listing
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.results import LayerRow
from etdrift.vocabulary import CheckName


def _measure(attempt: Attempt) -> tuple[TapMeasure, ...]:
    """The `outputs` check turns these into findings, since one fault shows in both."""
    taps: tuple[TapMeasure, ...] = ()
    if not attempt.case.model.program:
        with attempt.optional(CheckName.LAYERS, "the layers were not matched, so the outputs decide"):
            taps = MATCH_LAYERS(attempt.worker, attempt.keep_taps_in, attempt.kept_builds)
            attempt.conclude(CheckName.LAYERS, left_out=_left_out(taps))
    attempt.update(layers=with_added_noise(taps))
    attempt.measured(layers_matched=sum(tap.local is not None for tap in taps))
    return taps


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


def _left_out(taps: Sequence[TapMeasure]) -> str | None:
    notes = []
    if hidden := [layer for tap in taps for layer in tap.hidden]:
        why = "a tap changes the outputs or a pass moves work between them"
        notes.append(f"judged with their neighbours, since {why}: {listing(hidden)}")
    if any(tap.from_tosa for tap in taps):
        notes.append("matched on the TOSA reference model, which the program's own simulation equals")
    return "; ".join(notes) or None


SPEC = CheckSpec(
    name="layers",
    implementation="etdrift.checks.layers.matcher",
    default=True,
    last=True,  # a tapped build that hangs takes the worker with it
    measure=_measure,
)
