"""Verdicts on a case's numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from etdrift.compare import wording
from etdrift.compare.limits import Score
from etdrift.compare.measurements import Comparison, Misplaced, Outputs, TapMeasure
from etdrift.findings import Details, Finding, Kind, unchecked
from etdrift.vocabulary import CheckName, Stage


def judge_export(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if wrong := _first_wrong(comparisons):
        message = f"the exported graph is not the eager model: {wording.describe_output(wrong)}"
        yield Finding(
            Kind.MISMATCH, Stage.EXPORT, message + _would_pass(wrong.score, "export"), details=wrong.details
        )


def judge_order(outputs: Outputs | None, misdeclared: Sequence[str]) -> Iterator[Finding]:
    parts = [_describe_order(each) for each in outputs.misplaced] if outputs else []
    parts += [f"as declared by {each}" for each in misdeclared]
    if parts:
        lowered = misdeclared or (outputs and outputs.wrong_when_lowered)
        moved = outputs.misplaced[0] if outputs and outputs.misplaced else None
        details = (
            Details(method=moved.method, mapping=list(map(list, moved.holds.items()))) if moved else Details()
        )
        yield Finding(
            Kind.OUTPUT_ORDER, Stage.LOWER if lowered else Stage.RUN, "; ".join(parts), details=details
        )


def judge_numbers(
    outputs: Outputs, taps: Sequence[TapMeasure] | None, against_tosa: Comparison | None = None
) -> Iterator[Finding]:
    """With faithful taps, local error alone gates. Without them the outputs decide."""
    if outputs.random:
        yield unchecked(
            CheckName.OUTPUTS,
            "random",
            f"random numbers decide {wording.outputs(outputs.random)}: no reference",
            partial=bool(outputs.comparisons),
        )
    if outputs.frozen_buffers:
        # The runtime matches such a reference, so this would otherwise pass as quantization loss.
        message = (
            f"the quantized graph no longer writes to the buffer {wording.listing(outputs.frozen_buffers)}, "
            "so the model forgets its state between calls. Pass the state in and out as a tensor"
        )
        yield Finding(
            Kind.MISMATCH, Stage.QUANTIZE, message, code="state", details=Details(CheckName.QUANTIZATION)
        )
    culprit = next((tap for tap in taps or () if tap.failed), None)
    blind = [tap.row.layer for tap in taps or () if tap.local is None]
    if blind and not outputs.random and not outputs.misplaced:
        yield unchecked(
            CheckName.LAYERS,
            "uncompared",
            f"layers that could not be compared: {wording.listing(blind)}",
            partial=True,
        )
    wrong = _first_wrong(outputs.comparisons) if not taps or blind else None
    blame = _blame_for_npu(against_tosa)
    if outputs.lost_buffers and (culprit or wrong):
        yield Finding(Kind.MISMATCH, Stage.LOWER, _describe_lost_buffers(outputs), code="initial value")
    elif culprit and taps:
        stage = Stage.LOWER if culprit.wrong_when_lowered else Stage.RUN
        message = _describe_culprit(culprit, taps) + _origin(stage, outputs) + blame
        assert culprit.local is not None
        others = list(dict.fromkeys(tap.row.layer for tap in taps if tap.failed))[1:]
        details = replace(
            culprit.local.details,
            check=CheckName.LAYERS,
            other_layers=others or None,
            wrong_outputs=outputs.wrong,
        )
        yield Finding(Kind.MISMATCH, stage, message, layer=culprit.row.layer, details=details)
    elif wrong:
        stage = Stage.LOWER if outputs.wrong_when_lowered else Stage.RUN
        message = wording.describe_output(wrong) + _would_pass(wrong.score, "output")
        yield Finding(Kind.MISMATCH, stage, message + _origin(stage, outputs) + blame, details=wrong.details)
    elif against_tosa and not against_tosa.score.passed:
        yield Finding(
            Kind.MISMATCH,
            Stage.RUN,
            blame.removeprefix(". "),
            code="npu",
            details=replace(against_tosa.details, check=CheckName.TOSA),
        )
    elif not taps and (noisy := [each.name for each in outputs.comparisons if not each.score.meaningful]):
        yield unchecked(
            CheckName.OUTPUTS,
            "quantization loss",
            f"quantization leaves so little of {wording.outputs(noisy)} that a backend error could hide "
            "in it: only the `layers` check can judge this case",
        )


def _first_wrong(comparisons: Sequence[Comparison]) -> Comparison | None:
    """The first output that is wrong, at its worst sample."""
    wrong = [each for each in comparisons if not each.score.passed]
    same = (each for each in wrong if (each.method, each.name) == (wrong[0].method, wrong[0].name))
    return min(same, key=lambda each: each.score.sqnr_db, default=None)


def _describe_order(misplaced: Misplaced) -> str:
    def label(index: int) -> str:
        name = misplaced.names[index]
        return f"output {index}" if name == str(index) else f"output {index} ({name})"

    moves = ", ".join(
        f"{label(at)} holds what should be {label(home)}" for at, home in misplaced.holds.items()
    )
    return moves if misplaced.method == "forward" else f"in {misplaced.method}, {moves}"


def _describe_lost_buffers(outputs: Outputs) -> str:
    return (
        f"the mutated buffer {wording.listing(outputs.lost_buffers)} lost its initial value: "
        "the program starts it at zero. Set `initialize_buffers: true` on the target, which applies "
        "InitializedMutableBufferPass"
    )


def _describe_culprit(culprit: TapMeasure, taps: Sequence[TapMeasure]) -> str:
    row, local = culprit.row, culprit.local
    assert local is not None
    fused = f", computed together with {wording.listing(culprit.fused)}" if culprit.fused else ""
    method = "" if row.method == "forward" else f" of {row.method}"
    text = f"layer {row.layer} ({row.op}{fused}){method}: {wording.against_limit(local.score, 'local ')}"
    text = wording.with_form(text, local) + _describe_healthy(taps[: taps.index(culprit)])
    if others := list(
        dict.fromkeys(tap.row.layer for tap in taps if tap.failed and tap.row.layer != row.layer)
    ):
        text += f"; also over the limit: {wording.listing(others)}"
    return text + _would_pass(local.score, "local")


def _describe_healthy(taps: Sequence[TapMeasure]) -> str:
    scores = [tap.local.score for tap in taps if tap.local]
    if not scores:
        return ""
    counts = [score.steps for score in scores if score.steps is not None]
    lowest = min((score.sqnr_db for score in scores if score.steps is None), default=math.inf)
    bounds = [f"above {math.floor(lowest)} dB"] if math.isfinite(lowest) else []
    bounds += [f"within {wording.steps(max(counts))}"] if any(counts) else []
    subject = "the layer before it is" if len(scores) == 1 else f"the {len(scores)} layers before it are"
    return f"; {subject} {' or '.join(bounds) or 'exact'}"


def _would_pass(score: Score, comparison: str) -> str:
    if score.limit_db is None and score.steps is not None and math.isfinite(score.steps):
        return f"; `local_steps: {math.ceil(score.steps)}` would have passed it"
    if math.isfinite(score.sqnr_db) and score.limit_db != math.inf:
        return f"; `{comparison}_sqnr_db: {math.floor(score.sqnr_db)}` would have passed it"
    return ""


def _origin(stage: Stage, outputs: Outputs) -> str:
    if stage is Stage.LOWER:
        return ". The lowered graph is wrong in torch already: look at the passes"
    if outputs.strided_inputs:
        return (
            f". The example for `{wording.listing(outputs.strided_inputs)}` is not contiguous, and some "
            "kernels and delegates read it as if it were: try `.contiguous()` on it"
        )
    return ""


def _blame_for_npu(against_tosa: Comparison | None) -> str:
    if against_tosa is None:
        return ""
    if against_tosa.score.passed:
        return ". The TOSA reference model computes the same, so the fault is in the TOSA that Vela was given"
    return (
        f". The device differs from the TOSA reference model ({wording.describe_output(against_tosa)}), "
        "so the fault is Vela's, the driver's or the NPU's"
    )
