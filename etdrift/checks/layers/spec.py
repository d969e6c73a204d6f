"""Each layer against the reference, through a second build that also returns the intermediate tensors."""

from etdrift.checks.layers.rows import MATCH_LAYERS, left_out, with_added_noise
from etdrift.compare.measurements import TapMeasure
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.vocabulary import CheckName


def _measure(attempt: Attempt) -> tuple[TapMeasure, ...]:
    """The `outputs` check turns these into findings, since one fault shows in both."""
    taps: tuple[TapMeasure, ...] = ()
    if not attempt.case.model.program:
        with attempt.optional(CheckName.LAYERS, "the layers were not matched, so the outputs decide"):
            taps = MATCH_LAYERS(attempt.worker, attempt.keep_taps_in)
            attempt.conclude(CheckName.LAYERS, left_out=left_out(taps))
    attempt.update(layers=with_added_noise(taps))
    attempt.measured(layers_matched=sum(tap.local is not None for tap in taps))
    return taps


SPEC = CheckSpec(
    name="layers",
    implementation="etdrift.checks.layers.matcher",
    default=True,
    last=True,  # a tapped build that hangs takes the worker with it
    measure=_measure,
)
