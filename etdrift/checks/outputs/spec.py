"""The program's outputs against the reference. Its verdict takes in what `layers` and `tosa` measured."""

from collections.abc import Mapping
from typing import Any

from etdrift.checks.outputs import verdicts
from etdrift.compare.measurements import worst_figures
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.vocabulary import CheckName, Stage


def _measure(attempt: Attempt) -> None:
    with attempt.required(Stage.RUN):
        outputs = attempt.outputs = attempt.worker.match_outputs()
    attempt.update(outputs=outputs.rows, generations=outputs.generations)
    if metrics := outputs.metrics:
        attempt.update(predictions=metrics.predictions)
        attempt.add(verdicts.judge_labels(metrics.predictions))
        attempt.measured(**{key: value for key, value in vars(metrics.figures).items() if "metric" in key})
    attempt.add(verdicts.judge_wrapper(outputs.wrapper_departure), CheckName.OUTPUTS)
    if outputs.generations:
        attempt.measured(**worst_figures(outputs.generations))


def _conclude(attempt: Attempt, measured: Mapping[str, Any]) -> None:
    outputs, taps = attempt.outputs, measured.get(CheckName.LAYERS, ())
    attempt.add(verdicts.judge_order(outputs, attempt.built.misdeclared_outputs))
    numbers = verdicts.judge_numbers(outputs, taps, measured[CheckName.TOSA], attempt.runner.capabilities)
    attempt.conclude(CheckName.OUTPUTS, numbers)
    attempt.add(verdicts.judge_references(outputs, taps))
    attempt.add(verdicts.judge_feedback(outputs))
    if attempt.case.model.program:
        attempt.add(verdicts.judge_shipped(outputs.rows))
    attempt.add(verdicts.judge_half_sums(taps, attempt.case.target.cpu))


SPEC = CheckSpec(
    name="outputs",
    implementation="etdrift.checks.outputs.measure",
    default=True,
    always=True,
    after_failed_run=lambda attempt: attempt.add(
        verdicts.judge_order(None, attempt.built.misdeclared_outputs)
    ),
    measure=_measure,
    conclude=_conclude,
    shares_finding=lambda finding: finding.details.wrong_outputs,
)
