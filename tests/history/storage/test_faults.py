"""A store under real faults: SIGKILL before each change to its files, and writes that the kernel refuses."""

import shutil
import signal
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import pytest

from etdrift.history.recording import begin_run, resume_run
from etdrift.history.storage import compaction
from etdrift.history.storage.store import Store
from tests.history.nights import case, night, query, request
from tests.history.storage import victim
from tests.history.storage.victim import LEAN, PROGRAM_BYTES, RESULTS, Ending, Victims

pytestmark = pytest.mark.thorough

# A case that is there twice, or in part, has another number of layers. A run with no case has a row too.
HISTORY = """
SELECT model, runs.status, count(layer)
FROM runs LEFT JOIN (FROM cases FULL JOIN layers USING (run_id, model)) USING (run_id)
GROUP BY run_id, model, runs.status ORDER BY run_id, model
"""
OLD = [("old", "finished", 3)] * 2
# A step takes half a second, so `make test` tries some and `make test-journeys` all.
STRIDES = [pytest.param(6, id="some"), pytest.param(1, id="all", marks=pytest.mark.journeys)]


@pytest.fixture(scope="module")
def victims() -> Iterator[Victims]:
    with victim.started() as started:
        yield started


@pytest.fixture(scope="module")
def fresh(tmp_path_factory: pytest.TempPathFactory) -> Callable[[], Store]:
    """Gives a store of two nights. It is always at one path, so that its views need no rebuilding."""
    folder = tmp_path_factory.mktemp("faults")
    store = Store.create(folder / "store")
    for _ in OLD:
        night(store, LEAN, case("old"))
    original = shutil.copytree(store.path, folder / "original")

    def restored() -> Store:
        shutil.rmtree(store.path)
        shutil.copytree(original, store.path)
        return store

    return restored


def killed_at_each_step(
    victims: Victims, fresh: Callable[[], Store], job: str, stride: int
) -> Iterator[tuple[Store, Ending]]:
    for step in count(stride, stride):
        store = fresh()
        ending = victims.run(job, store, kill_at=step)
        if ending.exit_code != -signal.SIGKILL:
            assert ending.exit_code == 0, ending.lines
            assert step > 15, "the steps of the job were not seen"
            return
        yield store, ending


def rows(models: list[str], status: str) -> list[tuple[str | None, str, int]]:
    return [(model, status, 3) for model in models] or [(None, status, 0)]


@pytest.mark.parametrize("stride", STRIDES)
def test_a_run_that_is_killed_at_any_step_keeps_its_finished_cases(
    victims: Victims, fresh: Callable[[], Store], stride: int
) -> None:
    whole, seen = OLD + rows(list(RESULTS), "finished"), set()
    for store, ending in killed_at_each_step(victims, fresh, "record", stride):
        history = query(store, HISTORY)
        if history == OLD:  # it had not written its own row yet
            assert not ending.lines
            next_run = begin_run(store, request(store, [case(name) for name in RESULTS]))
        elif history == whole:  # it was tidying up
            assert ending.lines == list(RESULTS)
            continue
        else:
            assert history == OLD + rows(ending.lines, "interrupted")
            seen.add(len(ending.lines))
            next_run = resume_run(store, "nightly")
        with next_run as run:
            for planned in run.remaining:
                run.record(planned, RESULTS[planned.model.name])
        assert query(store, HISTORY) == whole
        assert [path.stat().st_size for path in store.path.glob("programs/*.pte")] == [PROGRAM_BYTES]
    assert seen >= ({0, 1, 2} if stride == 1 else {1})


@pytest.mark.parametrize("stride", STRIDES)
def test_a_merge_that_is_killed_at_any_step_loses_and_doubles_nothing(
    victims: Victims, fresh: Callable[[], Store], monkeypatch: pytest.MonkeyPatch, stride: int
) -> None:
    for store, _ in killed_at_each_step(victims, fresh, "merge", stride):
        assert query(store, HISTORY) == OLD
        with monkeypatch.context() as patch:
            patch.setattr(compaction, "FAN_IN", 2)
            victim.merge_fully(store)
        assert [path.name[:8] for path in store.tables.glob("layers/[0-9]*.parquet")] == ["1-merged"]
        assert night(store, LEAN, case("old")).row.previous_run_id
        assert query(store, HISTORY) == [*OLD, OLD[0]]


@pytest.mark.parametrize(
    ("file_bytes", "finished"),
    [(0, None), (4_000, []), (PROGRAM_BYTES // 2, ["a"])],
    ids=["nothing, even in the temporary folder", "a table", "a program"],
)
def test_a_refused_write_is_one_message_and_loses_nothing(
    victims: Victims, fresh: Callable[[], Store], file_bytes: int, finished: list[str] | None
) -> None:
    store = fresh()
    ending = victims.run("record", store, file_bytes=file_bytes)
    *recorded, message = ending.lines
    assert (ending.exit_code, recorded) == (3, finished or [])
    assert message.startswith(f"etdrift: cannot write to the store {store.path}: File too large")
    assert not list(store.path.rglob("*.partial"))
    assert query(store, HISTORY) == OLD + ([] if finished is None else rows(finished, "interrupted"))
    assert victims.run("record", store).exit_code == 0


def test_a_refused_merge_is_left_for_the_next_run(victims: Victims, fresh: Callable[[], Store]) -> None:
    store = fresh()
    before = set(store.tables.glob("*/*"))
    ending = victims.run("maintenance", store, file_bytes=4_000)
    assert ending.exit_code == 0 and "was left for the next run" in ending.lines[0]
    assert set(store.tables.glob("*/*")) == before and not list(store.path.glob("merges/*"))
    assert query(store, HISTORY) == OLD


def test_with_no_room_anywhere_history_answers_and_can_be_pruned(
    victims: Victims, fresh: Callable[[], Store], tmp_path: Path
) -> None:
    store = Store.open(shutil.copytree(fresh().path, tmp_path / "moved"))  # so its views are out of date
    (store.path / "programs").mkdir()
    (store.path / "programs" / f"{'0' * 64}.pte").write_bytes(b"x")
    shown, pruned, refused = (
        victims.run(command, store, file_bytes=0)
        for command in ("show", "prune --yes", f"report --output {tmp_path / 'run.md'}")
    )
    assert shown.exit_code == 0 and "1 passed" in shown.lines
    assert (pruned.exit_code, pruned.lines[-1]) == (0, "Freed 1 byte")
    assert refused.exit_code == 3 and "make room" in refused.lines[0]
