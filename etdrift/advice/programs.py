"""Builds and runs a case with other options, to see what they really give and cost."""

from dataclasses import replace
from statistics import fmean

from etdrift.advice.result import ProgramFigures
from etdrift.case import Case, Limits, Quantization, Target
from etdrift.history.analysis.drift import median_sample, worst
from etdrift.history.storage.redaction import redact
from etdrift.pipeline.job import Job, discard, run_job
from etdrift.pipeline.workers import Workers
from etdrift.registry.backends import backend_of
from etdrift.vocabulary import Check


def with_options(target: Target, options: Quantization) -> Target:
    keys, for_int16 = dict(target.options), backend_of(target).keys_for_int16
    keys |= for_int16(keys) if for_int16 and (options.int16 or options.equalize) else {}
    return replace(target, quantization=options, options=keys)


def built_and_run(case: Case, workers: Workers) -> ProgramFigures:
    """On the half of the samples that the search does not see, if they can be split."""
    plain = replace(
        case,
        model=replace(case.model, half=1),
        checks=frozenset({Check.OUTPUTS}),
        limits=Limits(metric_drop=None),  # the goal judges the metric
        allow_idle_target=True,
    )
    result = run_job(Job(plain), workers)
    discard(result, workers)
    figures = result.figures
    failures = [redact(f"{each.kind}: {each.message}") for each in result.failures]
    agreements = [row.top1_agreement for row in result.outputs if row.top1_agreement is not None]
    return ProgramFigures(
        figures.runner,
        figures.metric_runtime,
        worst([row.float_sqnr_db for row in result.outputs]),
        median_sample(result.outputs),
        figures.npu_cycles_estimated,
        figures.sram_bytes,
        figures.flash_bytes,
        figures.pte_bytes,
        figures.cpu_ops,
        figures.cpu_macs,
        (*failures, *([f"skipped: {result.skip_reason}"] if result.skip_reason else [])),
        fmean(agreements) if agreements else None,
        figures.metric_eager,
    )
