"""Cases that share a command take turns."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from etdrift.pipeline.attempt import Attempt
from etdrift.pipeline.turns import in_turn
from etdrift.pool.pool import PoolClosedError
from tests.history.nights import case
from tests.support import ROOT


def on(*arguments, folder="/suite"):
    plain = case(timeout=0.01)
    return replace(
        plain,
        folder=Path(folder),
        target=replace(plain.target, options={"command": {"arguments": list(arguments)}}),
    )


def has_to_wait(planned, step="run"):
    try:
        with in_turn(planned, step, stopped=lambda: True):
            return False
    except PoolClosedError:
        return True


def test_who_waits_for_whom(tmp_path):
    board = str(tmp_path)
    with in_turn(on("/suite/flash.sh", board), "run", bool):
        assert has_to_wait(on("/suite/flash.sh", board), "match_layers")
        assert has_to_wait(on("/gate/flash.sh", board, folder="/gate"))
        assert not has_to_wait(on("/suite/flash.sh", board), "lower")
        assert not has_to_wait(on("/suite/flash.sh", f"{board}2"))
        assert not has_to_wait(case())
    assert not has_to_wait(on("/suite/flash.sh", board))


def test_another_run_has_its_turn_until_it_is_killed(tmp_path):
    code = (
        "from tests.pipeline.test_turns import in_turn, on\n"
        f"with in_turn(on({str(tmp_path)!r}), 'run', bool):\n    print(flush=True)\n    input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as other:
        other.stdout.readline()
        assert has_to_wait(on(str(tmp_path)))
        other.kill()
    assert not has_to_wait(on(str(tmp_path)))


def test_a_step_starts_with_all_its_time_once_it_has_its_turn(tmp_path):
    planned, events = on(str(tmp_path)), []

    class Pool:
        @property
        def closed(self):
            """Asked only by one that waits."""
            events.append("waited")
            holder.__exit__(None, None, None)
            return False

    (holder := in_turn(planned, "run", bool)).__enter__()
    child = SimpleNamespace(call=lambda step, *_, timeout: events.append((step, timeout)))
    attempt = Attempt(planned, None, Pool(), {}, tmp_path)
    attempt._call(child, None, "run", 1)
    assert events == ["waited", ("run", planned.timeout)]
