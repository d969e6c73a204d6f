"""Verdicts on a case's numbers, and on whether they gave the check anything to look at."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from etdrift.compare import wording
from etdrift.compare.limits import QUANTIZATION_MARGIN_DB
from etdrift.compare.measurements import Comparison, Misplaced, Outputs, TapMeasure, first_wrong
from etdrift.findings import (
    COMMAND_STREAM,
    FEEDBACK,
    FINER_CHECKS,
    IN_THE_TOSA,
    SAFE_DEFAULTS,
    STATIC_CACHE,
    Details,
    Finding,
    Kind,
    unchecked,
    vacuous,
)
from etdrift.registry.runners import Capability
from etdrift.results import OutputRow, PredictionRow
from etdrift.vocabulary import CheckName, Severity, Stage

_OTHER_LAYERS_KEPT = 20
_HIDDEN = "as with a fault of fusion or of buffer reuse; rounding cannot explain it"


def judge_order(outputs: Outputs | None, misdeclared: Sequence[str]) -> Iterator[Finding]:
    misplaced = outputs.misplaced if outputs else ()
    if parts := [*map(_describe_order, misplaced), *(f"as declared by {each}" for each in misdeclared)]:
        stage = Stage.LOWER if misdeclared or (outputs and outputs.wrong_when_lowered) else Stage.RUN
        moves = (Details(method=each.method, mapping=[*map(list, each.holds.items())]) for each in misplaced)
        yield Finding(Kind.OUTPUT_ORDER, stage, "; ".join(parts), details=next(moves, Details()))


def judge_numbers(
    outputs: Outputs,
    taps: Sequence[TapMeasure],
    against_tosa: Comparison | None = None,
    runner: Collection[Capability] = (),
) -> Iterator[Finding]:
    """Where every layer was compared, only a layer's own error fails a case. Otherwise the outputs decide."""
    if outputs.random:
        message = f"random numbers decide {wording.outputs(outputs.random)}: no reference"
        yield unchecked(CheckName.OUTPUTS, "random", message, partial=bool(outputs.comparisons))
    blind = [tap.row.layer for tap in taps if tap.local is None]
    if blind and not outputs.random and not outputs.misplaced:
        message = f"layers that could not be compared: {wording.listing(blind)}"
        yield unchecked(CheckName.LAYERS, "uncompared", message, partial=len(blind) < len(taps))
    if outputs.frozen_buffers:
        # The runtime matches such a reference, so this would otherwise pass as quantization loss.
        message = (
            f"the quantized graph no longer writes to the buffer {wording.listing(outputs.frozen_buffers)}, "
            "so the model forgets its state between calls. Pass the state in and out as a tensor"
        )
        yield Finding(
            Kind.MISMATCH, Stage.QUANTIZE, message, code="state", details=Details(CheckName.QUANTIZATION)
        )

    culprits = list({tap.row.layer: tap for tap in reversed(taps) if tap.failed}.values())
    culprits.sort(
        key=lambda tap: (tap.local.sample if tap.local and tap.local.in_sequence else 0, taps.index(tap))
    )
    wrong = first_wrong(outputs.comparisons) if not taps or blind else None
    blame = partial(_blame, outputs, against_tosa, runner)
    if outputs.lost_buffers and (culprits or wrong):
        message = (
            f"the mutated buffer {wording.listing(outputs.lost_buffers)} lost its initial value: "
            "the program starts it at zero. Set `initialize_buffers: true` on the target, which applies "
            "InitializedMutableBufferPass"
        )
        yield Finding(Kind.MISMATCH, Stage.LOWER, message, code="initial value")
    elif culprits:
        for culprit in culprits:
            yield blame(_wrong_layer(culprit, culprits, taps, outputs), culprit.wrong_when_lowered)
    elif wrong:
        message = wording.describe_output(wrong) + wording.would_pass(wrong.score, "output")
        yield blame(wrong.mismatch(Stage.RUN, message), outputs.wrong_when_lowered)
    elif written := first_wrong(outputs.written):
        where = f"what it writes to the input {written.name}, sample {written.sample}"
        message = f"{where}: {wording.describe_error(written)}"
        yield written.mismatch(Stage.RUN, message, "written input", new_in=FINER_CHECKS)
    elif against_tosa and not against_tosa.score.passed:
        finding = against_tosa.mismatch(Stage.RUN, "", "npu", check=CheckName.TOSA)
        yield _blame_npu(finding, against_tosa, runner)
    elif not taps and (noisy := [each.name for each in outputs.comparisons if not each.score.meaningful]):
        yield unchecked(
            CheckName.OUTPUTS,
            "quantization loss",
            f"rounding leaves so little of {wording.outputs(noisy)} that a backend error could hide "
            "in it: only the `layers` check can judge this case",
        )


