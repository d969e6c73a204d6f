"""The fork server: imports once, and forks a child for each request.

Its stdin is a socket, and a request names the backend to warm up. It stays single-threaded and loads no
program, so that forking is safe. Before it takes any shortcut it forks a twin, which serves plain builds on a
second socket, and so needs no imports of its own.
"""

import gc
import os
import signal
import socket
import sys
from functools import partial
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from pathlib import Path

from etdrift.protocol import NO_BACKEND
from etdrift.registry import plugins
from etdrift.support.installed import is_installed
from etdrift.worker.process.forking import Serve, serve, serve_forks
from etdrift.worker.process.isolation import die_with_parent

# Bytecode that was written this soon after an edit may have been compiled from the text before it.
_COMPILING_SECONDS = 2


def distrust_stale_bytecode() -> None:
    """Python trusts a .pyc if its source has the same size and the same time in whole seconds.

    So it would miss a quick edit, and a checkout of the next commit.
    """
    read = SourceFileLoader.get_data

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        if os.fspath(path).endswith(".pyc") and _may_be_stale(Path(path), Path(self.path)):
            raise FileNotFoundError(path)  # Python then compiles the source, as if there were none
        return read(self, path)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign,assignment]


def _may_be_stale(bytecode: Path, source: Path) -> bool:
    written, edited = bytecode.stat().st_mtime, source.stat()
    # No tool can set a file's ctime back. But installers move it, with each hard link and image layer.
    return written < (edited.st_mtime if is_installed(source) else edited.st_ctime + _COMPILING_SECONDS)


def main() -> None:
    with os.fdopen(int(sys.argv.pop()), "rb") as specs:
        plugins.restore(specs.read())
    control, twins_control = socket.socket(fileno=os.dup(0)), socket.socket(fileno=int(sys.argv.pop()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a model that reads stdin gets end-of-file
    distrust_stale_bytecode()
    # Imported here, so that a toolchain without torch fails with the reason in the fork server's log.
    from etdrift.worker.process.warmup import import_what_all_need

    import_what_all_need()
    gc.freeze()
    if plain := not os.fork():
        die_with_parent(signal.SIGTERM)
        control, twins_control = twins_control, control
    twins_control.close()
    serve_forks(control, partial(_warm_up, plain=plain))


def _warm_up(request: str, plain: bool) -> Serve:
    from etdrift.worker.process.warmup import warm_up

    failure = None if request == NO_BACKEND else warm_up(request, plain)
    gc.freeze()

    def serve_case(connection: Connection) -> None:
        if failure:
            print(f"The warm-up did not finish, so this case may be slow:\n{failure}")
        serve(connection)

    return serve_case
