"""The phrases and the order that every summary shares."""

import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml

from etdrift.case import CaseKey, DriftLimits
from etdrift.findings import IDLE_TARGET, FindingKey, Kind
from etdrift.history.analysis.changes import NOTHING, describe_cause
from etdrift.history.analysis.drift import bound_for
from etdrift.history.analysis.observation import is_acceptable
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.rows import FIRST_RUN, FindingRow, RunStatus, UnchangedRow
from etdrift.history.storage.store import Store, default_store
from etdrift.registry.runners import RUNNERS
from etdrift.toolchains.releases import looks_like_release
from etdrift.vocabulary import Status, Triage

Key = TypeVar("Key")
Value = TypeVar("Value")

# What needs attention most comes first.
_GROUP_TITLES = {
    Triage.NEW: "New failures",
    Triage.FLAKY: "Flaky failures",
    None: "Faults of the machine, which say nothing of the models",
    Triage.KNOWN: "Known failures",
    Triage.EXPECTED: "Expected failures",
}
_TRIAGE_ORDER = tuple(_GROUP_TITLES)
FAR_MARK, UNCHECKED_MARK, STAND_IN_MARK = "!", "?", "~"
CAVEATS = {FAR_MARK: "far from eager", UNCHECKED_MARK: "not fully checked", STAND_IN_MARK: "on a stand-in"}


@dataclass(frozen=True)
class FailureGroup:
    """The cases whose most urgent failure has one triage and one cause."""

    triage: Triage | None
    cause: str | None
    cases: Sequence[CaseSummary]
    further: bool = False  # an earlier group has its triage

    @property
    def title(self) -> str:
        another = ", with another cause" if self.further else ""
        return f"{_GROUP_TITLES[self.triage]}{another}: {counted(len(self.cases), 'case')}"

    @property
    def is_news(self) -> bool:
        return self.triage not in (Triage.KNOWN, Triage.EXPECTED)


def failure_groups(summary: RunSummary) -> list[FailureGroup]:
    firsts = ((most_urgent(case), case) for case in summary.cases if case.failures)
    groups = grouped(
        ((first.triage, None if first.triage is Triage.EXPECTED else first.cause), case)
        for first, case in firsts
    )
    keys = sorted(groups, key=lambda key: (_TRIAGE_ORDER.index(key[0]), -len(groups[key])))
    return [
        FailureGroup(*key, groups[key], further=index > 0 and keys[index - 1][0] is key[0])
        for index, key in enumerate(keys)
    ]


def group_of(summary: RunSummary, triage: Triage) -> FailureGroup:
    """All the cases whose most urgent failure has this triage, whatever its cause."""
    groups = (group for group in failure_groups(summary) if group.triage == triage)
    return FailureGroup(triage, None, [case for group in groups for case in group.cases])


def cases_by_urgency(summary: RunSummary) -> list[CaseSummary]:
    failing = [case for group in failure_groups(summary) for case in group.cases]
    rest = [case for case in summary.cases if not case.failures]
    return failing + sorted(rest, key=lambda case: not is_notable(case))


def is_notable(case: CaseSummary) -> bool:
    """Whether it is anything but a plain pass of an unchanged model."""
    edited = case.row.new_series not in (None, FIRST_RUN)
    said = case.findings or case.fixes or case.resumed or case.unseen or case.row.expected_passing
    return bool(said or edited or case.far_from_eager or case.status is not Status.PASS)


def by_urgency(findings: Sequence[FindingRow]) -> list[FindingRow]:
    return sorted(findings, key=lambda finding: _TRIAGE_ORDER.index(finding.triage))


def most_urgent(case: CaseSummary) -> FindingRow:
    return by_urgency(case.failures)[0]


def outcome(case: CaseSummary) -> str:
    """The status, or `expected` or `accepted` when that is all that failed."""
    if case.accepted and not case.failures:
        return "accepted"
    return "expected" if case.failed_as_expected else case.status.value


def caveat(case: CaseSummary) -> str:
    """The marks of CAVEATS that apply to a case that passed."""
    marks = {FAR_MARK: case.far_from_eager, UNCHECKED_MARK: case.unchecked, STAND_IN_MARK: case.stand_in}
    return "".join(mark for mark, applies in marks.items() if applies and case.status is Status.PASS)


def caveats(summary: RunSummary) -> str:
    marks = Counter(mark for case in summary.cases for mark in caveat(case))
    return ", ".join(f"{marks[mark]:,} {words}" for mark, words in CAVEATS.items() if marks[mark])


