"""Moves baselines. An acceptance is one more row: nothing that was recorded changes."""

import getpass
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from etdrift.errors import UserError
from etdrift.history.queries.summary import CaseSummary, summarize_run
from etdrift.history.storage.batches import BatchWriter
from etdrift.history.storage.database import Database
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import AcceptanceRow
from etdrift.history.storage.runs import find_run, reading
from etdrift.history.storage.store import Store
from etdrift.support.suggestions import suggestion

# In CI the account is the runner's, and one of these names the person.
_ACTOR_VARIABLES = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")


@dataclass(frozen=True)
class Selection:
    """Names or globs. An empty list selects all."""

    models: Sequence[str] = ()
    targets: Sequence[str] = ()
    toolchain: str | None = None
    suite: str | None = None

    @property
    def patterns(self) -> dict[str, Sequence[str]]:
        toolchains = [self.toolchain] if self.toolchain else []
        return {"model": self.models, "target": self.targets, "toolchain": toolchains}


@dataclass(frozen=True)
class Acceptance:
    run_id: str
    by: str
    accepted: Sequence[CaseSummary]
    unmeasured: Sequence[CaseSummary]  # selected, but they did not run


def accept(store: Store, run_name: str | None, selection: Selection, reason: str) -> Acceptance:
    if not reason.strip():
        raise UserError("--reason is empty; say why these results are right, for whoever reads the history")
    with reading(store) as database:
        run = find_run(database, run_name or _latest_run_with(database, selection), selection.suite)
        cases = _selected(summarize_run(database, run).cases, selection, run.run_id)
    if run.against:
        raise UserError(f"run {run.run_id} took its baseline from {run.against}; accept a run of that store")
    measured = [case for case in cases if case.figures.runner and case.row.series]
    if not measured:
        raise UserError(f"none of these cases executed in run {run.run_id}, so none can be a baseline")
    now, by = datetime.now(UTC), _who()
    rows = [
        AcceptanceRow(case.owner, run.suite, str(case.row.series), now, by, redact(reason))
        for case in measured
    ]
    BatchWriter(store, "accept").add("acceptances", rows)
    return Acceptance(run.run_id, by, measured, [case for case in cases if case not in measured])


def _latest_run_with(database: Database, selection: Selection) -> str | None:
    fitting = [
        each
        for each in database.rows("case_names")
        if selection.suite in (None, each["suite"])
        and all(_fits(each[column], patterns) for column, patterns in selection.patterns.items())
    ]
    return max(fitting, key=lambda each: each["case_id"])["run_id"] if fitting else None


def _selected(cases: Sequence[CaseSummary], selection: Selection, run_id: str) -> Sequence[CaseSummary]:
    for column, patterns in selection.patterns.items():
        names = sorted({getattr(case.key, column) for case in cases})
        for pattern in patterns:
            if not any(_fits(name, [pattern]) for name in names):
                raise UserError(f"run {run_id} has no {column} {pattern}; {suggestion(pattern, names)}")
        cases = [case for case in cases if _fits(getattr(case.key, column), patterns)]
    return cases


def _fits(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _who() -> str:
    if actor := next((os.environ[name] for name in _ACTOR_VARIABLES if os.environ.get(name)), None):
        return actor
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
