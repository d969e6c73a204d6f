import os
import sys
from pathlib import Path

import pytest

from etdrift.errors import RunnerUnavailableError
from etdrift.results import ToolchainFacts
from etdrift.runners.vgf.vulkan import vulkan_environment
from tests.runners.stand_in import bench


@pytest.fixture
def stand_ins(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The folder of the stand-in FVPs and board, first on PATH."""
    folder = bench.install(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


@pytest.fixture
def vulkan() -> dict[str, str]:
    """The variables of a VGF worker."""
    try:
        return vulkan_environment(ToolchainFacts("current", Path(sys.executable), "", {}))
    except RunnerUnavailableError as error:
        pytest.skip(str(error))