def tally(summary: RunSummary) -> str:
    """Such as "10 passed, 2 failed (1 new), 1 skipped"."""
    counts = Counter(map(outcome, summary.cases))
    words = {
        Status.PASS: "passed",
        Status.FAIL: "failed",
        Status.ERROR: "erred",
        "expected": "failed as expected",
        "accepted": "accepted",
        Status.SKIPPED: "skipped",
    }
    words[Status.PASS] += f" ({said})" if (said := caveats(summary)) else ""
    parts = [f"{counts[name]} {word}" for name, word in words.items() if counts[name]]
    if summary.unchanged:
        failing = f" ({len(summary.still_failing)} still failing)" if summary.still_failing else ""
        parts.append(f"{len(summary.unchanged)} not run again{failing}")
    if missing := summary.missing:
        parts.append(f"{missing} {'lost' if summary.run.status is RunStatus.FINISHED else 'not run'}")
    if summary.run.dropped_cases:
        parts.append(f"{summary.run.dropped_cases} dropped from history")
    new, fixed = _triages(summary)[Triage.NEW], sum(bool(case.fixes) for case in summary.cases)
    news = [text for count, text in ((new, counted(new, "new failure")), (fixed, f"{fixed} fixed")) if count]
    return (", ".join(parts) or "no cases") + (f" ({', '.join(news)})" if news else "")


def last_result(row: UnchangedRow) -> str:
    passed = "passed, not fully checked," if row.unchecked else "passed"
    outcome = row.open_failure or (passed if row.last_status is Status.PASS else "failed as expected")
    return f"{outcome} in run {row.last_run_id}"


def headline(finding: FindingRow) -> str:
    """Such as "mismatch at run, known since 2026-03-02"."""
    what = finding.what
    if finding.triage is None:
        return f"{what}, a fault of the machine"
    if finding.triage in (Triage.NEW, Triage.EXPECTED) or finding.since is None:
        return f"{what}, {finding.triage}"
    data = finding.data
    frequency = f", in {data.seen} of {counted(data.looked, 'run')}" if data.looked else ""
    return f"{what}, {finding.triage} since {finding.since:%Y-%m-%d}{frequency}"


def placed(finding: FindingRow) -> str:
    return headline(finding) + (f", layer {finding.layer}" if finding.layer else "")


def cause_line(finding: FindingRow) -> str | None:
    if finding.cause is None:
        return None
    label = "changed" if finding.triage is Triage.NEW else "changed when it began"
    cause = explained(finding.cause)
    if finding.kind.traits.unsteady:
        return f"it can show by chance, so it may be older than this. {label.capitalize()}: {cause}"
    return f"{label}: {describe_cause(cause, finding.first_stage)}"


def explained(cause: str) -> str:
    """Spells out an empty cause. It does not blame nondeterminism: a file that a pass reads is as likely."""
    return cause.replace(NOTHING, "nothing on record", 1) if cause.partition(";")[0] == NOTHING else cause


def verdict(summary: RunSummary) -> str:
    """The few words that a report opens with."""
    others, dropped = len(summary.open_elsewhere), summary.run.dropped_cases
    accepted = sum(outcome(case) == "accepted" for case in summary.cases)
    parts = (
        _gravest(summary),
        accepted and f"{counted(accepted, 'case')} accepted",
        others and f"{counted(others, 'other case')} still failing",
        summary.unchanged and f"{counted(len(summary.unchanged), 'case')} not run again",
        dropped and f"{counted(dropped, 'case')} dropped from history",
        caveats(summary),
    )
    return "; ".join(part for part in parts if part)


def tone(summary: RunSummary) -> str:
    """The colour of the verdict. Only a new failure makes it `bad`."""
    if _triages(summary)[Triage.NEW]:
        return "bad"
    unseen = any(each.finding.triage is not Triage.EXPECTED for case in summary.cases for each in case.unseen)
    return "warn" if summary.exit_status() or summary.open_elsewhere or unseen else "good"


def _triages(summary: RunSummary) -> Counter[Triage | None]:
    """Counts cases and not findings, since one wrong layer has several."""
    return Counter(triage for case in summary.cases for triage in {each.triage for each in case.failures})


def _gravest(summary: RunSummary) -> str:
    triages = _triages(summary)
    if summary.run.status is not RunStatus.FINISHED:
        return "still running" if summary.run.status is RunStatus.RUNNING else "interrupted"
    for triage in (Triage.NEW, Triage.FLAKY):
        if triages[triage]:
            return counted(triages[triage], f"{triage} failure")
    if triages[None] or summary.missing:
        return "not every case could run"
    if any(case.lost_its_failures for case in summary.cases):
        return "some results are lost"
    if known := triages[Triage.KNOWN] + len(summary.still_failing):
        return f"no new failure, {known:,} known"
    if summary.unchanged and not summary.cases:
        return "nothing has changed"
    if all(case.status is Status.SKIPPED for case in summary.cases):
        return "nothing ran"
    if summary.open_elsewhere or summary.run.dropped_cases:
        return "no new failure"
    if not triages and any(case.accepted for case in summary.cases):
        return "no open failure"
    return "no unexpected failure" if triages else "no failure"