def judge_wrapper(departure: Comparison | None) -> Iterator[Finding]:
    if departure:
        message = (
            "with the static cache that `generate` gives it, the model computes other scores than by itself, "
            f"first at {departure.name}: {wording.describe_error(departure)}"
        )
        yield departure.mismatch(Stage.EXPORT, message, STATIC_CACHE, new_in=SAFE_DEFAULTS)


def judge_feedback(outputs: Outputs) -> Iterator[Finding]:
    if outputs.rescaled_feedback:
        message = (
            f"copying the state would corrupt it: {'; '.join(outputs.rescaled_feedback)}. "
            "Have both ends share one observer, as etdrift does when the target has `quantization`"
        )
        yield Finding(
            Kind.MISMATCH, Stage.QUANTIZE, message, code=FEEDBACK, details=Details(CheckName.QUANTIZATION)
        )
    steps: dict[str, list[float]] = {}
    for row in outputs.rows:
        if row.method in outputs.streams and row.float_sqnr_db is not None:
            steps.setdefault(row.output, []).append(row.float_sqnr_db)
    if any(each[1:] for each in steps.values()):
        message = "; ".join(
            f"{wording.outputs([name])} {_describe_steps(each)}" for name, each in steps.items()
        )
        yield Finding(Kind.PRECISION_LOSS, Stage.RUN, message, code=FEEDBACK, severity=Severity.NOTICE)
    elif steps:
        message = "there is only one sample, so no output was fed back: give the stream's next frames too"
        yield unchecked(CheckName.OUTPUTS, FEEDBACK, message, partial=True)


