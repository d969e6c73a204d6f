import os
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest

from etdrift.case import DriftLimits, Limits
from etdrift.errors import UserError
from etdrift.history.queries.case_details import find_case
from etdrift.history.queries.summary import read_run
from etdrift.history.storage import compaction
from etdrift.history.storage.artifacts import delete, expired_artifacts
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from tests.history.nights import MISMATCH, case, copy_of_format_1, night, query, result

COUNTS = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM cases), (SELECT count(*) FROM layers)"
WHOLE = [(3, 6, 18)]


@pytest.fixture
def old(tmp_path: Path) -> Store:
    return copy_of_format_1(tmp_path / "it's [a] k=v {stóre}")


def test_format_1_opens_whole_and_takes_new_runs(old: Store) -> None:
    assert query(old, COUNTS) == WHOLE
    ffn, cnn = read_run(old).cases
    assert [(each.kind, each.triage) for each in (*ffn.failures, *cnn.failures)] == [
        ("mismatch", "known"),
        ("drift", "known"),
    ]
    as_stored = replace(case("cnn"), limits=Limits(metric_drop=None), drift=DriftLimits(metric=None))
    assert find_case(old, "cnn", "xnnpack-int8").case == as_stored
    assert night(old, result(release="1.7.0")).fixes[0].finding.kind == "mismatch"


def test_a_moved_store_answers_any_client_which_blocks_no_run(old: Store, tmp_path: Path) -> None:
    query(old, "SELECT 1")
    moved = Store.open(old.path.rename(tmp_path / "moved"))
    ((path,),) = query(moved, "SELECT pte_path FROM latest WHERE model = 'ffn'")
    assert Path(path).read_bytes() == b"program 40.0"
    with duckdb.connect(moved.database, read_only=True) as client:
        night(moved, result())
        assert client.execute("SELECT count(*) FROM cases").fetchall() == [(7,)]


def test_a_copy_of_a_store_has_its_own_history(old: Store, tmp_path: Path) -> None:
    query(old, "SELECT 1")
    copy = Store.open(shutil.copytree(old.path, tmp_path / "copy"))
    night(copy, result())
    assert (query(old, COUNTS), query(copy, COUNTS)) == (WHOLE, [(4, 7, 21)])


def test_what_is_not_our_store_is_refused(old: Store, tmp_path: Path) -> None:
    (old.path / "format.json").write_text('{"format": 2}')
    (tmp_path / "artifacts").mkdir()
    for opener, path, message in (
        (Store.open, old.path, "has format 2"),
        (Store.create, old.path, "has format 2"),
        (Store.open, tmp_path, "no history"),
        (Store.create, tmp_path, "not a store"),
    ):
        with pytest.raises(UserError, match=message):
            opener(path)


@pytest.mark.parametrize(
    ("table", "harm", "left"),
    [
        ("layers", "cut", (3, 6, 12)),
        ("layers", "overwritten", (3, 6, 12)),
        ("cases", "empty", (3, 4, 18)),
        ("commits", "cut", (3, 6, 18)),
    ],
)
def test_a_damaged_file_is_named_and_set_aside(
    old: Store, caplog: pytest.LogCaptureFixture, table: str, harm: str, left: tuple[int, ...]
) -> None:
    path = min(old.tables.glob(f"{table}/0-*"))
    content = path.read_bytes()
    damaged = {"cut": content[:100], "empty": b"", "overwritten": bytes(len(content) - 8) + content[-8:]}[
        harm
    ]
    path.write_bytes(damaged)
    assert query(old, COUNTS) == [left]
    assert path.name in caplog.text
    assert [each.read_bytes() for each in (old.path / "damaged").iterdir()] == [damaged]


def test_a_read_only_store_is_read_around_its_damage(old: Store) -> None:
    path = min(old.tables.glob("layers/0-*"))
    path.write_bytes(b"")
    assert query(replace(old, read_only=True), COUNTS) == [(3, 6, 12)]
    assert path.exists()


