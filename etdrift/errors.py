"""Errors that are shown to the user as one message, with no traceback."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

RAISED_IN = " (raised in "  # in a message, separates an exception's text from where it was raised
FIXED_SIZE = "fixed size"  # the code of a lowering that made a dynamic shape static


class EtdriftError(Exception):
    """Its text names the cause and the fix."""

    exit_status = 3


class UserError(EtdriftError):
    """The command line, the suite, or a file that they name is wrong."""

    exit_status = 2


class CaseFailedError(EtdriftError):
    """What was asked for needs a case that passes."""

    exit_status = 1


class AmbiguousDataError(UserError):
    """Data that can be read in two ways. Before 0.3.0, etdrift silently chose one of them."""


class PluginError(UserError):
    """A backend, runner, check or source is not installed, or could not be loaded."""


class MachineError(EtdriftError):
    """The disk, the memory or the network failed. No model is to blame."""


class StoppedError(EtdriftError):
    """The user, or a service manager, stopped the command."""


class RunnerUnavailableError(EtdriftError):
    """An optional runner is not installed, so its cases are skipped."""


class ProgramError(EtdriftError):
    """A runtime refused a program or failed while executing it."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.layer: str | None = None


class ProgramCrashError(ProgramError):
    """The process or the simulated processor that executed a program died."""


class OverrunError(ProgramCrashError):
    """A program went outside a buffer, and the native runner's guards stopped it."""


class InputWrittenError(ProgramError):
    """A program wrote to an input that its model only reads."""


class ProgramTimeoutError(ProgramError):
    """A program ran out of time."""


class WorkerError(EtdriftError):
    """An exception of the user's code, torch or ExecuTorch, on its way out of a worker."""

    def __init__(self, message: str, code: str | None = None, in_partitioner: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.in_partitioner = in_partitioner
        self.layer: str | None = None  # that a quantizer or a lowering was working on
        self.warnings: tuple[str, ...] = ()  # that the quantizer gave before
        self.builds_unchecked = False  # the model lowers with `_check_ir_validity=False`


class StreamError(ProgramError):
    """A command stream does something wrong that a real NPU would carry out with no error."""

    def __init__(
        self, message: str, code: str | None = None, bad_access: bool = False, layer: str | None = None
    ) -> None:
        super().__init__(message, code)
        self.bad_access = bad_access
        self.layer = layer


class BoardError(ProgramError):
    """An Ethos-U program needs what its board does not have. The sizes are in bytes."""

    def __init__(
        self, message: str, code: str | None = None, needed: int | None = None, available: int | None = None
    ) -> None:
        super().__init__(message, code)
        self.needed, self.available = needed, available


class NotSimulatedError(EtdriftError):
    """Its text is what the simulation lacks, or could only guess. The program may be right."""


class TapsInterfereError(EtdriftError):
    """The tapped build is not the program under test, so its layers say nothing about it."""


class OutputsChangedError(TapsInterfereError):
    """Two builds of one graph give other outputs."""


class TapsRoundError(TapsInterfereError):
    """Taps change the outputs, but only as much as the roundings that they add to fused operators."""


def death_error(exit_code: int) -> EtdriftError:
    """Explains a process that ended with no reply. A negative code is a signal."""
    if exit_code >= 0:
        return ProgramCrashError(f"the process exited with status {exit_code}", f"exit {exit_code}")
    if -exit_code == signal.SIGKILL:
        return MachineError(
            "the process was killed (SIGKILL), most likely for lack of memory: lower --jobs, "
            "or the suite's tap_budget_bytes"
        )
    name = signal.Signals(-exit_code).name
    return ProgramCrashError(f"the process died of {name} ({signal.strsignal(-exit_code)})", name)


@contextmanager
def stoppable(message: str) -> Iterator[None]:
    """Ctrl-C or SIGTERM unwinds the block, so that it cleans up, and ends the command with `message`."""
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except BaseException:
        # DuckDB and Prefect each turn the interruption into an error of their own.
        if received:
            raise StoppedError(message) from None
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
