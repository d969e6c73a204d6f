"""Runs a reproducer as its reader will: in a fresh process of this toolchain."""

import os
import re
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from etdrift.protocol import SCRIPTS
from etdrift.registry.backends import BACKENDS
from etdrift.repro.drafts import ScriptRun

# Enough for a traceback through a pass manager, with its causes.
_KEPT_LINES = 400


@SCRIPTS.implemented_by
class Scripts:
    def run(self, script: Path, hash_seed: int) -> ScriptRun:
        """The process is in the worker's group, so it ends with the worker."""
        with (
            tempfile.TemporaryDirectory(dir=script.parents[1]) as scratch,
            tempfile.TemporaryFile() as output,
        ):
            variables = {"PYTHONHASHSEED": str(hash_seed), "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": scratch}
            paths = (os.environ.get("PYTHONPATH"), _link_plugins(Path(scratch, "plugins")))
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            ended = subprocess.run(
                [sys.executable, script],
                cwd=scratch,
                env=os.environ | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
                check=False,
            )
            output.seek(0)
            return read_run(ended.returncode, (line.decode(errors="replace") for line in output))


def _link_plugins(folder: Path) -> str:
    """A script may import a plug-in's package, which is not installed in another toolchain."""
    folder.mkdir()
    for plugin in {backend.plugin for backend in BACKENDS if backend.plugin}:
        for name in (plugin.package, f"{plugin.package}.py"):
            if plugin.folder and Path(plugin.folder, name).exists() and not (folder / name).exists():
                (folder / name).symlink_to(Path(plugin.folder, name))
    return str(folder)


def read_run(exit_code: int, lines: Iterable[str]) -> ScriptRun:
    stage, kept = None, deque[str](maxlen=_KEPT_LINES)
    for line in lines:
        if began := re.search(r"== (load|export|quantize|lower|run)$", line):
            stage = began[1]
            kept.clear()
        kept.append(line)
    return ScriptRun(exit_code, "".join(kept), stage)
