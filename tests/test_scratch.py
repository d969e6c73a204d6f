import signal
import subprocess
import sys
import tempfile

import pytest

from etdrift.support.scratch import scratch_folder

KILLED = """
import os, signal
from etdrift.support.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "program.pte").write_bytes(b"large")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_killed_owner_s_folder_goes_with_the_next_command(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*/program.pte"))) == 1
    with scratch_folder() as folder:
        assert list(tmp_path.iterdir()) == [folder]
    assert list(tmp_path.iterdir()) == []


def test_a_folder_in_use_and_a_namesake_stay(tmp_path):
    namesake = tmp_path / "etdrift-scratch-notes"
    namesake.mkdir()
    with scratch_folder() as first, scratch_folder() as second:
        assert set(tmp_path.iterdir()) == {namesake, first, second}
