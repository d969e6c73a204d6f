"""The tapped builds of cases that share a program. Each case has a process of its own, so they use files."""

import fcntl
import json
from collections.abc import Callable
from pathlib import Path

from etdrift.pte.reader import read_program
from etdrift.runners.base import Build
from etdrift.worker.builder.build_facts import misdeclared_outputs


def own_build(lower: Callable[[Path], Build], path: Path) -> tuple[Build, bool]:
    """The build, and whether the order of its outputs is in doubt."""
    build = lower(path)
    return build, any(misdeclared_outputs(build))


def shared_build(lower: Callable[[Path], Build], path: Path) -> tuple[Build, bool]:
    """The same, but only the first case to ask for `path` builds it. The others get no graphs."""
    note = path.with_suffix(".json")
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not note.exists():
            build, in_doubt = own_build(lower, path)
            note.write_text(json.dumps([in_doubt, bool(build.data_path)]))
            return build, in_doubt
    in_doubt, has_data = json.loads(note.read_text())
    return Build(path, read_program(path), path.with_suffix(".ptd") if has_data else None), in_doubt
