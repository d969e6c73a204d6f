"""Checks that export and quantization keep the model's function, and that the target did something."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from etdrift.compare import wording
from etdrift.compare.measurements import Comparison, Rewrite, first_wrong
from etdrift.findings import (
    NO_DELEGATE,
    NOTHING_QUANTIZED,
    REWRITE,
    SAFE_DEFAULTS,
    Finding,
    unchecked,
    vacuous,
)
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.backends import Feature, backend_of
from etdrift.registry.checks import CheckSpec
from etdrift.vocabulary import CheckName, Stage


def judge_export(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if wrong := first_wrong(comparisons):
        message = f"the exported graph is not the eager model: {wording.describe_output(wrong)}"
        message += wording.would_pass(wrong.score, "export")
        yield wrong.mismatch(Stage.EXPORT, message)


def judge_rewrites(rewrites: Sequence[Rewrite]) -> Iterator[Finding]:
    for rewrite in rewrites:
        where = f" at layer {rewrite.layer}" if rewrite.layer else ""
        message = (
            f"quantizing rewrote the model{where}, and it is wrong before anything is rounded: "
            f"{wording.describe_output(rewrite.output)}. Look for a wrong fold or decomposition "
            "in `prepare_pt2e`, or in your recipe before it"
        )
        finding = rewrite.output.mismatch(Stage.QUANTIZE, message, REWRITE, check=CheckName.QUANTIZATION)
        yield replace(finding, layer=rewrite.layer).with_details(new_in=SAFE_DEFAULTS)


def _conclude_quantization(attempt: Attempt, _: Mapping[str, Any]) -> None:
    if QUANTIZATION.applies(attempt.case, attempt.result):
        message = "the quantizer quantized nothing, so this case ran in float"
        idle = vacuous(CheckName.QUANTIZATION, NOTHING_QUANTIZED, message, Stage.QUANTIZE)
        attempt.conclude(CheckName.QUANTIZATION, [] if attempt.built.quantized else [idle])


def _conclude_delegation(attempt: Attempt) -> None:
    if DELEGATION.applies(attempt.case, attempt.result):
        backend = attempt.case.target.backend
        message = f"the partitioner delegated nothing, so this case tests CPU kernels and not {backend}"
        idle = unchecked(CheckName.DELEGATION, NO_DELEGATE, message, Stage.PARTITION)
        attempt.conclude(CheckName.DELEGATION, [] if attempt.built.partitions else [idle])
    if attempt.case.model.program:  # said here, since it holds even when `layers` is switched off
        message = (
            "a shipped program is not built here: its layers and its build's determinism are not checked"
        )
        attempt.add([unchecked(CheckName.LAYERS, "shipped program", message, Stage.LOWER)])


EXPORT = CheckSpec(
    name="export",
    always=True,
    applies=lambda *_: True,
    after_export=lambda attempt, found: attempt.conclude(CheckName.EXPORT, judge_export(found)),
)
QUANTIZATION = CheckSpec(
    name="quantization",
    always=True,
    after=("bounds",),
    applies=lambda case, _: case.target.quantization or case.target.quantize,
    after_quantize=lambda attempt: attempt.add(judge_rewrites(attempt.untimed(attempt.child).rewrites())),
    conclude=_conclude_quantization,
)
DELEGATION = CheckSpec(
    name="delegation",
    always=True,
    after=("limits",),
    applies=lambda case, _: backend_of(case.target).has(Feature.DELEGATES),
    after_lower=_conclude_delegation,
)
