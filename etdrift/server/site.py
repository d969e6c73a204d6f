"""Serves the site beside Prefect, behind the same password."""

import base64
import hmac
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.responses import PlainTextResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from etdrift.server.process import SITE_PATH

_REFUSAL = (
    "Log in with the line in etdrift's password file: the user is before its colon, and the password after."
)


def with_site(prefect: ASGIApp, folder: Path, password: str) -> ASGIApp:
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
