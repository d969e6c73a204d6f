"""The server's process: `python -m etdrift.server.boot SOCKET [FOLDER]`.

It ends when its stdin does, so it cannot outlive the command that started it. FOLDER is then removed.
"""

import base64
import hmac
import os
import shutil
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.responses import PlainTextResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.importer import import_from_string

from etdrift.server.process import SITE_FOLDER, SITE_PATH

# Enough to write the task records that are still queued.
_STOP_SECONDS = 8
_REFUSAL = (
    "Log in with the line in etdrift's password file: the user is before its colon, and the password after."
)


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
        return _with_site(prefect, Path(folder), os.environ["PREFECT_SERVER_API_AUTH_STRING"])
    return prefect


def _with_site(prefect: ASGIApp, folder: Path, password: str) -> ASGIApp:
    """Serves the site beside Prefect, behind the same password."""
    files = StaticFiles(directory=folder, html=True, check_dir=False)
    # A browser sends a user even where the password has none.
    login = b"Basic " + base64.b64encode((password if ":" in password else f"etdrift:{password}").encode())

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not f"{scope['path']}/".startswith(f"{SITE_PATH}/"):
            await prefect(scope, receive, send)
            return

        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Cache-Control"] = "private, no-cache"
            await send(message)

        answer: ASGIApp = files
        if not hmac.compare_digest(Headers(scope=scope).get("Authorization", "").encode(), login):
            answer = PlainTextResponse(_REFUSAL, 401, {"WWW-Authenticate": 'Basic realm="etdrift"'})
        await ExceptionMiddleware(answer)({**scope, "root_path": SITE_PATH}, receive, send_uncached)

    return app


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
