"""The fork servers of one process."""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from etdrift.case import Target
from etdrift.errors import UserError
from etdrift.pool.child import Child, ForkServerDiedError
from etdrift.pool.fork_server import ForkServer
from etdrift.pool.log import Log
from etdrift.results import ToolchainFacts

# The first build always has seed 1, so that nights compare. Seeds 4 and 6 order ExecuTorch's
# partition tags the other way round from 1 and 2.
HASH_SEEDS = (1, 4, 2, 6)
# In a child's environment, it asks for the fork server that has taken the shortcuts.
SHORTCUTS = "ETDRIFT_SHORTCUTS"


def hash_seed(build_number: int) -> int:
    """Each build has one of its own."""
    later = build_number - len(HASH_SEEDS)
    return max(HASH_SEEDS) + later if later > 0 else HASH_SEEDS[build_number - 1]


def warm_up_request(target: Target) -> str:
    """What a fork server must have ready for the target's cases."""
    return f"{target.backend} quantized" if target.quantization else target.backend


class PoolClosedError(Exception):
    """The run is being stopped, so a case that was under way has no result."""


class Pool:
    """Keeps one fork server per Python, hash seed and environment, and replaces those that die."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise UserError(
                f"etdrift runs cases only on Linux, and this is {sys.platform}; use a container or a VM"
            )
        self.closed = False
        self._servers: dict[tuple[Path, int, frozenset[tuple[str, str]]], ForkServer] = {}
        self._annexes: set[Pool] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def child(
        self,
        toolchain: ToolchainFacts,
        request: str = "portable",
        hash_seed: int = HASH_SEEDS[0],
        environment: Mapping[str, str] | None = None,
        log: Log | None = None,
    ) -> Child:
        """A fresh process with torch and the requested backend imported. Use it in a `with` block."""
        server = partial(self.server, toolchain, hash_seed, environment or {})
        plain = not (environment and environment.get(SHORTCUTS))
        if (known := server()).has_forked:
            with suppress(ForkServerDiedError):  # one that is dying still counts as alive
                return known.fork(request, log or Log(), plain)
        return server().fork(request, log or Log(), plain)

    def server(self, toolchain: ToolchainFacts, hash_seed: int, environment: Mapping[str, str]) -> ForkServer:
        environment = {name: value for name, value in environment.items() if name != SHORTCUTS}
        key = (toolchain.python, hash_seed, frozenset(environment.items()))
        with self._lock:
            if self.closed:
                raise PoolClosedError
            if key not in self._servers or not self._servers[key].alive:
                self._servers[key] = ForkServer(toolchain.python, hash_seed, environment)
            return self._servers[key]

    @contextmanager
    def annex(self) -> Iterator["Pool"]:
        """A pool for one use, since each fork server that is kept takes memory. It ends with this one."""
        with Pool() as annex:
            with self._lock:
                annex.closed = self.closed
                self._annexes.add(annex)
            try:
                yield annex
            finally:
                with self._lock:
                    self._annexes.discard(annex)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            servers, self._servers = self._servers, {}
            annexes = list(self._annexes)
        for annex in annexes:
            annex.close()
        for server in servers.values():
            server.stop()
