"""Emulation is left out of every deadline above it. The time is made up."""

import os
from types import SimpleNamespace

import pytest

from etdrift.errors import ProgramCrashError, ProgramTimeoutError
from etdrift.registry.runners import RUNNERS
from etdrift.support.clock import CLOCK, START, STOP, Clock
from etdrift.worker.process.isolation import isolated


@pytest.mark.parametrize(
    ("events", "counted", "emulated", "left"),
    [
        ([3], 3, 0, 7),
        ([3, STOP, 100], 3, 100, None),
        ([3, STOP, 100, START, 2], 5, 100, 5),
        ([STOP, 50, STOP, 50, START, START, 20], 20, 100, 0),
    ],
)
def test_what_counts(monkeypatch, events, counted, emulated, left):
    now, clock = 0, Clock()
    monkeypatch.setattr("etdrift.support.clock.time", SimpleNamespace(monotonic=lambda: now))
    for event in events:
        now += 0 if clock.follow(event) else event
    assert (clock.now(), clock.emulated_seconds(), clock.until(10)) == (counted, emulated, left)


@pytest.fixture
def told(monkeypatch):
    messages = []
    monkeypatch.setattr(CLOCK, "tell_parent", messages.append)
    return messages


def emulate(then):
    with CLOCK.emulating():
        return then()


def test_a_fork_of_a_fork_is_heard(told):
    assert isolated(lambda: isolated(lambda: emulate(lambda: 7))) == 7
    assert told == [STOP, START]


def test_the_clock_starts_again_when_an_emulation_crashes(told):
    with pytest.raises(ProgramCrashError):
        isolated(lambda: emulate(lambda: os._exit(1)))
    assert told == [STOP, START] and not CLOCK.stopped


def test_a_fork_that_hangs_is_still_ended():
    with pytest.raises(ProgramTimeoutError):
        isolated(lambda: os.read(os.pipe()[0], 1), timeout=0.01)


@pytest.mark.parametrize(
    ("runner", "stops"), [("ethos-u-sim", True), ("tosa-reference", True), ("host", False)]
)
def test_a_simulator_s_whole_call_is_emulation(runner, stops):
    from etdrift.worker.execution import SampleRunner

    loaded = SimpleNamespace(call=lambda *_: [CLOCK.stopped], seconds=None)
    executable = SimpleNamespace(runner=RUNNERS[runner], load=lambda: loaded)
    method = SimpleNamespace(name="forward", stateful=False, inputs=list)
    assert list(SampleRunner(executable, method, 1).feed([()])) == [[stops]]
