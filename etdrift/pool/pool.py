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
from etdrift.protocol import NO_BACKEND
from etdrift.results import ToolchainFacts

# The first build always has seed 1, so that nights compare. Seeds 4 and 6 order ExecuTorch's
# partition tags the other way round from 1 and 2.
HASH_SEEDS = (1, 4, 2, 6)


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
        self._temporaries: set[Pool] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
