"""Chooses the Prefect server that a command talks to. Prefect is imported only once it is set up."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from etdrift.errors import MachineError
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.server.home import ServerHome
from etdrift.server.process import LOOPBACK, NO_ANALYTICS, Address, embedded_server
from etdrift.support.scratch import scratch_folder

logger = logging.getLogger(__name__)

# How long the last task records and log lines may take to reach the server.
_FLUSH_SECONDS = 10


@contextmanager
def connected(store: Store) -> Iterator[None]:
    """To the configured server, else to the one that serves this store, else to an embedded one."""
    with ExitStack() as stack:
        if stack.enter_context(prefect_set_up(console_level="CRITICAL")):
            check_configured_server()
        elif address := ServerHome(store).address():
            logger.info("This store is being served, so the run shows at %s", address.url)
            stack.enter_context(using(address))
        else:
            logger.info("Starting Prefect (--direct runs without it)")
            server = stack.enter_context(embedded_server())
            stack.enter_context(using(server.address, has_ui=False))
        stack.callback(flush)
        try:
            yield
        except httpx.HTTPError as error:
            raise MachineError(
                f"the Prefect server stopped answering ({type(error).__name__}); "
                "the finished cases are in history: see `etdrift show`"
            ) from None


@contextmanager
def prefect_set_up(console_level: str) -> Iterator[str | None]:
    """Gives the API's URL if the user has configured one. Their Prefect home is read, never written."""
    profiles = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser() / "profiles.toml"
    if os.path.isfile(profiles):  # noqa: PTH113 (Path.is_file raises where the folder is unreadable)
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", console_level)
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    with scratch_folder() as home:
        os.environ.update(NO_ANALYTICS, PREFECT_HOME=str(home))
        from prefect.settings import get_current_settings

        yield get_current_settings().api.url or None


def check_configured_server() -> None:
    from prefect import get_client, settings

    # With its retries, Prefect takes a minute to say that nobody listens.
    with settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 1}):
        client = get_client(sync_client=True)
        try:
            with client:
                client.read_flows(limit=1)
        except (httpx.HTTPError, RuntimeError, ValueError) as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
                problem = "refused the login; set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for the Cloud"
            else:
                reason = str(error).partition("\n")[0]
                problem = f"does not answer ({reason}); start it, or unset PREFECT_API_URL"
            raise MachineError(redact(f"the Prefect server at {client.api_url} {problem}")) from None


@contextmanager
def using(address: Address, has_ui: bool = True) -> Iterator[None]:
    from prefect import settings

    for name in ("no_proxy", "NO_PROXY"):
        exempt = os.environ.get(name) or os.environ.get(name.swapcase())
        if exempt != "*":
            os.environ[name] = ",".join(filter(None, [exempt, LOOPBACK]))
    with settings.temporary_settings(
        {
            settings.PREFECT_API_URL: address.api_url,
            settings.PREFECT_API_AUTH_STRING: address.password,
            settings.PREFECT_UI_URL: address.ui_url,
            settings.PREFECT_SERVER_UI_ENABLED: has_ui,
            settings.PREFECT_LOGGING_TO_API_ENABLED: has_ui,
        }
    ):
        yield


def flush() -> None:
    """Sends the queued task records and log lines. Prefect would wait until exit, when our server is gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        with suppress(TimeoutError):
            worker.drain_all(timeout=_FLUSH_SECONDS)
