"""What a check declares, and which checks a case has."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from etdrift.case import Case
from etdrift.findings import Details, Finding, FindingKey
from etdrift.registry.discovery import Registry, Spec
from etdrift.results import CaseResult

# History's own check, and codes of `unchecked` findings. A check that breaks off has its name as that code.
_TAKEN_NAMES = ("drift", "constant", "once", "random", "skipped", "uncompared", "unwatched")


@dataclass(frozen=True)
class Failure:
    """What a `judge` yields. History knows a failure by its code and layer, so only the message may vary."""

    message: str
    code: str | None = None
    layer: str | None = None


def _nothing(*_: object) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class CheckSpec(Spec):
    """A plug-in gives `name`, `implementation`, `judge` and `options`. The rest is for built-in checks."""

    kind = "check"

    # With a judge: `module:function`, from a `ProgramRun` to plain data. Else its `WorkerCall`s' module.
    implementation: str = ""
    judge: Callable[[Any, Any], Iterable[Failure]] | None = None  # takes that data, and its `options`

    default: bool = False  # it runs unless the suite's `checks` leaves it out
    always: bool = False  # no suite can switch it off
    after: tuple[str, ...] = ()  # the checks that go first: it reads their results, or is listed after them
    last: bool = False  # it may cost the case its worker
    repeats: Callable[[Case], int] = lambda _: 1  # how often it needs the first run to execute each sample

    # The pipeline calls these with the case's `Attempt`, in this order.
    after_export: Callable[[Any, Any], None] = _nothing  # also takes the graph's comparisons with eager
    after_quantize: Callable[[Any], None] = _nothing
    after_lower: Callable[[Any], None] = _nothing
    after_run: Callable[[Any], None] = _nothing
    after_failed_run: Callable[[Any], None] = _nothing
    measure: Callable[[Any], object] = _nothing
    conclude: Callable[[Any, Mapping[str, Any]], None] = _nothing  # also takes each `measure`'s result
    rebuild: str | None = None  # module:function

    # Whether the case has a row for it even if it never got as far as the check.
    applies: Callable[[Case, CaseResult], object] = _nothing
    # The reason in its row if it was never concluded. Also takes the usual one: where the case ended.
    why_not_run: Callable[[CaseResult, str], str] = lambda _, usual: usual
    shares_finding: Callable[[Finding], object] = _nothing  # another check raised it, and it fails this too
    # Whether a run looked where an earlier failure was, given whether the check ran. Only then is it fixed.
    looked_for: Callable[[Case, CaseResult, FindingKey, Details, bool], bool] | None = None
    any_stage: bool = False  # whenever it ran, it looked for its failures of every stage
    assigns_fault: bool = False  # only a run with this check can fix a mismatch that has `fault_of`

    def __post_init__(self) -> None:
        if self.judge and self.name in _TAKEN_NAMES:
            raise ValueError(f"etdrift's findings use the word {self.name!r}, so a check needs another name")


CHECKS = Registry("etdrift.checks", CheckSpec)


def checks_of(case: Case) -> list[CheckSpec]:
    """In the order in which they run."""
    needs = {each.name: () if each.plugin else each.after for each in CHECKS}
    ordered = (CHECKS[name] for name in TopologicalSorter(needs).static_order())
    chosen = (each for each in ordered if each.name in case.checks or (each.always and not each.plugin))
    return sorted(chosen, key=lambda each: (each.last, bool(each.plugin)))


def rebuilding(case: Case) -> set[str]:
    """The names of the case's checks that build it again."""
    return {name for name in case.checks if CHECKS[name].rebuild}
