import os
import shutil
from types import SimpleNamespace

import pytest

from etdrift.checks.layers import kept_builds
from etdrift.history.storage import artifacts
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.pte.board import Board


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path / "store")


@pytest.fixture
def build(tmp_path, store, monkeypatch):
    """Gives whether it had to lower, the program's content, and whether its order is in doubt."""
    monkeypatch.setattr(kept_builds, "read_program", lambda _: None)

    def built(prefix, taps="all", in_doubt=False, fast_scratch_bytes=0):
        lowered = []

        def lower(path):
            lowered.append(path.write_text(prefix + taps))
            compilations = [SimpleNamespace(fast_scratch_bytes=fast_scratch_bytes)]
            return SimpleNamespace(path=path, data_path=None, compilations=compilations), in_doubt

        board, path = Board("Dedicated_Sram_384KB"), tmp_path / "tapped.pte"
        result, doubt = kept_builds.kept_build(lower, store.tapped / prefix, taps, board, path)
        return bool(lowered), result.path.read_text(), doubt

    return built


def test_a_program_is_reused_only_for_the_same_case_source_and_taps(build):
    assert build("a-1", in_doubt=True) == (True, "a-1all", True)
    assert build("a-1", "some") == (True, "a-1some", False)
    assert build("b-1") == (True, "b-1all", False)
    assert build("a-1") == (False, "a-1all", True)


def test_a_changed_case_replaces_its_own_programs_only(build, store):
    for prefix in ("a-1", "b-1", "a-2"):
        build(prefix)
    assert sorted(path.name[:3] for path in store.tapped.iterdir()) == ["a-2", "b-1"]


@pytest.mark.parametrize(("needed", "kept"), [(384 * 1024, True), (384 * 1024 + 1, False)])
def test_a_program_that_needs_more_room_than_the_board_has_is_not_kept(build, needed, kept):
    build("a-1", fast_scratch_bytes=needed)
    assert build("a-1")[0] is not kept


def test_a_full_disk_fails_no_case(build, store, monkeypatch):
    def cut_short(_, kept):
        kept.touch()
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copyfile", cut_short)
    assert build("a-1")[:2] == (True, "a-1all")
    assert list(store.tapped.iterdir()) == []


def test_a_program_expires_unless_a_run_uses_it(build, store):
    build("a-1"), build("b-1")
    (store.tapped / "mine.pte").touch()
    for path in store.tapped.iterdir():
        os.utime(path, (0, 0))
    build("a-1")
    with reading(store) as database:
        assert [each.path.name[:3] for each in artifacts.expired_artifacts(database)] == ["b-1"]
