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
from multiprocessing.connection import Connection

from etdrift.protocol import NO_BACKEND
from etdrift.registry import plugins
from etdrift.worker.process.bytecode import distrust_stale_bytecode
from etdrift.worker.process.forking import Serve, serve_forks
from etdrift.worker.process.isolation import die_with_parent
from etdrift.worker.process.service import serve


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
