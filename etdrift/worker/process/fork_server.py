"""The fork server: imports once, and forks a child for each request.

Its stdin is a socket, and a request names the backend to warm up. It stays single-threaded and loads no
program, so that forking is safe.
"""

import gc
import os
import socket
from multiprocessing.connection import Connection

from etdrift.worker.process.forking import Serve, serve_forks
from etdrift.worker.process.service import serve


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a model that reads stdin gets end-of-file
    serve_forks(control, _warm_up)


def _warm_up(request: str) -> Serve:
    # Imported here, so that a toolchain without torch fails with the reason in the fork server's log.
    from etdrift.worker.process.warmup import catch_up, failures, warm_up

    warm_up(request)
    catch_up()
    gc.freeze()

    def serve_case(connection: Connection) -> None:
        if failure := failures().get(request):
            print(f"The warm-up did not finish, so this case may be slow:\n{failure}")
        serve(connection)

    return serve_case
