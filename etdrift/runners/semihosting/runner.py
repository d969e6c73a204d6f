"""What the runners that start a process for each call have in common."""

import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from etdrift.errors import ProgramError
from etdrift.pte.program import Method
from etdrift.pte.streams import ETHOS_U
from etdrift.runners.base import Runner
from etdrift.runners.semihosting import files
from etdrift.runners.semihosting.counters import memory_counters, npu_counters
from etdrift.runners.semihosting.failures import Setting, find_failure
from etdrift.runners.semihosting.process import Ending

# Part of every runtime, so they need no place in a list of kernels.
BUILT_IN_KERNELS = ("executorch_prim::", "aten::sym_", "aten::_local_scalar_dense")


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
            shutil.copyfile(self.build.path, folder / files.PROGRAM_FILE)
            if self.build.data_path is not None:
                shutil.copyfile(self.build.data_path, folder / files.DATA_FILE)
            files.write_inputs(folder, plan, inputs)
            ending = self._execute(plan, folder)
            print(ending.log, flush=True)
            if failure := find_failure(ending, setting):
                raise failure
            outputs = files.read_outputs(folder, plan, setting.subject)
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
