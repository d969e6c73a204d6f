"""Saves lowering a tapped program again: for the other cores that share it, and for the next night.

Only the program is reused. It is still executed, held to the outputs of tonight's own build, and judged.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from etdrift.pte.board import Board
from etdrift.pte.reader import read_program
from etdrift.runners.base import Build
from etdrift.support.digests import digest, file_digest

# Writes a program to the path. Gives the build, and whether the order of its outputs is in doubt.
Lowering = Callable[[Path], tuple[Build, bool]]


def shared_build(lower: Lowering, path: Path) -> tuple[Build, bool]:
    """For cases that share a program: the first to ask calls `lower`, and the others read its files."""
    note = path.with_suffix(".json")
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not note.exists():
            build, in_doubt = lower(path)
            note.write_text(json.dumps([in_doubt, bool(build.data_path)]))
            return build, in_doubt
    in_doubt, has_data = json.loads(note.read_text())
    return Build(path, read_program(path), path.with_suffix(".ptd") if has_data else None), in_doubt


def kept_build(lower: Lowering, prefix: Path, taps: str, board: Board, path: Path) -> tuple[Build, bool]:
    """Copies an earlier night's program to `path`, or else calls `lower` and keeps a copy for later nights.

    A file is named `CASE-SOURCE-TAPS-DOUBT-CONTENT.pte`, and `prefix` ends with the first two of these.
    """
    stem = f"{prefix.name}-{digest(taps)[:16]}"
    for kept in prefix.parent.glob(f"{stem}-*.pte"):
        *_, doubt, content = kept.stem.split("-")
        with suppress(OSError):  # another run may remove it at any time
            if file_digest(shutil.copyfile(kept, path)) == content:
                os.utime(kept)  # so that it does not expire
                print(f"Reusing the tapped program {kept.name}")
                return Build(path, read_program(path), None), doubt == "1"
            kept.unlink()
    build, in_doubt = lower(path)
    # The simulator gives a tapped build the room that Vela asked for, which the file alone does not say.
    fits = all(each.fast_scratch_bytes <= board.size("fast_scratch_bytes") for each in build.compilations)
    if fits and not build.data_path:
        _keep(path, prefix.with_name(f"{stem}-{in_doubt:d}-{file_digest(path)}.pte"), prefix.name)
    return build, in_doubt


def _keep(program: Path, kept: Path, prefix: str) -> None:
    """A copy that was cut short does no harm, since its content is checked before it is used."""
    try:
        kept.parent.mkdir(exist_ok=True)
        for other in kept.parent.glob(f"{prefix.partition('-')[0]}-*.pte"):
            if not other.name.startswith(prefix):  # the case has changed since
                other.unlink(missing_ok=True)
        shutil.copyfile(program, kept)
    except OSError as error:
        print(f"The tapped program could not be kept: {error}")
        with suppress(OSError):
            kept.unlink()
