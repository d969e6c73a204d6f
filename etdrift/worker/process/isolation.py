"""Runs a function so that whatever happens to it comes back as a result or an `EtdriftError`."""

import ctypes
import errno
import gc
import os
import pickle
import re
import signal
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TypeVar

from etdrift.errors import (
    RAISED_IN,
    EtdriftError,
    MachineError,
    ProgramTimeoutError,
    WorkerError,
    death_error,
)
from etdrift.support.clock import CLOCK

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_NOT_USERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[2]}/")
_MACHINE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE}
# Export errors run to pages. The log has them whole.
_MESSAGE_CHARACTERS = 600
_NODE_DUMP = re.compile(
    r"\s(?:: \[num_users=|Original traceback:|Exception raised from |pass after the following passes)"
)


def die_with_parent(of: signal.Signals = signal.SIGKILL) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, of)


def can_fork() -> bool:
    """A fork has none of the other threads, so a model that counts on one would hang in it."""
    others = [each for each in threading.enumerate() if each is not threading.main_thread()]
    only_progress_bars = all(type(each).__module__.startswith("tqdm.") for each in others)
    return only_progress_bars and int(sys.modules["torch"].get_num_threads()) == 1


def reply_to(function: Callable[[], object]) -> bytes:
    """The pickled result, or the pickled error, whose traceback goes to the log."""
    try:
        return pickle.dumps(function())
    except BaseException as error:  # a model may call sys.exit
        traceback.print_exc()
        return pickle.dumps(portable_error(error))
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def isolated(function: Callable[[], T], timeout: float | None = None) -> T:
    """Calls the function in a fork, so that a crash or a corrupted heap costs that call alone."""
    receiver, sender = Pipe(duplex=False)
    sys.stdout.flush()
    pid = os.fork()
    if not pid:
        try:
            die_with_parent()
            gc.freeze()  # collecting the parent's objects would copy the pages that they lie in
            CLOCK.tell_parent = sender.send_bytes
            sender.send_bytes(reply_to(function))
        finally:
            os._exit(0)
    sender.close()
    try:
        if (reply := _reply(receiver, timeout)) is None:
            os.kill(pid, signal.SIGKILL)
            raise ProgramTimeoutError(f"it did not finish in {timeout:g} s")
    except (EOFError, OSError):
        reply = None
    finally:
        receiver.close()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if reply is None:
        raise death_error(exit_code)
    result: T = pickle.loads(reply)
    if isinstance(result, EtdriftError):
        raise result
    return result


def _reply(receiver: Connection, timeout: float | None) -> bytes | None:
    """None if the time is up."""
    deadline = None if timeout is None else CLOCK.now() + timeout
    with CLOCK.emulating(False):
        while receiver.poll(CLOCK.until(deadline)):
            if not CLOCK.follow(message := receiver.recv_bytes()):
                return message
    return None


def portable_error(error: BaseException) -> EtdriftError:
    """An error that the orchestrator, which has no torch, can unpickle."""
    if isinstance(error, EtdriftError):
        return error
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    root = chain[-1]
    if isinstance(root, EtdriftError):
        return root
    # Pass managers wrap an error in one that only names the pass.
    message = _summary(root) if root is error else f"{_summary(root)} (in: {_summary(error, 160)})"
    if _is_machine_fault(root):
        return MachineError(f"{message}. Free some disk space or memory, or lower --jobs")
    message += _place(traceback.extract_tb(error.__traceback__), traceback.extract_tb(root.__traceback__))
    frames = traceback.extract_tb(error.__traceback__)
    return WorkerError(message, type(root).__name__, any(frame.name == "partition" for frame in frames))


def _place(outer: Sequence[traceback.FrameSummary], inner: Sequence[traceback.FrameSummary]) -> str:
    """The innermost function, and the user's own last line on the way there."""
    frames = [frame for frame in (*outer, *inner) if not frame.filename.startswith("<")]
    if not frames:
        return ""

    def describe(frame: traceback.FrameSummary) -> str:
        _, installed, inside = frame.filename.rpartition("-packages/")
        return f"{frame.name}, {inside if installed else Path(frame.filename).name}:{frame.lineno}"

    own = [
        each
        for each in frames
        if "-packages/" not in each.filename and not each.filename.startswith(_NOT_USERS)
    ]
    caller = f"; from {describe(own[-1])}" if own and own[-1] is not frames[-1] else ""
    return f"{RAISED_IN}{describe(frames[-1])}{caller})"


def _is_machine_fault(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno in _MACHINE_ERRNOS)
        or "DefaultCPUAllocator: can't allocate memory" in str(error)
    )


def _summary(error: BaseException, length: int = _MESSAGE_CHARACTERS) -> str:
    text = " ".join(_NODE_DUMP.split(str(error)[: 4 * length])[0].split())
    return f"{type(error).__name__}: {text if len(text) <= length else text[:length] + '…'}".rstrip(": ")