@pytest.mark.parametrize(
    "statement",
    [
        "COPY (SELECT 1) TO '{file}'",
        "WITH a AS (COPY (SELECT 1) TO '{file}') SELECT 1",
        "SELECT 1; COPY (SELECT 1) TO '{file}'",
        "FROM json_execute_serialized_sql(json_serialize_sql("
        "'WITH a AS (COPY (SELECT 1) TO ''{file}'') SELECT 1'))",
        "FROM query('SELECT 1')",
        "DROP VIEW cases",
        "SET enable_external_access = true",
        "FROM read_text('{outside}')",
        "FROM read_text('{file.parent}/../outside.txt')",
        "ATTACH '{file}' (TYPE duckdb)",
        "EXPORT DATABASE '{file}'",
        "FROM enable_logging(storage = 'file', storage_path = '{file}')",
    ],
)
def test_sql_only_reads_the_store(store: Store, tmp_path: Path, statement: str) -> None:
    (tmp_path / "outside.txt").write_text("private")
    with pytest.raises(UserError):
        query(
            replace(store, read_only=True),
            statement.format(file=store.path / "x.csv", outside=tmp_path / "outside.txt"),
        )
    assert not (store.path / "x.csv").exists()


def test_sql_does_not_reach_a_server(old: Store) -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        for statement in (
            f"FROM read_parquet('{address}/a.parquet')",
            f"FROM '{address}/a.csv'",
            f"INSTALL httpfs FROM '{address}'",
            f"ATTACH '{address}/a.duckdb'",
        ):
            with pytest.raises(UserError):
                query(old, statement)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_sql_has_no_way_out(old: Store) -> None:
    settings = ("enable_external_access", "autoload_known_extensions", "autoinstall_known_extensions")
    assert query(old, "SELECT " + ", ".join(f"current_setting('{name}')" for name in settings)) == [
        (False,) * 3
    ]


def test_every_step_of_a_merge_reads_the_same(old: Store, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(compaction, "FAN_IN", 3)
    before = read_run(old)
    with duckdb.connect(old.database, read_only=True) as client:
        for _ in range(3):
            compaction.merge(old, grace_seconds=0)
            assert client.execute(COUNTS).fetchall() == WHOLE
    assert [path.name[:8] for path in old.tables.glob("layers/[0-9]*")] == ["1-merged"]
    assert read_run(old) == before


def test_retention_keeps_baselines_open_failures_and_the_latest(store: Store) -> None:
    for db in (40, 39, 30, 31, 32):  # the baseline, a pass, and three nights of one failure
        night(store, result(db=db))
    with reading(store) as database:
        assert expired_artifacts(database) == []
        delete(expired_artifacts(database, days=0))
    kept = query(store, "SELECT float_sqnr_db, pte_path IS NOT NULL FROM cases ORDER BY case_id")
    assert kept == [(40, True), (39, False), (30, True), (31, False), (32, True)]
    assert len(list(store.path.glob("artifacts/*"))) == 3


def test_what_a_killed_writer_left_expires_and_the_users_files_do_not(store: Store) -> None:
    names = ("format.json.0123abcd.partial", "merges/1-merged-1.json.0123abcd.partial", "weights.bin.partial")
    *ours, theirs = (store.path / name for name in names)
    for path in (*ours, theirs):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))
    with reading(store) as database:
        assert [each.path for each in expired_artifacts(database)] == ours


def test_a_run_whose_row_is_lost_is_not_taken_for_the_one_before(tmp_path: Path) -> None:
    store = Store.create(tmp_path)
    night(store, result())
    failed = night(store, result(MISMATCH)).owner.run_id
    (path,) = (store.tables / "runs").glob(f"*{failed}*")
    path.write_bytes(b"")
    summary = read_run(store)
    assert (summary.run_id, summary.exit_status()) == (failed, 3) and summary.cases[0].failures
