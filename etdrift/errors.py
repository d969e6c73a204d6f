"""Errors that are shown to the user as one message, with no traceback."""


class EtdriftError(Exception):
    """Its text names the cause and the fix."""

    exit_status = 3


class UserError(EtdriftError):
    """The command line, the suite, or a file that they name is wrong."""

    exit_status = 2


class MachineError(EtdriftError):
    """The disk, the memory or the network failed. No model is to blame."""


class RunnerUnavailableError(EtdriftError):
    """An optional runner is not installed, so its cases are skipped."""


class ProgramError(EtdriftError):
    """A runtime refused a program or failed while executing it."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class ProgramCrashError(ProgramError):
    """The process or the simulated processor that executed a program died."""


class ProgramTimeoutError(ProgramError):
    """A program ran out of time."""
