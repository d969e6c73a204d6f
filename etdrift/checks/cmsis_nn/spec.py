"""`cmsis_nn_calls` judges the kernel calls in the .pte. `cmsis_nn_kernels` says whether they were run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from etdrift.backends.cortex_m.cores import DEFAULT_CORE
from etdrift.case import Case
from etdrift.checks.cmsis_nn import REVIEW_CALLS, BadCall
from etdrift.checks.cmsis_nn.faults import LAST_FIX
from etdrift.findings import SAFE_DEFAULTS, Details, Finding, Kind
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.backends import Feature, backend_of
from etdrift.registry.checks import CheckSpec
from etdrift.registry.runners import RUNNERS, Capability, runner_of
from etdrift.results import CaseResult
from etdrift.vocabulary import CheckName, Stage


def _calls_cmsis_nn(case: Case, _: CaseResult) -> bool:
    return backend_of(case.target).has(Feature.CMSIS_NN)


def _review(attempt: Attempt) -> None:
    if not _calls_cmsis_nn(attempt.case, attempt.result):
        return
    target = attempt.case.target
    # A device's own outputs show whether its firmware has a fix.
    assumed = LAST_FIX if runner_of(target).has(Capability.EXTERNAL) else None
    core, release = target.options.get("core") or DEFAULT_CORE, target.options.get("cmsis_nn") or assumed
    with attempt.optional(CheckName.CMSIS_NN_CALLS, "the calls of CMSIS-NN were not checked"):
        review = REVIEW_CALLS(attempt.worker, core, release)
        left_out = "; ".join(review.left_out) or None
        attempt.conclude(CheckName.CMSIS_NN_CALLS, judge_calls(review.bad_calls), left_out)


def judge_calls(bad_calls: Iterable[BadCall]) -> Iterator[Finding]:
    """One finding for each rule and layer. A shipped program's layers are unknown, so its calls share one."""
    alike = defaultdict(list)
    for each in bad_calls:
        alike[each.code, each.layer].append(each)
    for (code, layer), (first, *others) in alike.items():
        where = f"layer {layer}" if layer else f"instruction {first.instruction} of {first.method}"
        message = f"{where}{f', and {len(others):,} more' if others else ''}: {first.text}"
        details = Details(method=first.method, new_in=SAFE_DEFAULTS)
        code = f"{CheckName.CMSIS_NN_CALLS}/{code}"
        yield Finding(Kind.CHECK_FAILED, Stage.LOWER, message, layer, code, details=details)


def _note_device(attempt: Attempt) -> None:
    if _calls_cmsis_nn(attempt.case, attempt.result) and attempt.runner.has(Capability.EXTERNAL):
        attempt.conclude(CheckName.CMSIS_NN_KERNELS)


def _why_no_kernels(result: CaseResult, stopped: str) -> str:
    stand_in = result.figures.runner and RUNNERS[result.figures.runner].stands_in_for
    return stand_in or f"CMSIS-NN's kernels did not run: {stopped}"


CALLS = CheckSpec(
    name="cmsis_nn_calls",
    implementation="etdrift.checks.cmsis_nn.measure",
    always=True,
    applies=_calls_cmsis_nn,
    after_lower=_review,
)
KERNELS = CheckSpec(
    name="cmsis_nn_kernels",
    always=True,
    applies=_calls_cmsis_nn,
    after_run=_note_device,
    why_not_run=_why_no_kernels,
)
