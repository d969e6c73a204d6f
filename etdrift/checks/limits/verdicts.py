"""Verdicts on a case's `limits`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from etdrift.case import AUTO, Limits
from etdrift.compare import wording
from etdrift.compare.measurements import Built, Outputs, Share, TapMeasure
from etdrift.compare.metric_falls import allowed_drop
from etdrift.compare.noise import with_added_noise
from etdrift.findings import SAFE_DEFAULTS, Details, Finding, Kind
from etdrift.results import Figures
from etdrift.vocabulary import Stage

_LISTED = 3


def judge_size(limits: Limits, built: Built) -> Iterator[Finding]:
    """The budgets that the program alone decides."""
    yield from _at_most("pte_bytes", limits.pte_bytes, built.pte_bytes, built.byte_shares)
    on_cpu = [Share(row.op, row.cpu) for row in built.operators if row.cpu]
    yield from _at_most("cpu_ops", limits.cpu_ops, sum(row.cpu for row in built.operators), on_cpu)
    if limits.sram_bytes is not None and built.sram_bytes is None:
        yield unmeasured(
            "sram_bytes", Stage.LOWER, "this program's delegates do not say how much memory they use"
        )
    yield from _at_most("sram_bytes", limits.sram_bytes, built.sram_bytes, built.sram_shares)


def judge_cycles(limits: Limits, built: Built, measured: int | None) -> Iterator[Finding]:
    """The FVP's count where there is one, and otherwise Vela's estimate."""
    cycles = built.npu_cycles_estimated if measured is None else measured
    if limits.npu_cycles is not None and cycles is None:
        yield unmeasured(
            "npu_cycles", Stage.LOWER, "Vela did not compile this program, and no FVP counted it"
        )
    shares: Counter[str] = Counter()
    for row in built.npu_layers:
        shares[row.layer] += row.npu_cycles_estimated
    source = " by Vela's estimate" if measured is None else " on the NPU's counter"
    yield from _at_most(
        "npu_cycles", limits.npu_cycles, cycles, [Share(*each) for each in shares.items()], source
    )


def judge_loss(limits: Limits, outputs: Outputs, taps: Sequence[TapMeasure]) -> Iterator[Finding]:
    if limits.float_sqnr_db is None:
        return
    scored = [(row.float_sqnr_db, row) for row in outputs.rows if row.float_sqnr_db is not None]
    if not scored:
        yield unmeasured("float_sqnr_db", Stage.RUN, "no output can be compared with eager's")
        return
    sqnr, row = min(scored, key=lambda each: each[0])
    if sqnr < limits.float_sqnr_db:
        message = (
            f"float_sqnr_db is {sqnr:.1f}, limit {limits.float_sqnr_db:g} "
            f"({wording.output_label(row.output, row.method)}, sample {row.sample})"
        )
        if lossiest := _lossiest(taps):
            message += f". The layers that add the most: {lossiest}"
        stage = Stage.RUN if row.quantization_sqnr_db is None else Stage.QUANTIZE
        yield over_budget("float_sqnr_db", stage, sqnr, limits.float_sqnr_db, message)


def judge_metric(limits: Limits, figures: Figures) -> Iterator[Finding]:
    eager, runtime = figures.metric_eager, figures.metric_runtime
    floor, drop = limits.metric, limits.metric_drop
    if eager is None or runtime is None:
        reason = "the model has no `labels`, or its outputs have the wrong shape"
        for name, limit in (("metric", floor), ("metric_drop", drop)):
            if limit not in (None, AUTO):
                yield unmeasured(name, Stage.RUN, reason)
        return
    quantized = "" if figures.metric_quantized is None else f", quantized {figures.metric_quantized:.4g}"
    scores = f"{figures.metric_name}: eager {eager:.4g}{quantized}, runtime {runtime:.4g}"
    fall = round(eager - runtime, 12)
    if floor is not None and not runtime >= floor:
        yield over_budget("metric", Stage.RUN, runtime, floor, f"{scores}; the limit is `metric: {floor:g}`")
    if isinstance(drop, str):
        # A suite that gives the least score has said what it accepts.
        if floor is None and math.isfinite(eager) and not fall <= (allowed := allowed_drop(figures)):
            message = (
                f"{scores}; by default it may fall by {allowed:.3g} on these samples. "
                "To accept more, set `metric_drop` under `limits`"
            )
            finding = over_budget("metric_drop", Stage.RUN, fall, allowed, message)
            yield finding.with_details(new_in=SAFE_DEFAULTS)
    elif drop is not None and not fall <= drop:
        message = f"{scores}; the limit is `metric_drop: {drop:g}`"
        yield over_budget("metric_drop", Stage.RUN, fall, drop, message)


def _at_most(
    name: str, limit: int | None, figure: int | None, shares: Sequence[Share], source: str = ""
) -> Iterator[Finding]:
    if limit is None or figure is None or figure <= limit:
        return
    largest = sorted((share for share in shares if share.amount), key=lambda share: -share.amount)[:_LISTED]
    listed = ", ".join(f"{share.name} ({share.amount:,.0f})" for share in largest)
    message = f"{name} is {figure:,}{source}, limit {limit:,}" + (
        f". The largest: {listed}" if listed else ""
    )
    yield over_budget(name, Stage.LOWER, figure, limit, message)


def over_budget(name: str, stage: Stage, value: float, limit: float, message: str) -> Finding:
    return Finding(Kind.OVER_BUDGET, stage, message, code=name, details=Details(None, value, limit, name))


def unmeasured(name: str, stage: Stage, reason: str) -> Finding:
    message = (
        f"the limit on {name} cannot be measured: {reason}. Set it on the targets or models that have it"
    )
    return Finding(Kind.ERROR, stage, message, code=name)


def _lossiest(taps: Sequence[TapMeasure]) -> str:
    added: dict[str, tuple[float, float]] = {}
    for row in with_added_noise(taps):
        if row.added_noise and row.float_sqnr_db is not None:
            added[row.layer] = max(added.get(row.layer, (0.0, 0.0)), (row.added_noise, row.float_sqnr_db))
    ranked = sorted(added.items(), key=lambda each: -each[1][0])[:_LISTED]
    return ", ".join(f"{layer} (down to {sqnr:.1f} dB)" for layer, (_, sqnr) in ranked)
