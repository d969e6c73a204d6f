"""What each way for a worker to end is called. A pipe and a sleeping process stand in for it."""

import os
import signal
import subprocess
from itertools import count
from multiprocessing.connection import Pipe
from types import SimpleNamespace

import pytest

from etdrift.errors import MachineError, ProgramCrashError, ProgramTimeoutError, UserError, WorkerError
from etdrift.pool.child import Child, ForkServerDiedError, Log
from etdrift.pool.pool import Pool, hash_seed
from etdrift.support.clock import START, STOP


@pytest.fixture
def worker():
    (ours, theirs), (log_read, log), (status_read, status) = Pipe(), os.pipe(), os.pipe()
    with (
        subprocess.Popen(["sleep", "600"], start_new_session=True) as process,
        os.fdopen(log, "wb", buffering=0) as log,
        os.fdopen(status, "wb", buffering=0) as status,
        Child(process.pid, ours, log_read, status_read, Log()) as child,
    ):
        yield SimpleNamespace(child=child, connection=theirs, log=log, status=status, process=process)
        process.kill()


@pytest.fixture
def ticks(monkeypatch):
    monkeypatch.setattr("etdrift.support.clock.time", SimpleNamespace(monotonic=count(0, 1e-5).__next__))


def test_a_reply_comes_back_with_what_was_printed(worker):
    worker.log.write(b"a warning")
    worker.connection.send(7)
    assert worker.child.call("run", 2, timeout=60) == 7
    assert worker.connection.recv() == ("run", (2,)) and b"a warning" in worker.child.log.content()


def test_an_error_is_raised_with_its_code(worker):
    worker.connection.send(WorkerError("no such operator", "KeyError"))
    with pytest.raises(WorkerError) as raised:
        worker.child.call("lower", timeout=60)
    assert raised.value.code == "KeyError"


@pytest.mark.parametrize(
    ("exit_code", "error", "code"),
    [
        (-signal.SIGSEGV, ProgramCrashError, "SIGSEGV"),
        (0, ProgramCrashError, "exit 0"),
        (-signal.SIGKILL, MachineError, None),
        (None, ForkServerDiedError, None),
    ],
)
def test_a_death(worker, exit_code, error, code):
    if exit_code is not None:
        worker.status.write(exit_code.to_bytes(4, "little", signed=True))
    worker.status.close()
    with pytest.raises(error) as raised:
        worker.child.call("run", timeout=60)
    assert (type(raised.value), getattr(raised.value, "code", None)) == (error, code)


def test_a_worker_that_hangs_is_killed_and_later_calls_blame_the_same_timeout(worker):
    with pytest.raises(ProgramTimeoutError):
        worker.child.call("probe_bounds", timeout=0.01)
    assert worker.process.wait() == -signal.SIGKILL
    worker.status.write((-signal.SIGKILL).to_bytes(4, "little", signed=True))
    with pytest.raises(ProgramTimeoutError, match="its worker was lost in probe_bounds"):
        worker.child.call("match_layers", timeout=60)


@pytest.mark.parametrize(
    ("said", "error", "words"),
    [
        ([STOP], MachineError, "emulation was given up"),
        ([STOP, START], ProgramTimeoutError, "did not finish"),
    ],
)
def test_an_emulation_without_end_is_no_timeout_and_a_hang_after_one_is(worker, ticks, said, error, words):
    for message in said:
        worker.connection.send_bytes(message)
    with pytest.raises(error, match=words):
        worker.child.call("run", timeout=1e-4)
    assert worker.process.wait() == -signal.SIGKILL
    with pytest.raises(error, match="its worker was lost in run"):
        worker.child.call("match_layers", timeout=60)


def test_time_in_an_emulation_is_left_out(worker, ticks):
    """Each reading of the time is a tick later, so these take several times the timeout."""
    for message in [*[STOP] * 30, START]:
        worker.connection.send_bytes(message)
    worker.connection.send(7)
    assert worker.child.call("run", timeout=1e-4) == 7


def test_no_two_builds_share_a_hash_seed():
    seeds = [hash_seed(number) for number in range(1, 51)]
    assert seeds[0] == 1 and len(set(seeds)) == len(seeds)


def test_another_platform_is_told_so(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(UserError, match="only on Linux, and this is darwin"):
        Pool()
