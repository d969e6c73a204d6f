"""Verdicts on whether the outputs gave the check anything to look at."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from etdrift.compare import wording
from etdrift.compare.limits import QUANTIZATION_MARGIN_DB
from etdrift.compare.measurements import Outputs, TapMeasure
from etdrift.findings import Finding, vacuous
from etdrift.results import OutputRow, PredictionRow
from etdrift.vocabulary import CheckName, Severity


def judge_references(outputs: Outputs, taps: Sequence[TapMeasure]) -> Iterator[Finding]:
    compared = len({(each.method, each.name) for each in outputs.comparisons})
    if outputs.not_finite:
        message = f"the reference has no finite value in {wording.listing(outputs.not_finite)}"
        if len(outputs.not_finite) < compared:
            yield vacuous(CheckName.OUTPUTS, "not finite", message, partial=True)
        else:
            message += ", so there is nothing to compare: look for NaN or infinity in the weights and inputs"
            yield replace(vacuous(CheckName.OUTPUTS, "not finite", message), severity=Severity.FAILURE)
    if outputs.constant:
        message = (
            f"the reference is constant in {wording.listing(outputs.constant)}: give inputs that move it"
        )
        some_vary = len(outputs.constant) + len(outputs.not_finite) < compared
        yield vacuous(CheckName.OUTPUTS, "constant", message, partial=some_vary)
    elif outputs.zero_inputs:
        message = "every input is all zeros, so nothing that multiplies one was checked: give real inputs"
        yield vacuous(CheckName.OUTPUTS, "zero inputs", message, partial=True)
    if taps and all(tap.blank for tap in taps):
        message = "every layer's reference is constant, or has no finite value: give real inputs"
        yield vacuous(CheckName.LAYERS, "blank layers", message)


def judge_shipped(rows: Sequence[OutputRow]) -> Iterator[Finding]:
    """A shipped program that is as far from the quantized reference as eager is had another recipe."""
    apart = [
        (row.sqnr_db, row.quantization_sqnr_db)
        for row in rows
        if row.sqnr_db is not None
        and row.quantization_sqnr_db is not None
        and math.isfinite(row.quantization_sqnr_db)
    ]
    if apart and median(backend - loss for backend, loss in apart) < QUANTIZATION_MARGIN_DB:
        backend, loss = map(median, zip(*apart, strict=True))
        message = (
            f"the program is {backend:.0f} dB from the quantized reference, about as far as that is from "
            f"eager ({loss:.0f} dB). So the reference is not this program's, and a backend error under "
            "quantization's own would pass: give the target the recipe and calibration that made the program"
        )
        yield vacuous(CheckName.OUTPUTS, "other reference", message, partial=True)


def judge_labels(predictions: Sequence[PredictionRow]) -> Iterator[Finding]:
    """Chance is what the same answers would score against the labels in any other order."""
    if not (count := len(predictions)):
        return
    labels, answers = Counter(each.label for each in predictions), Counter(each.eager for each in predictions)
    chance = sum(labels[name] * answers[name] for name in labels) / count**2
    right = sum(each.eager == each.label for each in predictions) / count
    luck = min(2 * math.sqrt(chance * (1 - chance) / count), (1 - chance) / 2)
    if right < 1 and right <= chance + luck:
        message = (
            f"eager itself is at chance, with {right:.0%} right where shuffled labels give {chance:.0%}, "
            "so accuracy shows nothing: look at the order of `labels` and `classes`, and at the preprocessing"
        )
        yield vacuous(CheckName.OUTPUTS, "at chance", message, partial=True)
