"""The orchestrator's end of one fork server."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Pipe, wait
from pathlib import Path

import etdrift
from etdrift.errors import death_error
from etdrift.pool.child import Child, ForkServerDiedError, read_number
from etdrift.pool.log import Log
from etdrift.registry.plugins import snapshot

# A first import from a cold network disk can take minutes.
_START_SECONDS = 900
# An idle fork server exits at once. One that is still importing has no work worth waiting for.
_STOP_SECONDS = 0.5
# Cases run side by side, and one thread gives the same bits on any number of cores.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_QUIET = {
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
    "TOSA_MODEL_NO_BACKTRACE": "1",  # or it attaches gdb on an error, which takes minutes
}


def request_fork(control: socket.socket, request: str, log: Log) -> Child | None:
    """None if the process at the other end has died."""
    ours, theirs = Pipe()
    log_read, log_write = os.pipe()
    status_read, status_write = os.pipe()
    with theirs, contextlib.suppress(OSError):
        socket.send_fds(control, [request.encode()], [theirs.fileno(), log_write, status_write])
    os.close(log_write)
    os.close(status_write)
    pid = read_number(status_read) if wait([status_read], _START_SECONDS) else None
    if pid is not None:
        return Child(pid, ours, log_read, status_read, log)
    ours.close()
    os.close(log_read)
    os.close(status_read)
    return None


class ForkServer:
    def __init__(self, python: Path, hash_seed: int, environment: Mapping[str, str]) -> None:
        self.has_forked = False
        self._python = python
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._plain_control, twins = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        variables = {**os.environ, **_ONE_THREAD, **_QUIET, **environment, "PYTHONHASHSEED": str(hash_seed)}
        # ExecuTorch looks on PATH for tools that its environment installed.
        variables["PATH"] = os.pathsep.join([str(python.parent), variables.get("PATH", os.defpath)])
        boot = Path(etdrift.__file__).parent / "worker/process/boot.py"
        with theirs, twins, tempfile.TemporaryFile() as specs:
            specs.write(snapshot())
            specs.seek(0)
            self._process = subprocess.Popen(
                [python, "-P", boot, str(twins.fileno()), str(specs.fileno())],
                pass_fds=[twins.fileno(), specs.fileno()],
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env=variables,
                start_new_session=True,  # Ctrl-C is the orchestrator's to handle
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def warm_up(self, request: str, plain: bool) -> None:
        """Starts the imports without waiting for them."""
        with contextlib.suppress(OSError):  # `fork` reports a dead fork server
            (self._plain_control if plain else self._control).send(request.encode())

    def fork(self, request: str, log: Log, plain: bool) -> Child:
        if child := request_fork(self._plain_control if plain else self._control, request, log):
            self.has_forked = True
            return child
        self.stop()
        self._output.seek(0)
        output = self._output.read()
        log.write(output)
        reason = output.decode(errors="replace").strip().rpartition("\n")[2] or "it printed nothing"
        if self._process.returncode < 0:
            reason = str(death_error(self._process.returncode))
        raise ForkServerDiedError(f"{self._python} could not start a worker ({reason}). Run `etdrift doctor`")

    def stop(self) -> None:
        self._control.close()
        self._plain_control.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            # Its children have groups of their own, and die with it.
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
