"""One libFuzzer process: `python -m tests.fuzz.engine TARGET FAILURES [libFuzzer's arguments]`."""

import sys
import traceback
import warnings
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["etdrift"]):
    from tests.fuzz.targets import TARGETS

target, failures = TARGETS[sys.argv[1]], Path(sys.argv[2])


def read(data: bytes) -> None:
    """Keeps one input for each type and place of exception, and goes on."""
    try:
        target.read(data)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((each for each in reversed(frames) if "/etdrift/" in each.filename), frames[-1])
        path = failures / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if not path.exists():
            path.write_bytes(data)
            path.with_suffix(".txt").write_text(traceback.format_exc())


def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
    draws = Random(seed)
    return (
        atheris.Mutate(data, most_bytes) if draws.random() < 0.2 else target.mutate(data, draws)[:most_bytes]
    )


warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows and divisions by zero
atheris.Setup([sys.argv[0], *sys.argv[3:]], read, custom_mutator=mutate)
atheris.Fuzz()
