"""A worker runs a file's present text, however quickly it was edited."""

import os
import py_compile

import pytest

from etdrift.case import ToolchainSpec
from etdrift.pipeline.workers import lasting_workers
from etdrift.protocol import Service

SECOND = 1_700_000_000


@pytest.fixture(scope="module")
def workers():
    return lasting_workers()


@pytest.mark.parametrize(
    ("folder", "edited_at"),
    [("project", SECOND + 0.9), ("project", SECOND + 0.1), ("site-packages", SECOND + 0.9)],
    ids=["edited", "edited with its time kept", "edited where it is installed"],
)
def test_an_edit_within_the_second_is_run(workers, tmp_path, folder, edited_at):
    (tmp_path / folder).mkdir()
    source = tmp_path / folder / "quickly_edited.py"
    source.write_text("def gain():\n    return 1\n")
    os.utime(source, (SECOND + 0.1,) * 2)
    os.utime(py_compile.compile(source), (SECOND + 0.5,) * 2)
    source.write_text("def gain():\n    return 2\n")
    os.utime(source, (edited_at,) * 2)
    code = f"__import__('sys').path.append({str(source.parent)!r}) or __import__('quickly_edited')"
    with workers.pool.child(workers.toolchain(ToolchainSpec())) as child:
        assert child.open(Service("builtins:eval"), 60, code).gain() == 2
