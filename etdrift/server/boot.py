"""The server's process: `python -m etdrift.server.boot SOCKET [FOLDER]`.

It ends when its stdin does, so it cannot outlive the command that started it. FOLDER is then removed.
"""

import os
import shutil
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.importer import import_from_string

from etdrift.server.process import SITE_FOLDER
from etdrift.server.site import with_site

# Enough to write the task records that are still queued.
_STOP_SECONDS = 8


def _end_with_stdin(server: uvicorn.Server, throwaway: str | None) -> None:
    # Not sys.stdin: its lock would be held while the interpreter exits.
    os.read(0, 1)
    if throwaway:
        shutil.rmtree(throwaway, ignore_errors=True)
    else:
        server.should_exit = True
        time.sleep(_STOP_SECONDS)
    os._exit(0)


def _app() -> Any:
    prefect = import_from_string("prefect.server.api.server:create_app")()
    if folder := os.environ.get(SITE_FOLDER):
        return with_site(prefect, Path(folder), os.environ["PREFECT_SERVER_API_AUTH_STRING"])
    return prefect


def main(descriptor: str, throwaway: str | None = None) -> None:
    config = uvicorn.Config(
        _app,
        factory=True,
        lifespan="on",
        log_level="warning",
        timeout_graceful_shutdown=1,  # an open browser tab never hangs up
    )
    server = uvicorn.Server(config)
    threading.Thread(target=_end_with_stdin, args=(server, throwaway), daemon=True).start()
    server.run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
