"""Runs a program on a Corstone FVP, inside the user's build of Arm's executor_runner."""

from collections.abc import Mapping
from pathlib import Path

from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.pte.program import Method
from etdrift.runners.base import Build
from etdrift.runners.fvp.corstone import Corstone, build_options
from etdrift.runners.semihosting import runner
from etdrift.runners.semihosting.log import Ending, Setting, execute
from etdrift.runners.semihosting.runner import SemihostingRunner, kernels_to_link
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
        needed = self.build.path.stat().st_size + runner.input_bytes(method)
        if needed > (pool := self.options["file_pool_bytes"]):
            raise ProgramError(
                f"the program and its inputs take {needed} bytes, and the runner's pool for them holds "
                f"{pool}; build it with a larger -DET_ARM_BAREMETAL_SEMIHOSTING_FILE_ALLOCATOR_POOL_SIZE, "
                "and give that size as `fvp: file_pool_bytes:`",
                "pool_exhausted",
            )

    def _setting(self, method: Method) -> Setting:
        return Setting(
            "the FVP",
            self.options["time_limit"],
            build_options(self.target),
            kernels_to_link(method),
            harmless=(
                *(HARMLESS_WHEN_FAST if self.options["fast"] else ()),
                *(HARMLESS_ON_U55 if self._fvp.npu == "ethos-u55" else ()),
            ),
            success_line="Model run: 1",
        )

    def _execute(self, method: Method, folder: Path) -> Ending:
        arguments = self._fvp.arguments(folder, _command_line(method))
        return execute(arguments, folder, self.options["time_limit"] + GRACE_SECONDS, self._fvp.environment())

    def _times_npu(self) -> bool:
        return not self.options["fast"]


def _command_line(method: Method) -> str:
    return " ".join(["executor_runner", *runner.runner_arguments(method)])
