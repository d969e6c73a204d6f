"""The orchestrator's fork servers: starting them, asking them for workers, and stopping them."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Pipe, wait
from pathlib import Path

import etdrift
from etdrift.case import Target
from etdrift.errors import UserError, death_error
from etdrift.pool.child import Child, ForkServerDiedError, Log, read_number
from etdrift.protocol import NO_BACKEND
from etdrift.registry.plugins import snapshot
from etdrift.results import ToolchainFacts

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
# The recorded program is always the one that seed 1 gives, so that nights compare. Seeds 4 and 6 order
# ExecuTorch's partition tags the other way round from 1 and 2.
HASH_SEEDS = (1, 4, 2, 6)
# A quiet night has a seed of its own. These start above any that `determinism.builds` can reach.
FIRST_NIGHTLY_SEED = 1000


def request_fork(control: socket.socket, request: str, log: Log) -> Child | None:
    """None if the process at the other end has died."""
    ours, theirs = Pipe()
    log_read, log_write = os.pipe()
    status_read, status_write = os.pipe()
    with theirs, suppress(OSError):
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
        with suppress(OSError):  # `fork` reports a dead fork server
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


def hash_seed(build_number: int) -> int:
    """Each build has one of its own."""
    later = build_number - len(HASH_SEEDS)
    return max(HASH_SEEDS) + later if later > 0 else HASH_SEEDS[build_number - 1]


def warm_up_request(target: Target) -> str:
    """What a fork server must have ready for the target's cases."""
    return f"{target.backend} quantized" if target.quantization else target.backend


class PoolClosedError(Exception):
    """The run is being stopped, so a case that was under way has no result."""


class Pool(AbstractContextManager["Pool"]):
    """Keeps one fork server per Python, hash seed and environment, and replaces those that die."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise UserError(
                f"etdrift runs cases only on Linux, and this is {sys.platform}; use a container or a VM"
            )
        self.closed = False
        self._servers: dict[tuple[Path, int, frozenset[tuple[str, str]]], ForkServer] = {}
        self._temporaries: set[Pool] = set()
        self._lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_warm(self) -> bool:
        with self._lock:
            return any(server.has_forked for server in self._servers.values())

    def child(
        self,
        toolchain: ToolchainFacts,
        request: str = NO_BACKEND,
        hash_seed: int = HASH_SEEDS[0],
        environment: Mapping[str, str] | None = None,
        log: Log | None = None,
        plain: bool = True,
    ) -> Child:
        """A fresh process with torch and the requested backend imported. Use it in a `with` block.

        Unless it is `plain`, it has taken the shortcuts.
        """
        server = partial(self.server, toolchain, hash_seed, environment or {})
        if (known := server()).has_forked:
            with suppress(ForkServerDiedError):  # one that is dying still counts as alive
                return known.fork(request, log or Log(), plain)
        return server().fork(request, log or Log(), plain)

    def server(self, toolchain: ToolchainFacts, hash_seed: int, environment: Mapping[str, str]) -> ForkServer:
        key = (toolchain.python, hash_seed, frozenset(environment.items()))
        with self._lock:
            if self.closed:
                raise PoolClosedError
            if key not in self._servers or not self._servers[key].alive:
                self._servers[key] = ForkServer(toolchain.python, hash_seed, environment)
            return self._servers[key]

    @contextmanager
    def temporary(self) -> Iterator["Pool"]:
        """A temporary pool for a rare hash seed, whose fork server is not worth its memory for long."""
        with Pool() as temporary:
            with self._lock:
                temporary.closed = self.closed
                self._temporaries.add(temporary)
            try:
                yield temporary
            finally:
                with self._lock:
                    self._temporaries.discard(temporary)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            servers, self._servers = self._servers, {}
            temporaries = list(self._temporaries)
        for temporary in temporaries:
            temporary.close()
        for server in servers.values():
            server.stop()
