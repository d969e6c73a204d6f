"""Finds runs, and tells those that are alive from those whose process has died.

A live run holds the lock of running/RUN_ID. The kernel releases it however the process ends.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from etdrift.case import CaseKey
from etdrift.errors import MachineError, UserError
from etdrift.history.storage.database import Database
from etdrift.history.storage.files import locked
from etdrift.history.storage.rows import RunRow, RunStatus
from etdrift.history.storage.schema import from_columns
from etdrift.history.storage.store import RUN_ID, Store

# Held while a run's lock is made, probed or removed, so that a probe never meets one half made.
_GUARD = "running.lock"


@contextmanager
def reading(store: Store) -> Iterator[Database]:
    """How every command opens history."""
    with closing(Database(store)) as database:
        mark_dead_runs(database)
        yield database


def list_runs(database: Database, suite: str | None = None, status: RunStatus | None = None) -> list[RunRow]:
    """Newest first."""
    rows = database.rows("runs", run_id=None, suite=suite)
    return [from_columns(RunRow, row) for row in rows if status in (None, row["status"])]


def find_run(database: Database, name: str | None, suite: str | None = None) -> RunRow:
    """`name` is an id, its start or end, `latest` or `previous`. None is the latest."""
    latest = not name or name == "latest"
    if exact := database.rows("latest_run" if latest else "runs", run_id=name, suite=suite):
        return from_columns(RunRow, exact[0])
    runs = list_runs(database, suite)
    if not runs:
        what = f"no run of the suite {suite}" if suite else "no run yet"
        raise UserError(f"{database.store.path} has {what}; record one with `etdrift run SUITE`")
    if not name or latest:  # it began a moment ago
        return runs[0]
    if name == "previous":
        # Of the latest run's suite, if that has an earlier run.
        if not (found := [run for run in runs if run.suite == runs[0].suite][1:2] or runs[1:2]):
            raise UserError(f"there is no run before {runs[0].run_id}, so none is `previous`")
    else:
        found = [run for run in runs if run.run_id.startswith(name) or run.run_id.endswith(name)]
    if len(found) == 1:
        return found[0]
    examples = ", ".join(run.run_id for run in (found or runs)[:3])
    if found:
        raise UserError(f"{name} fits {len(found)} runs, such as {examples}; give more of the id")
    raise UserError(f"there is no run {name}; the latest are {examples}")


@contextmanager
def alive(store: Store, run_id: str) -> Iterator[None]:
    """The lock's file stays behind, and tells the next command to look at how the run ended."""
    with ExitStack() as stack:
        with store.writing(), locked(store.path / _GUARD):
            if not stack.enter_context(locked(store.path / "running" / run_id, wait=False)):
                raise UserError(f"run {run_id} is still going in another process")
        yield


def unsettled_runs(store: Store) -> frozenset[str]:
    """The runs that may still write to the store."""
    return frozenset(filter(RUN_ID.fullmatch, (path.name for path in (store.path / "running").glob("*"))))


def mark_dead_runs(database: Database) -> None:
    store = database.store
    if store.read_only:
        return
    for run_id in unsettled_runs(store):
        lock = store.path / "running" / run_id
        # On a full disk the mark can wait, and the question is still answered.
        with suppress(OSError, MachineError), locked(store.path / _GUARD), locked(lock, wait=False) as dead:
            if dead:
                _mark_interrupted(database, run_id)
                lock.unlink()


def _mark_interrupted(database: Database, run_id: str) -> None:
    for row in database.rows("runs", run_id=run_id, suite=None):
        if (run := from_columns(RunRow, row)).status is RunStatus.RUNNING:
            from etdrift.history.storage.batches import BatchWriter  # PyArrow is slow to import

            marked = replace(run, status=RunStatus.INTERRUPTED, written_at=datetime.now(UTC))
            BatchWriter(database.store, run_id).add("runs", [marked])


def planned_keys(store: Store, run_id: str) -> list[CaseKey]:
    """The cases of an unfinished run. Empty when its plan is gone or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        cases = json.loads(store.plan(run_id).read_bytes())["cases"]
        return [CaseKey(*(case[part]["name"] for part in CaseKey._fields)) for case in cases]
    return []
