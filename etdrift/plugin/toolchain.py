"""What a plug-in's code may import where it runs in a toolchain. None of it imports pydantic."""

from etdrift.errors import ProgramError, RunnerUnavailableError
from etdrift.runners.base import Runner
from etdrift.worker.execution import ProgramRun

__all__ = ["ProgramError", "ProgramRun", "Runner", "RunnerUnavailableError"]
