"""A store may hold files of the user's, and may be copied."""

import os
import shutil
from pathlib import Path

import duckdb
import pytest

from etdrift.compare.evidence import CULPRIT_FILE
from etdrift.errors import UserError
from etdrift.history.storage import artifacts
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from tests.history.nights import night, query, result

pytestmark = pytest.mark.thorough

COUNT = "SELECT count(*) FROM {}cases"


@pytest.fixture
def store(tmp_path):
    store = Store.create(tmp_path / "it's [a] *store")
    night(store, result())
    return store


@pytest.fixture
def copy(store, tmp_path):
    """It has one case, and the original two."""
    path = Path(shutil.copytree(store.path, tmp_path / "the [copy]"))
    night(store, result())
    return path


def test_runs_and_pruning_delete_only_what_etdrift_wrote(store, tmp_path):
    made = result(db=41)
    made.artifacts[CULPRIT_FILE] = b"tensors"
    old = night(store, made).row
    folder = store.path / old.artifact_folder
    (elsewhere := tmp_path / "elsewhere" / folder.name).mkdir(parents=True)
    (store.path / "artifacts/20200101-000000-0000000").symlink_to(elsewhere.parent)
    names = [
        "programs/shipped.pte",
        "programs/shipped.ptd",
        "artifacts/mine/log.txt",
        "artifacts/a/b/log.txt",
    ]
    names += ["running/notes", "merges/notes.json", "tables/mine/0-a.parquet", f"{folder} copy/log.txt"]
    theirs = [*(store.path / name for name in names), folder / "notes.txt", folder.parent / "notes.txt"]
    theirs.append(elsewhere / "log.txt")
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (0, 0))

    night(store, result())
    with reading(store) as database:
        artifacts.delete(artifacts.expired_artifacts(database, days=0))
        assert artifacts.expired_artifacts(database, days=0) == []

    assert [path for path in theirs if not path.exists()] == []
    assert [each.name for each in folder.iterdir()] == ["notes.txt"]
    assert not (store.path / old.pte_file).exists()


@pytest.mark.parametrize("name", ["history.duckdb", "damaged", "programs"])
def test_a_folder_that_has_a_name_which_a_store_needs_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"has a {name} of its own"):
        Store.create(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == [name]


def test_a_copy_answers_any_client_from_its_own_files(copy, monkeypatch):
    monkeypatch.chdir(copy)
    with duckdb.connect("history.duckdb", read_only=True) as client:
        ((program, log),) = client.execute("SELECT pte_path, log_path FROM cases").fetchall()
    assert Path(program).is_relative_to(copy) and Path(log).is_relative_to(copy)


@pytest.mark.parametrize("with_original", [False, True])
@pytest.mark.parametrize("statement", [COUNT.format("other."), "FROM other.runs WHERE suite = 'nightly'"])
def test_a_copy_that_is_attached_refuses_until_etdrift_has_seen_it(store, copy, statement, with_original):
    attach = f"ATTACH '{copy}/history.duckdb' AS other (READ_ONLY)"
    with duckdb.connect(store.database if with_original else ":memory:") as client:
        client.execute(attach)
        with pytest.raises(duckdb.Error, match="not where it lies"):
            client.execute(statement).fetchall()
    assert query(Store.open(copy), COUNT.format("")) == [(1,)]
    with duckdb.connect() as client:
        assert client.execute(f"{attach}; {COUNT.format('other.')}").fetchall() == [(1,)]


@pytest.mark.parametrize("name", ["history.duckdb", "renamed.duckdb"])
def test_the_file_alone_answers_nothing(store, tmp_path, name):
    alone = shutil.copyfile(store.database, tmp_path / name)
    with (
        duckdb.connect(alone) as client,
        pytest.raises(duckdb.Error, match=r"No files found|not where it lies"),
    ):
        client.execute(COUNT.format("")).fetchall()


@pytest.mark.parametrize(
    "added", ["TABLE mine AS SELECT 1", "VIEW mine AS SELECT 1", "MACRO mine() AS 1", None]
)
def test_what_a_user_added_to_the_database_outlasts_its_rebuilding(copy, added):
    with duckdb.connect(copy / "history.duckdb") as client:
        client.execute(f"CREATE {added}" if added else "SELECT 1")
    assert query(Store.open(copy), COUNT.format("")) == [(1,)]
    kept = list(copy.glob("history-*.duckdb"))
    assert len(kept) == bool(added)
    for path in kept:
        with duckdb.connect(path) as client:
            assert client.execute("SELECT mine()" if "MACRO" in added else "FROM mine").fetchall() == [(1,)]
