"""The budgets that a suite sets under `limits`, held to figures that the other steps have measured."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import Any

from etdrift.case import AUTO, Case, Limits
from etdrift.compare import wording
from etdrift.compare.limits import QUANTIZATION_SHARE, allowed_fall
from etdrift.compare.measurements import WORSE, Built, worst_prompt
from etdrift.findings import SAFE_DEFAULTS, Details, Finding, FindingKey, Kind
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.results import CaseResult, Figures, GenerationRow, OutputRow
from etdrift.vocabulary import CheckName, Stage

_LISTED = 3
_WHY_UNMEASURED = {
    "sram_bytes": "this program's delegates do not say how much memory they use",
    "npu_cycles": "Vela did not compile this program, and no FVP counted it",
}


def judge_size(limits: Limits, built: Built) -> Iterator[Finding]:
    """The budgets that the program alone decides."""
    yield from _at_most("pte_bytes", limits.pte_bytes, built.pte_bytes, built.byte_shares)
    on_cpu = [(row.op, row.cpu) for row in built.operators]
    yield from _at_most("cpu_ops", limits.cpu_ops, sum(row.cpu for row in built.operators), on_cpu)
    for finding in _at_most("sram_bytes", limits.sram_bytes, built.sram_bytes, built.sram_shares):
        excess = (finding.details.value or math.inf) - (finding.details.limit or 0)
        by_constants = excess <= (built.sram_constant_bytes or 0)
        yield finding.with_details(new_in=SAFE_DEFAULTS) if by_constants else finding


def judge_cycles(limits: Limits, built: Built, measured: int | None) -> Iterator[Finding]:
    """The FVP's count where there is one, and otherwise Vela's estimate."""
    cycles = built.npu_cycles_estimated if measured is None else measured
    shares: Counter[str] = Counter()
    for row in built.npu_layers:
        shares[row.layer] += row.npu_cycles_estimated
    source = " by Vela's estimate" if measured is None else " on the NPU's counter"
    yield from _at_most("npu_cycles", limits.npu_cycles, cycles, shares.items(), source)


def judge_loss(limits: Limits, outputs: Sequence[OutputRow]) -> Iterator[Finding]:
    if limits.float_sqnr_db is None:
        return
    scored = [(row.float_sqnr_db, row) for row in outputs if row.float_sqnr_db is not None]
    if not scored:
        yield _unmeasured("float_sqnr_db", Stage.RUN, "no output can be compared with eager's")
        return
    sqnr, row = min(scored, key=lambda each: each[0])
    if sqnr < limits.float_sqnr_db:
        message = (
            f"float_sqnr_db is {sqnr:.1f}, limit {limits.float_sqnr_db:g} "
            f"({wording.output_label(row.output, row.method)}, sample {row.sample})"
        )
        stage = Stage.RUN if row.quantization_sqnr_db is None else Stage.QUANTIZE
        if stage is Stage.QUANTIZE:
            message += ". `etdrift advise` finds the layers that lose the most"
        yield _over_budget("float_sqnr_db", stage, sqnr, limits.float_sqnr_db, message)


def judge_metric(limits: Limits, figures: Figures) -> Iterator[Finding]:
    eager, runtime = figures.metric_eager, figures.metric_runtime
    floor, drop = limits.metric, limits.metric_drop
    if eager is None or runtime is None:
        reason = "the model has no `labels`, or its outputs have the wrong shape"
        for name, limit in (("metric", floor), ("metric_drop", drop)):
            if limit not in (None, AUTO):
                yield _unmeasured(name, Stage.RUN, reason)
        return
    quantized = "" if figures.metric_quantized is None else f", quantized {figures.metric_quantized:.4g}"
    scores = f"{figures.metric_name}: eager {eager:.4g}{quantized}, runtime {runtime:.4g}"
    fall = round(eager - runtime, 12)
    if floor is not None and not runtime >= floor:
        yield _over_budget("metric", Stage.RUN, runtime, floor, f"{scores}; the limit is `metric: {floor:g}`")
    if isinstance(drop, str):
        # The default applies only if the suite sets no lowest score with `metric`.
        allowed = allowed_fall(eager, figures, QUANTIZATION_SHARE)
        if floor is None and math.isfinite(eager) and not fall <= allowed:
            message = (
                f"{scores}; by default it may fall by {allowed:.3g} on these samples. "
                "To accept more, set `metric_drop` under `limits`"
            )
            finding = _over_budget("metric_drop", Stage.RUN, fall, allowed, message)
            yield finding.with_details(new_in=SAFE_DEFAULTS)
    elif drop is not None and not fall <= drop:
        message = f"{scores}; the limit is `metric_drop: {drop:g}`"
        yield _over_budget("metric_drop", Stage.RUN, fall, drop, message)


def judge_generations(limits: Limits, rows: Sequence[GenerationRow]) -> Iterator[Finding]:
    for name, sign in WORSE.items():
        if (limit := getattr(limits, name)) is None:
            continue
        if not rows:
            yield _unmeasured(name, Stage.RUN, "the model has no `generate`")
            continue
        row = worst_prompt(rows, name)
        if (value := getattr(row, name)) is not None and sign * value > sign * limit:
            message = f"{name} is {value:.4g} on prompt {row.prompt}, limit {limit:g}"
            if row.quantization_kl is not None:
                message += f". Quantization gives a kl of {row.quantization_kl:.3g}"
                message += f", and the backend {row.backend_kl:.3g}"
            by_quantization = (row.quantization_kl or 0) > row.backend_kl
            yield _over_budget(name, Stage.QUANTIZE if by_quantization else Stage.RUN, value, limit, message)


def _at_most(
    name: str, limit: int | None, figure: int | None, shares: Iterable[tuple[str, float]], source: str = ""
) -> Iterator[Finding]:
    if limit is not None and figure is None:
        yield _unmeasured(name, Stage.LOWER, _WHY_UNMEASURED[name])
    elif limit is not None and figure is not None and figure > limit:
        largest = nlargest(_LISTED, filter(itemgetter(1), shares), key=itemgetter(1))
        listed = ", ".join(f"{part} ({amount:,.0f})" for part, amount in largest)
        message = f"{name} is {figure:,}{source}, limit {limit:,}"
        message += f". The largest: {listed}" if listed else ""
        yield _over_budget(name, Stage.LOWER, figure, limit, message)


def _over_budget(name: str, stage: Stage, value: float, limit: float, message: str) -> Finding:
    return Finding(Kind.OVER_BUDGET, stage, message, code=name, details=Details(None, value, limit, name))


def _unmeasured(name: str, stage: Stage, reason: str) -> Finding:
    message = (
        f"the limit on {name} cannot be measured: {reason}. Set it on the targets or models that have it"
    )
    return Finding(Kind.ERROR, stage, message, code=name)


def _after_lower(attempt: Attempt) -> None:
    attempt.add(judge_size(attempt.case.limits, attempt.built), CheckName.LIMITS)


def _after_run(attempt: Attempt) -> None:
    cycles = attempt.result.figures.npu_cycles
    attempt.add(judge_cycles(attempt.case.limits, attempt.built, cycles), CheckName.LIMITS)


def _conclude(attempt: Attempt, _: Mapping[str, Any]) -> None:
    limits, result = attempt.case.limits, attempt.result
    if SPEC.applies(attempt.case, result) or attempt.outputs.metrics:  # a metric has a limit by default
        attempt.add(judge_loss(limits, result.outputs), CheckName.LIMITS)
        attempt.add(judge_generations(limits, result.generations), CheckName.LIMITS)
        attempt.conclude(CheckName.LIMITS, judge_metric(limits, result.figures))


def _looked_for(case: Case, result: CaseResult, key: FindingKey, details: Details, ran: bool) -> bool:
    """A failure's code is the name of its limit, which must still be set and measured."""
    unmeasured = any(each.code == key.code for each in result.failures)
    return ran and (key.code is None or (getattr(case.limits, key.code, None) is not None and not unmeasured))


SPEC = CheckSpec(
    name="limits",
    always=True,
    after=("outputs", "quantization"),
    applies=lambda case, _: case.limits != Limits(),
    after_lower=_after_lower,
    after_run=_after_run,
    conclude=_conclude,
    looked_for=_looked_for,
)
