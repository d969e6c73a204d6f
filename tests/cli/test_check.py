import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.pte.programs import edited, healthy


def check(path: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-X", "importtime", "-m", "etdrift", "check", str(path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return done


def shorten(plan: Any) -> None:
    plan.non_const_buffer_sizes[1] //= 2


def test_exit_status_and_message(tmp_path: Path) -> None:
    path, data = tmp_path / "model.pte", healthy("cache").buffer
    missing = check(path)
    assert (missing.returncode, "cannot read" in missing.stderr) == (2, True)
    for contents, status, text in [
        (data, 0, "tensors planned in"),
        (edited("cache", shorten), 1, "outside_arena  forward:"),
        (data[:-1], 1, f"it is cut: its header says {len(data):,} bytes"),
    ]:
        path.write_bytes(contents)
        done = check(path)
        assert (done.returncode, text in done.stdout) == (status, True)
