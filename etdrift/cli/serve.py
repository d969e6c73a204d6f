"""`etdrift serve`."""

import logging
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from etdrift.cli.execution import StoppedError, check_dask, stoppable
from etdrift.cli.options import DEFAULT_STORE, DaskOption, JobsOption, StoreOption
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store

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
    import asyncio

    from etdrift.cli.connection import check_configured_server, flush, prefect_set_up, using
    from etdrift.pipeline.served_site import site_links
    from etdrift.server.home import ServerHome
    from etdrift.server.offer import Offer, load_served_suites
    from etdrift.server.process import lasting_server

    check_dask(dask)
    loaded = load_served_suites(suites)
    home, server = ServerHome(Store.create(store)), None
    offer = Offer({suite.name: str(suite.path) for suite in loaded}, home.store.path, jobs, dask)
    with suppress(StoppedError), stoppable("stopped"), ExitStack() as stack:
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
        from etdrift.flows import service

        asyncio.run(service.serve(loaded, offer, server, lines))
    logger.info("Stopped")
