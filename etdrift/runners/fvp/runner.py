"""Runs a program on a Corstone FVP, inside the user's build of Arm's executor_runner."""

from collections.abc import Mapping
from pathlib import Path

from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.pte.program import Method
from etdrift.runners.base import Build
from etdrift.runners.fvp.corstone import Corstone, build_options
from etdrift.runners.semihosting.log import Ending, Setting
from etdrift.runners.semihosting.runner import (
    UNREAD_INPUT,
    SemihostingRunner,
    execute,
    kernels_to_link,
    runner_arguments,
)
from etdrift.support.digests import file_digest

MAX_COMMAND_LINE = 255  # the FVP silently cuts off the rest
GRACE_SECONDS = 2  # past the FVP's own limit, which counts CPU time and so misses an FVP that waits

HARMLESS_WHEN_FAST = ("Failed to initialize timing-adapter", "Timing adapter has no effect")
HARMLESS_ON_U55 = ("Op=4: Invalid data type, ifm=5 ofm=1",)


class FvpRunner(SemihostingRunner):
    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        super().__init__(build, target, folder)
        self._fvp = Corstone.find(target)

    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        fvp = Corstone.find(target)
        return {"runner ELF": file_digest(Path(fvp.options["elf"])), "FVP": fvp.version()}

    def _refuse_early(self, method: Method) -> None:
        if not self._is_first(method):
            raise ProgramError(
                f"the FVP's runner executes only a program's first method, which {method.name} is not; "
                "make it a model of its own",
                "not_first_method",
            )
        if self.build.data_path is not None:
            raise ProgramError(
                "the FVP's runner cannot load a .ptd file; keep the weights in the .pte", "external_data"
            )
        if not method.inputs:
            raise ProgramError("the FVP's runner needs a method with at least one input", "no_inputs")
        if (length := len(_command_line(method))) > MAX_COMMAND_LINE:
            raise ProgramError(
                f"{len(method.inputs)} inputs make a command line of {length} characters, and the FVP "
                f"passes on only {MAX_COMMAND_LINE}, enough for 20; join some inputs into one tensor",
                "command_line_too_long",
            )
        inputs = sum(len(UNREAD_INPUT) if spec is None else spec.nbytes for spec in method.inputs)
        needed = self.build.path.stat().st_size + inputs
        if needed > (pool := self.options["file_pool_bytes"]):
            raise ProgramError(
                f"the program and its inputs take {needed} bytes, and the runner's pool for them holds "
                f"{pool}; build it with a larger -DET_ARM_BAREMETAL_SEMIHOSTING_FILE_ALLOCATOR_POOL_SIZE, "
                "and give that size as `fvp: file_pool_bytes:`",
                "pool_exhausted",
            )

    def _execute(self, method: Method, folder: Path) -> tuple[Ending, Setting]:
        arguments, seconds = self._fvp.arguments(folder, _command_line(method)), self.options["time_limit"]
        ending = execute(arguments, folder, seconds + GRACE_SECONDS, self._fvp.environment())
        return ending, Setting(
            "the FVP",
            seconds,
            build_options(self.target),
            kernels_to_link(method),
            harmless=(
                *(HARMLESS_WHEN_FAST if self.options["fast"] else ()),
                *(HARMLESS_ON_U55 if self._fvp.npu == "ethos-u55" else ()),
            ),
            success_line="Model run: 1",
            times_npu=not self.options["fast"],
        )


def _command_line(method: Method) -> str:
    return " ".join(["executor_runner", *runner_arguments(method)])
