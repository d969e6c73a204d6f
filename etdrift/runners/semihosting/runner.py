"""What the runners that start a process for each call have in common.

A run's folder has the program, and one file of raw bytes for each input and output.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from etdrift.errors import ProgramError
from etdrift.pte.program import Method, TensorSpec
from etdrift.pte.streams import ETHOS_U
from etdrift.runners.base import Runner, from_bytes, input_to_bytes
from etdrift.runners.semihosting.log import (
    MAX_LOG_BYTES,
    Ending,
    Setting,
    decode_log,
    find_failure,
    memory_counters,
    npu_counters,
)

POLL_SECONDS = 0.25
PROGRAM_FILE = "program.pte"
DATA_FILE = "program.ptd"
OUTPUT_BASE = "out"
UNREAD_INPUT = bytes(8)  # a value that is no tensor takes a file too, which the runner ignores
# Part of every runtime, so they need no place in a list of kernels.
BUILT_IN_KERNELS = ("executorch_prim::", "aten::sym_", "aten::_local_scalar_dense")


def input_names(method: Method) -> list[str]:
    return [f"i{index}.bin" for index in range(len(method.inputs))]


def runner_arguments(method: Method) -> list[str]:
    inputs = [word for name in input_names(method) for word in ("-i", name)]
    return ["-m", PROGRAM_FILE, "-o", OUTPUT_BASE, *inputs]


def _write_inputs(folder: Path, method: Method, inputs: Sequence[Any]) -> None:
    if len(inputs) != len(method.inputs):
        raise ProgramError(
            f"{method.name} takes {len(method.inputs)} inputs, and was given {len(inputs)}", "wrong_input"
        )
    for index, (name, spec, value) in enumerate(zip(input_names(method), method.inputs, inputs, strict=True)):
        (folder / name).write_bytes(UNREAD_INPUT if spec is None else input_to_bytes(value, spec, index))


def _read_output(path: Path, spec: TensorSpec, subject: str) -> torch.Tensor:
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
        # Nothing deletes old outputs, so a run that wrote none would pass on another's.
        with tempfile.TemporaryDirectory(prefix="run-", dir=self.folder, ignore_cleanup_errors=True) as name:
            folder = Path(name).absolute()
            shutil.copyfile(self.build.path, folder / PROGRAM_FILE)
            if self.build.data_path is not None:
                shutil.copyfile(self.build.data_path, folder / DATA_FILE)
            _write_inputs(folder, plan, inputs)
            ending, setting = self._execute(plan, folder)
            print(ending.log, flush=True)
            if failure := find_failure(ending, setting):
                raise failure
            outputs = [
                spec and _read_output(folder / f"{OUTPUT_BASE}-{index}.bin", spec, setting.subject)
                for index, spec in enumerate(plan.outputs)
            ]
        uses_npu = any(delegate.backend == ETHOS_U for delegate in plan.delegates)
        timings = npu_counters(ending.log) if uses_npu and setting.times_npu else {}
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

    @abstractmethod
    def _refuse_early(self, method: Method) -> None:
        """Raises `ProgramError` for what cannot work."""

    @abstractmethod
    def _execute(self, method: Method, folder: Path) -> tuple[Ending, Setting]:
        """How the run ended, and what is needed to judge that."""


def kernels_to_link(method: Method) -> list[str]:
    return sorted(name for name in method.kernel_calls if not name.startswith(BUILT_IN_KERNELS))


def execute(
    arguments: Sequence[str], folder: Path, seconds: float, environment: Mapping[str, str] | None = None
) -> Ending:
    """The child stays in this process group, so whatever kills the worker's group kills it too."""
    # A file, since a daemon that the child leaves behind (adb does) would hold a pipe open for ever.
    with tempfile.TemporaryFile(dir=folder.parent) as log:
        try:
            child = subprocess.Popen(
                arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise ProgramError(f"{arguments[0]} cannot be started: {error.strerror}", "not_started") from None
        deadline = time.monotonic() + seconds
        timed_out = False
        try:
            while child.poll() is None and os.fstat(log.fileno()).st_size <= MAX_LOG_BYTES:
                if timed_out := time.monotonic() > deadline:
                    break
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
        finally:
            if child.poll() is None:
                _kill_tree(child.pid)
                child.wait()
        raw = os.pread(log.fileno(), MAX_LOG_BYTES + 1, 0)
    return Ending(child.returncode, decode_log(raw), timed_out, flooded=len(raw) > MAX_LOG_BYTES)


def _kill_tree(root: int) -> None:
    """The simulator is often the child of a wrapper script."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(root, signal.SIGSTOP)  # so that it starts nothing more
        for child in _children(root):
            _kill_tree(child)
        os.kill(root, signal.SIGKILL)


def _children(parent: int) -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):  # it ended meanwhile
            if int(Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()[1]) == parent:
                found.append(int(entry))
    return found
