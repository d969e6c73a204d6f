"""Runs a command's suites, directly or on a Prefect server. Prefect is imported only once it is set up."""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import httpx

from etdrift.errors import MachineError, StoppedError, UserError, stoppable
from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.hunts.result import Hunt
from etdrift.hunts.search import HuntOptions, hunt_and_notify
from etdrift.pipeline import suite_run
from etdrift.pipeline.notifications import notified
from etdrift.pipeline.served_site import site_links
from etdrift.pipeline.suite_run import RunOptions
from etdrift.pipeline.workers import local_workers
from etdrift.server.home import ServerHome
from etdrift.server.offer import Offer, load_served_suites
from etdrift.server.process import LOOPBACK, NO_ANALYTICS, Address, embedded_server, lasting_server
from etdrift.support.scratch import scratch_folder

logger = logging.getLogger(__name__)

INTERRUPTED = "interrupted; the finished cases are in history"
# How long the last task records and log lines may take to reach the server.
_FLUSH_SECONDS = 10


def run_options(suite: str, store: Path, **flags: Any) -> RunOptions:
    """A flag that was left out is None, and its field keeps the default."""
    given = {name: value for name, value in flags.items() if value is not None}
    return RunOptions(suite, store.expanduser().absolute(), **given)


def check_dask(address: str | None, direct: bool = False) -> None:
    if address and direct:
        raise UserError("--dask goes through Prefect; leave out --direct")
    if address and not find_spec("prefect_dask"):
        raise UserError("--dask needs prefect-dask; install etdrift with its `dask` extra")


def run_suite(options: RunOptions, direct: bool) -> RunSummary:
    """Mistakes in the suite are found first, and the workers warm up while Prefect starts."""
    message = f"{INTERRUPTED}, and the same command with --resume runs the rest"
    with stoppable(message), local_workers() as workers:
        suite_run.prepare_run(options.select()[1], options, workers)
        return notified(suite_run.run_suite, options) if direct else run_flow("regression", options)


def hunt(options: HuntOptions, direct: bool) -> Hunt:
    with (
        stoppable("interrupted; the faults that were found are in the view `faults`"),
        local_workers() as workers,
    ):
        cases = options.select()[1]
        if not options.run.dask:
            workers.warm_up(cases)
        return hunt_and_notify(options) if direct else run_flow("hunt", options)


def run_flow(
    name: Literal["regression", "backfill", "bisect", "hunt"], options: RunOptions | HuntOptions, *more: str
) -> Any:
    """Runs the flow of that name, and returns its result.

    It uses the configured server, else the one that serves this store, else an embedded one.
    """
    home = ServerHome(Store.create((options.run if isinstance(options, HuntOptions) else options).store))
    with _prefect_set_up(console_level="CRITICAL") as configured, ExitStack() as stack:
        if not configured and (address := home.address()):
            logger.info("This store is being served, so the run shows at %s", address.url)
            stack.enter_context(_using(address))
        elif not configured:
            logger.info("Starting Prefect (--direct runs without it)")
            server = stack.enter_context(embedded_server())
            stack.enter_context(_using(server.address, has_ui=False))
        stack.callback(_flush)
        from etdrift.flows import regression
        from etdrift.tasks.case import result_of

        try:
            return result_of(getattr(regression, name)(options, *more, return_state=True))
        except httpx.HTTPError as error:
            raise MachineError(
                f"the Prefect server stopped answering ({type(error).__name__}); "
                "the finished cases are in history: see `etdrift show`"
            ) from None


def serve(suites: Sequence[str], store: Path, port: int, jobs: int | None, dask: str | None) -> None:
    """Serves the suites until stopped: on the configured server, else on one that it starts."""
    check_dask(dask)
    loaded = load_served_suites(suites)
    home, server = ServerHome(Store.create(store)), None
    offer = Offer({suite.name: str(suite.path) for suite in loaded}, home.store.path, jobs, dask)
    with suppress(StoppedError), stoppable("stopped"), home.claimed(), ExitStack() as stack:
        if url := stack.enter_context(_prefect_set_up(console_level="INFO")):
            lines = [f"Prefect:  {redact(url)}, as configured"]
        else:
            password = home.password()
            logger.info("Starting Prefect")
            server = stack.enter_context(lasting_server(home.path, port, password, home.store.reports))
            stack.enter_context(_using(server.address))
            stack.enter_context(home.announced(server.address))
            lines = [f"UI:       {server.address.url}", f"Log in:   with the line in {home.password_file}"]
        stack.callback(_flush)
        site = site_links(offer.store)
        lines.append(f"History:  {site.index if site else home.store.reports / 'index.html'}")
        from etdrift.flows import service

        asyncio.run(service.serve(loaded, offer, server, lines))
    logger.info("Stopped")


@contextmanager
def _prefect_set_up(console_level: str) -> Iterator[str | None]:
    """Gives the API's URL if the user has configured one. Their Prefect home is read, never written."""
    profiles = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser() / "profiles.toml"
    if os.path.isfile(profiles):  # noqa: PTH113 (Path.is_file raises where the folder is unreadable)
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", console_level)
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    with scratch_folder() as home:
        os.environ.update(NO_ANALYTICS, PREFECT_HOME=str(home))
        from prefect.settings import get_current_settings

        if url := get_current_settings().api.url:
            _check_configured_server()
        yield url


def _check_configured_server() -> None:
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
def _using(address: Address, has_ui: bool = True) -> Iterator[None]:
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


def _flush() -> None:
    """Sends the queued task records and log lines. Prefect would wait until exit, when our server is gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        with suppress(TimeoutError):
            worker.drain_all(timeout=_FLUSH_SECONDS)