def _describe_steps(sqnrs: Sequence[float]) -> str:
    """The median of each quarter of the stream, since single steps scatter."""
    count = min(len(sqnrs), 4)
    parts = (sqnrs[len(sqnrs) * at // count : len(sqnrs) * (at + 1) // count] for at in range(count))
    course = " -> ".join(f"{median(each):z.1f}" for each in parts)
    return f"goes {course} dB over {len(sqnrs)} steps, and is worst at step {sqnrs.index(min(sqnrs))}"


def judge_half_sums(taps: Sequence[TapMeasure], cpu: str | None) -> Iterator[Finding]:
    lossy = {tap: tap.local.score.sqnr_db for tap in taps if tap.local and tap.half_terms}
    if worst_first := sorted(lossy, key=lossy.__getitem__):
        layers = [f"{tap.row.layer} ({tap.half_terms:,} terms, {lossy[tap]:.0f} dB)" for tap in worst_first]
        message = f"{cpu or 'this CPU'} sums in float16, and loses most in {wording.listing(layers)}"
        yield Finding(Kind.PRECISION_LOSS, Stage.RUN, message, code="float16 sums", severity=Severity.NOTICE)


def _describe_order(misplaced: Misplaced) -> str:
    def label(index: int) -> str:
        name = misplaced.names[index]
        return f"output {index}" if name == str(index) else f"output {index} ({name})"

    moves = ", ".join(
        f"{label(at)} holds what should be {label(home)}" for at, home in misplaced.holds.items()
    )
    return moves if misplaced.method == "forward" else f"in {misplaced.method}, {moves}"


def _wrong_layer(
    culprit: TapMeasure, culprits: Sequence[TapMeasure], taps: Sequence[TapMeasure], outputs: Outputs
) -> Finding:
    """A layer is judged on the inputs that the runtime gave it, so each wrong one is a finding of its own."""
    row, local, is_first = culprit.row, culprit.local, culprit is culprits[0]
    assert local is not None
    method = "" if row.method == "forward" else f" of {row.method}"
    figures = wording.describe_error(local, "local ")
    figures = f"first at step {local.sample}, {figures}" if local.in_sequence else figures
    layer: str | None = row.layer
    if not culprit.hidden:
        fused = f", computed together with {wording.listing(culprit.fused)}" if culprit.fused else ""
        stored = f", written to {culprit.written}" if culprit.written else ""
        text = f"layer {row.layer} ({row.op}{fused}{stored}){method}: {figures}"
        text += _describe_healthy(taps[: taps.index(culprit)]) if is_first else ""
    elif culprit.upstream:
        stretch = list(dict.fromkeys((*culprit.fused, row.layer)))
        text = (
            f"the fault lies in layer{'s' if stretch[1:] else ''} {wording.listing(stretch)}{method}: "
            f"{figures}. A tap on {wording.listing(culprit.hidden)} hides it, {_HIDDEN}"
        )
    else:
        layer = row.layer if any(tap.upstream for tap in taps) else None
        text = f"from the inputs to layer {row.layer}{method}: {figures}. Every tap there hides it, {_HIDDEN}"
    newly_seen = not is_first or culprit.hidden or culprit.written or row.dtype == "int16"
    others = [each.row.layer for each in culprits if each is not culprit]
    details = replace(
        local.details,
        check=CheckName.LAYERS,
        other_layers=others[:_OTHER_LAYERS_KEPT] or None,
        wrong_outputs=outputs.wrong,
        new_in=local.details.new_in or (FINER_CHECKS if newly_seen else None),
    )
    hint = "" if culprit.hidden else wording.would_pass(local.score, "local")
    return Finding(Kind.MISMATCH, Stage.RUN, text + hint, layer, details=details)


def _describe_healthy(taps: Sequence[TapMeasure]) -> str:
    scores = [tap.local.score for tap in taps if tap.local and not tap.failed]
    if not scores:
        return ""
    counts = [score.steps for score in scores if score.steps is not None]
    lowest = min((score.sqnr_db for score in scores if score.steps is None), default=math.inf)
    bounds = [f"above {math.floor(lowest)} dB"] if math.isfinite(lowest) else []
    bounds += [f"within {wording.steps(max(counts))}"] if any(counts) else []
    subject = "the layer before it is" if len(scores) == 1 else f"the {len(scores)} layers before it are"
    return f"; {subject} {' or '.join(bounds) or 'exact'}"


def _blame(
    outputs: Outputs,
    against_tosa: Comparison | None,
    runner: Collection[Capability],
    finding: Finding,
    wrong_when_lowered: bool,
) -> Finding:
    """Gives a mismatch its stage, and says whose fault it is."""
    if wrong_when_lowered:
        reason = "The lowered graph is wrong even in PyTorch, so a pass or the lowering is at fault"
        return _because(finding, reason, stage=Stage.LOWER)
    if Capability.SPECIFICATION in runner or (against_tosa and against_tosa.score.passed):
        reason = "The TOSA reference model computes this, so the fault is in the lowering to TOSA"
        return _because(finding, reason, stage=Stage.LOWER, code=IN_THE_TOSA)
    if against_tosa:
        return _blame_npu(finding, against_tosa, runner)
    if outputs.relaid_inputs:
        reason = (
            f"A sample of `{wording.listing(outputs.relaid_inputs)}` has another dim order than the method "
            "declares, and the runtime takes it without a word: give every sample the example's layout"
        )
        return _because(finding, reason).with_details(new_in=FINER_CHECKS)
    if outputs.strided_inputs:
        reason = (
            f"The example for `{wording.listing(outputs.strided_inputs)}` is not contiguous, and some "
            "kernels and delegates read it as if it were: try `.contiguous()` on it"
        )
        return _because(finding, reason)
    return finding


def _blame_npu(finding: Finding, against_tosa: Comparison, runner: Collection[Capability]) -> Finding:
    if Capability.SIMULATION in runner:
        reason = (
            f"In simulation, the command stream differs from its TOSA at {against_tosa.name} "
            f"(sample {against_tosa.sample}: {against_tosa.form}). "
            "docs/faults.md has the known causes of that, and ways round them"
        )
        differing = _because(finding, reason, stage=Stage.LOWER)
        return differing.with_details(fault_of=COMMAND_STREAM, new_in=FINER_CHECKS)
    reason = f"The device differs from the TOSA reference model ({wording.describe_output(against_tosa)})"
    return _because(finding, f"{reason}, so the fault is Vela's, the driver's or the NPU's")


def _because(finding: Finding, reason: str, **changes: Any) -> Finding:
    return replace(finding, message=". ".join(filter(None, (finding.message, reason))), **changes)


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
    """If a shipped program is no nearer to the quantized reference than eager is, another recipe made it."""
    pairs = ((row.sqnr_db, row.quantization_sqnr_db) for row in rows)
    apart = [(db, loss) for db, loss in pairs if db is not None and loss is not None and math.isfinite(loss)]
    if apart and median(backend - loss for backend, loss in apart) < QUANTIZATION_MARGIN_DB:
        backend, loss = map(median, zip(*apart, strict=True))
        message = (
            f"the program is {backend:.0f} dB from the quantized reference, about as far as that is from "
            f"eager ({loss:.0f} dB). So the reference is not this program's, and a backend error under "
            "quantization's own would pass: give the target the recipe and calibration that made the program"
        )
        yield vacuous(CheckName.OUTPUTS, "other reference", message, partial=True)


def judge_labels(predictions: Sequence[PredictionRow]) -> Iterator[Finding]:
    """Warns if eager scores no better than its answers would against shuffled labels."""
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
