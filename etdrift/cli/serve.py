"""`etdrift serve`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from etdrift.cli.execution import check_dask
from etdrift.cli.options import (
    DEFAULT_STORE,
    DaskOption,
    JobsOption,
    StoreOption,
)
from etdrift.cli.signals import StoppedError, stoppable
from etdrift.errors import UserError
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store

if TYPE_CHECKING:
    from etdrift.server.offer import Offer
    from etdrift.suite.loading import Suite

logger = logging.getLogger(__name__)


def serve(
    suites: Annotated[
        list[str],
        typer.Argument(metavar="SUITE...", help="Suite files, or smoke, nightly or operators."),
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="Of the UI, on 127.0.0.1. 0 takes a free one.")
    ] = 4200,
    jobs: JobsOption = None,
    dask: DaskOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Serve the Prefect UI, the history's site, the schedules, and runs on demand."""
    from etdrift.server.offer import Offer

    check_dask(dask)
    loaded = _load(suites)
    offer = Offer({suite.name: str(suite.path) for suite in loaded}, Store.create(store).path, jobs, dask)
    with suppress(StoppedError), stoppable("stopped"):
        _serve(loaded, offer, port)
    logger.info("Stopped")


def _load(names: Sequence[str]) -> list["Suite"]:
    from etdrift.suite.loading import load_suite

    suites: dict[str, Suite] = {}
    for suite in map(load_suite, names):
        if suite.lone_source:
            raise UserError(
                f"`serve` takes suites, and {suite.name} is one model; `etdrift init` writes a suite"
            )
        if (other := suites.setdefault(suite.name, suite)).path != suite.path:
            raise UserError(f"{other.path} and {suite.path} are both called {suite.name}; give one a `name`")
    return list(suites.values())


def _serve(suites: Sequence["Suite"], offer: "Offer", port: int) -> None:
    import asyncio

    from etdrift.cli.connection import check_configured_server, flush, prefect_set_up, using
    from etdrift.pipeline.served_site import site_links
    from etdrift.server.home import ServerHome
    from etdrift.server.process import lasting_server

    home, server = ServerHome(Store.open(offer.store)), None
    with ExitStack() as stack:
        stack.enter_context(home.claimed())
        if url := stack.enter_context(prefect_set_up(console_level="INFO")):
            check_configured_server()
            lines = [f"Prefect:  {redact(url)}, as configured"]
        else:
            password = home.password()
            logger.info("Starting Prefect")
            server = stack.enter_context(lasting_server(home.path, port, password, home.store.reports))
            stack.enter_context(using(server.address))
            stack.enter_context(home.announced(server.address))
            lines = [f"UI:       {server.address.url}", f"Log in:   with the line in {home.password_file}"]
        stack.callback(flush)
        site = site_links(offer.store)
        lines.append(f"History:  {site.index if site else home.store.reports / 'index.html'}")

        def ready(schedules: Sequence[str]) -> None:
            served = [f"Suite:    {each}" for each in schedules]
            print(*lines, *served, "Serving until Ctrl-C", sep="\n", flush=True)

        from etdrift.flows import service

        asyncio.run(service.serve(suites, offer, server, ready))
