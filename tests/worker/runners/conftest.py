import os
from pathlib import Path

import pytest

from tests.worker.runners.stand_in import bench


@pytest.fixture
def stand_ins(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The folder of the stand-in FVPs and board, first on PATH."""
    folder = bench.install(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder
