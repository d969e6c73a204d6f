"""Verdicts on whether a check had anything to look at."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from etdrift.case import Determinism
from etdrift.compare import wording
from etdrift.compare.failures import explain_error
from etdrift.compare.limits import QUANTIZATION_MARGIN_DB
from etdrift.compare.measurements import Built, Outputs, Probe, TapMeasure, Watched
from etdrift.errors import EtdriftError, NotSimulatedError, RunnerUnavailableError, TapsRoundError
from etdrift.findings import (
    FINER_CHECKS,
    IDLE_TARGET,
    NO_DELEGATE,
    NOTHING_QUANTIZED,
    Finding,
    Kind,
    failing,
    unchecked,
)
from etdrift.results import OutputRow, PredictionRow
from etdrift.vocabulary import CheckName, Severity, Stage

SHIPPED_PROGRAM = unchecked(
    CheckName.LAYERS,
    "shipped program",
    "a shipped program is not built here: its layers and its build's determinism are not checked",
    Stage.LOWER,
)


def judge_delegation(backend: str, built: Built) -> Iterator[Finding]:
    if not built.partitions:
        message = f"the partitioner delegated nothing, so this case tests CPU kernels and not {backend}"
        yield unchecked(CheckName.DELEGATION, NO_DELEGATE, message, Stage.PARTITION)


def judge_quantization(built: Built) -> Iterator[Finding]:
    if not built.quantized:
        message = "the quantizer quantized nothing, so this case ran in float"
        yield _blank(CheckName.QUANTIZATION, NOTHING_QUANTIZED, message, Stage.QUANTIZE)


def judge_idleness(finding: Finding, allowed: bool) -> Finding:
    """Makes a failure of the notice that a target did nothing. Other findings stay as they are."""
    if allowed or finding.kind is not Kind.UNCHECKED or finding.code not in IDLE_TARGET:
        return finding
    remedy = "If that is intended, set `allow_idle_target: true`"
    return failing(replace(finding, message=f"{finding.message}. {remedy}"))


def judge_interruption(check: CheckName, consequence: str, error: EtdriftError, on_device: bool) -> Finding:
    """A check that broke off fails. One that the runner or the backend rules out is a notice."""
    reason, by_design = explain_error(error), isinstance(error, RunnerUnavailableError | NotSimulatedError)
    if isinstance(error, TapsRoundError):
        # A backend may fuse roundings. On a device, nothing tells that from a device that is wrong.
        by_design = not on_device
        reason = "the device gives other outputs as soon as any layer is tapped" if on_device else reason
    gap = unchecked(check, check.value, f"{consequence}: {reason}")
    return gap if by_design else failing(gap)


def judge_references(outputs: Outputs, taps: Sequence[TapMeasure]) -> Iterator[Finding]:
    compared = len({(each.method, each.name) for each in outputs.comparisons})
    if outputs.not_finite:
        message = f"the reference has no finite value in {wording.listing(outputs.not_finite)}"
        if len(outputs.not_finite) < compared:
            yield _blank(CheckName.OUTPUTS, "not finite", message, partial=True)
        else:
            message += ", so there is nothing to compare: look for NaN or infinity in the weights and inputs"
            yield replace(_blank(CheckName.OUTPUTS, "not finite", message), severity=Severity.FAILURE)
    if outputs.constant:
        message = (
            f"the reference is constant in {wording.listing(outputs.constant)}: give inputs that move it"
        )
        some_vary = len(outputs.constant) + len(outputs.not_finite) < compared
        yield _blank(CheckName.OUTPUTS, "constant", message, partial=some_vary)
    elif outputs.zero_inputs:
        message = "every input is all zeros, so nothing that multiplies one was checked: give real inputs"
        yield _blank(CheckName.OUTPUTS, "zero inputs", message, partial=True)
    if taps and all(tap.blank for tap in taps):
        message = "every layer's reference is constant, or has no finite value: give real inputs"
        yield _blank(CheckName.LAYERS, "blank layers", message)


def judge_shipped(rows: Sequence[OutputRow]) -> Iterator[Finding]:
    """A quantized program that is no nearer to the reference than to eager was not made from that."""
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
        yield _blank(CheckName.OUTPUTS, "other reference", message, partial=True)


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
        yield _blank(CheckName.OUTPUTS, "at chance", message, partial=True)


def judge_sharing(outputs: Outputs) -> Iterator[Finding]:
    """For a model with no `calls`."""
    if outputs.shared_buffers:
        message = (
            f"its methods share the buffer {wording.listing(outputs.shared_buffers)}, and each ran alone, "
            "so the sharing was not checked: give `calls`, a list of (method, inputs)"
        )
        yield _blank(CheckName.CALLS, "shared state", message)


def judge_probing(probes: Sequence[Probe]) -> Iterator[Finding]:
    """For a model with dynamic shapes."""
    if not any(probe.within_bounds for probe in probes):
        message = "no input at the bounds of the dynamic shapes could be made that the model itself takes"
        yield _blank(CheckName.BOUNDS, "no probe", message)


def judge_watching(watched: Watched) -> Iterator[Finding]:
    if watched.unwatched:
        message = f"{wording.listing(watched.unwatched)}, so only the ends of its arenas were guarded"
        yield _blank(CheckName.BOUNDS, "unwatched", message, partial=True)


def left_out_of_layers(taps: Sequence[TapMeasure]) -> str | None:
    notes = []
    if hidden := [layer for tap in taps for layer in tap.hidden]:
        why = "a tap changes the outputs or a pass moves work between them"
        notes.append(f"judged with their neighbours, since {why}: {wording.listing(hidden)}")
    if any(tap.from_tosa for tap in taps):
        notes.append("matched on the TOSA reference model, which the program's own simulation equals")
    return "; ".join(notes) or None


def judge_repetition(settings: Determinism, threaded: bool) -> Iterator[Finding]:
    if settings.builds == settings.repeats == 1 and not threaded:
        message = "with `builds: 1` and `repeats: 1`, nothing was done twice"
        yield _blank(CheckName.DETERMINISM, "once", message)


def _blank(
    check: CheckName, code: str, message: str, stage: Stage = Stage.RUN, *, partial: bool = False
) -> Finding:
    return unchecked(check, code, message, stage, partial=partial).with_details(new_in=FINER_CHECKS)


def judge_simulation(lacking: str | None, ran_tosa: bool = True) -> Iterator[Finding]:
    if lacking:
        message = f"the command stream was not executed, since the simulation lacks {lacking}"
        yield _blank(
            CheckName.SIMULATION, "not simulated", message + ("; its TOSA ran instead" if ran_tosa else "")
        )