def run_facts(summary: RunSummary) -> list[str]:
    run = summary.run
    versions = sorted({case.row.executorch_version for case in summary.cases if case.row.executorch_version})
    facts = [f"{run.started_at:%Y-%m-%d %H:%M} UTC"]
    if versions:
        facts.append(f"ExecuTorch {', '.join(versions)}")
    used = {case.figures.runner for case in summary.cases}
    facts += [each.headline for each in RUNNERS if each.headline and each.name in used]
    if run.git_commit:
        edits = " with edits" if run.git_dirty else ""
        facts.append(f"{run.git_branch or 'commit'} {run.git_commit[:8]}{edits}")
    if run.status is not RunStatus.FINISHED:
        facts.append(run.status.value)
    return facts


def details(finding: FindingRow, said_cause: str | None = "") -> list[str]:
    """The lines that follow a finding's message. They do not repeat `said_cause`, which a heading has."""
    if finding.cause == said_cause and not finding.expected_reason:
        return [f"the build first differs at {finding.first_stage}"] if finding.first_stage else []
    reason = finding.expected_reason and f"expected: {finding.expected_reason}"
    return [line for line in (reason, cause_line(finding)) if line]


def entry_to_paste(case: CaseSummary, finding: FindingRow) -> str | None:
    """The entry of `expected` that excuses this failure and no other, as YAML or, for `verify`, as Python."""
    idle = finding.kind is Kind.UNCHECKED and finding.code in IDLE_TARGET
    if finding.machine_fault or finding.kind.traits.from_history or idle:
        return None  # `accept` and `allow_idle_target` are for those
    model, target, toolchain = case.key
    data, unsteady = finding.data, finding.kind.traits.unsteady
    keys = {
        "model": model,
        "target": target,
        # A suite may name any release, and no Python that only the command line gave.
        "toolchain": toolchain if looks_like_release(toolchain) else None,
        "kind": finding.kind,
        "stage": finding.stage,
        "layer": finding.layer,
        "code": None if unsteady or finding.kind is Kind.CRASH else finding.code,  # theirs varies
        "bound": bound_for(data.value, data.unit, DriftLimits(), case.figures),
        "reason": finding.expected_reason or "WHY",
    }
    entry = {key: str(value) for key, value in keys.items() if value is not None}
    if case.in_memory:
        return json.dumps(entry, ensure_ascii=False)
    return f"- {{{', '.join(f'{key}: {_yaml_text(value)}' for key, value in entry.items())}}}"


def _yaml_text(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][\w.@+-]*", text) and yaml.safe_load(text) == text
    return text if plain else json.dumps(text, ensure_ascii=False)


def accuracy(case: CaseSummary) -> str:
    """The figure in a cell of the matrix."""
    sqnr = case.row.float_sqnr_db
    if sqnr is None or case.failed_as_expected:
        return ""
    return _decibels(sqnr) + median(case) + (f" {marks}" if (marks := caveat(case)) else "")


def median(case: CaseSummary) -> str:
    """The text that follows the worst sample's figure, where that is not typical."""
    typical = case.typical_sqnr_db
    return "" if typical is None else f", median {_decibels(typical).removesuffix(' dB')}"


def _decibels(sqnr: float) -> str:
    return "exact" if sqnr == math.inf else f"{sqnr:z.0f} dB"


def store_flag(store: Store, *, elsewhere: bool = False) -> str:
    """Empty if a command typed here would find the store. `elsewhere` is for one typed in another shell."""
    if elsewhere:
        return f" --store {shlex.quote(str(store.path))}"
    return "" if store.path == default_store() else f" --store {shlex.quote(str(near(store.path)))}"


def near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def next_commands(case: CaseSummary) -> dict[str, str]:
    """The commands to offer for a case, by their purpose."""
    failures = [each.key for each in case.failures if not each.machine_fault]
    found = failure_commands(
        case.key, case.owner.run_id, failures, in_memory=case.in_memory, gate=case.row.lineage.gate
    )
    return found if "reproduce" in found else {"over time": trend_command(case.row.suite, case.key), **found}


def failure_commands(
    key: CaseKey, run_id: str, failures: Sequence[FindingKey], *, in_memory: bool, gate: bool
) -> dict[str, str]:
    """Drift and budgets have no reproducer."""
    model, target, toolchain = key
    if any(each.scenario for each in failures) and not in_memory:
        chosen = [] if toolchain == "current" else ["--toolchain", toolchain]
        return {"reproduce": shlex.join(["etdrift", "repro", model, target, *chosen, "--run", run_id])}
    # A gate's baselines are in another store, where only a run of its own can be accepted.
    if any(is_acceptable(each.kind, each.code) for each in failures) and not gate:
        only = shlex.join(["--model", model, "--target", target, "--toolchain", toolchain])
        return {"if intended": f"etdrift accept {run_id} {only} --reason WHY"}
    return {}


def trend_command(suite: str, key: CaseKey) -> str:
    chosen = [] if key.toolchain == "current" else ["--toolchain", key.toolchain]
    return shlex.join(["etdrift", "trend", key.model, key.target, *chosen, "--suite", suite])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def grouped(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
