"""What the runners that start a process for each call have in common."""

import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from etdrift.errors import ProgramError
from etdrift.pte.program import Method, TensorSpec
from etdrift.pte.streams import ETHOS_U
from etdrift.runners.base import Runner, from_bytes, input_to_bytes
from etdrift.runners.semihosting.log import Ending, Setting, find_failure, memory_counters, npu_counters

PROGRAM_FILE = "program.pte"
DATA_FILE = "program.ptd"
OUTPUT_BASE = "out"
UNREAD_INPUT = bytes(8)  # a value that is no tensor takes a file too, which the runner ignores
# Part of every runtime, so they need no place in a list of kernels.
BUILT_IN_KERNELS = ("executorch_prim::", "aten::sym_", "aten::_local_scalar_dense")


def input_names(method: Method) -> list[str]:
    return [f"i{index}.bin" for index in range(len(method.inputs))]


def input_bytes(method: Method) -> int:
    return sum(len(UNREAD_INPUT) if spec is None else spec.nbytes for spec in method.inputs)


def runner_arguments(method: Method) -> list[str]:
    inputs = [word for name in input_names(method) for word in ("-i", name)]
    return ["-m", PROGRAM_FILE, "-o", OUTPUT_BASE, *inputs]


def write_inputs(folder: Path, method: Method, inputs: Sequence[Any]) -> None:
    if len(inputs) != len(method.inputs):
        raise ProgramError(
            f"{method.name} takes {len(method.inputs)} inputs, and was given {len(inputs)}", "wrong_input"
        )
    for index, (name, spec, value) in enumerate(zip(input_names(method), method.inputs, inputs, strict=True)):
        (folder / name).write_bytes(UNREAD_INPUT if spec is None else input_to_bytes(value, spec, index))


def read_outputs(folder: Path, method: Method, subject: str) -> list[torch.Tensor | None]:
    """A value that is no tensor has no file, and gives None."""
    return [
        None if spec is None else _decode(folder / f"{OUTPUT_BASE}-{index}.bin", spec, subject)
        for index, spec in enumerate(method.outputs)
    ]


def _decode(path: Path, spec: TensorSpec, subject: str) -> torch.Tensor:
    if not path.is_file():
        raise ProgramError(
            f"{subject} left no {path.name}; the runner must write each output into the run's folder",
            "missing_output",
        )
    if (size := path.stat().st_size) != spec.nbytes:
        raise ProgramError(
            f"{subject} left {size} bytes in {path.name}, and {spec.dtype}{list(spec.sizes)} takes "
            f"{spec.nbytes}; the file was cut short, or the output's shape depends on the data",
            "wrong_output_size",
        )
    return from_bytes(path.read_bytes(), spec)


class SemihostingRunner(Runner):
    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        self.counters = {}
        if method not in self.build.program.methods:
            raise ProgramError(f"the program has no method {method}", "missing_method")
        plan = self.build.program.methods[method]
        self._refuse_early(plan)
        setting = self._setting(plan)
        # Nothing deletes old outputs, so a run that wrote none would pass on another's.
        with tempfile.TemporaryDirectory(prefix="run-", dir=self.folder, ignore_cleanup_errors=True) as name:
            folder = Path(name).absolute()
            shutil.copyfile(self.build.path, folder / PROGRAM_FILE)
            if self.build.data_path is not None:
                shutil.copyfile(self.build.data_path, folder / DATA_FILE)
            write_inputs(folder, plan, inputs)
            ending = self._execute(plan, folder)
            print(ending.log, flush=True)
            if failure := find_failure(ending, setting):
                raise failure
            outputs = read_outputs(folder, plan, setting.subject)
        uses_npu = any(delegate.backend == ETHOS_U for delegate in plan.delegates)
        timings = npu_counters(ending.log) if uses_npu and self._times_npu() else {}
        self.counters = memory_counters(ending.log) | timings
        return self._with_constants(method, outputs)

    def _with_constants(self, method: str, outputs: list[Any]) -> list[Any]:
        """The runner writes no file for an output that is no tensor, but the graph knows a constant one."""
        graph = self.build.graphs.get(method)
        declared = graph.graph_signature.user_outputs if graph else ()
        if len(declared) != len(outputs):
            return outputs
        pairs = zip(outputs, declared, strict=True)
        return [known if value is None and not isinstance(known, str) else value for value, known in pairs]

    def _is_first(self, method: Method) -> bool:
        """ExecuTorch's own runners execute only a program's first method."""
        return method.name == next(iter(self.build.program.methods))

    def _times_npu(self) -> bool:
        return True

    @abstractmethod
    def _refuse_early(self, method: Method) -> None:
        """Raises `ProgramError` for what cannot work."""

    @abstractmethod
    def _setting(self, method: Method) -> Setting: ...

    @abstractmethod
    def _execute(self, method: Method, folder: Path) -> Ending: ...


def kernels_to_link(method: Method) -> list[str]:
    return sorted(name for name in method.kernel_calls if not name.startswith(BUILT_IN_KERNELS))
