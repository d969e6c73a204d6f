"""A tapped build that serves several cases. Each is made in a fork, so they meet in files."""

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from etdrift.pte.reader import read_program
from etdrift.runners.base import Build
from etdrift.worker.builder.backend import Backend
from etdrift.worker.builder.build_facts import misdeclared_outputs
from etdrift.worker.builder.lowering import Lowered
from etdrift.worker.builder.recompiling import recompiled_from_bytes, to_bytes

Lower = Callable[[Path], Lowered]


def own_build(lower: Lower, path: Path) -> tuple[Build, bool]:
    """Like the others, it also says whether the order of its outputs is in doubt."""
    build = lower(path).build
    return build, any(misdeclared_outputs(build))


def same_build(lower: Lower, path: Path) -> tuple[Build, bool]:
    """For the cases that run the same bytes."""
    note = path.with_suffix(".json")
    with _in_turn(path):
        if not note.exists():
            build, in_doubt = own_build(lower, path)
            note.write_text(json.dumps([in_doubt, bool(build.data_path)]))
            return build, in_doubt
    in_doubt, has_data = json.loads(note.read_text())
    return Build(path, read_program(path), path.with_suffix(".ptd") if has_data else None), in_doubt


def family_build(lower: Lower, shared: Path, path: Path, backend: Backend) -> tuple[Build, bool]:
    """For the accelerators that take the same TOSA."""
    emitted = shared.with_suffix(".emitted")
    with _in_turn(shared):
        if not emitted.exists():
            lowered = lower(path)
            emitted.write_bytes(to_bytes(lowered))
            return lowered.build, any(misdeclared_outputs(lowered.build))
    return recompiled_from_bytes(emitted.read_bytes(), backend, path).build, True


@contextmanager
def _in_turn(path: Path) -> Iterator[None]:
    with path.with_suffix(".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
