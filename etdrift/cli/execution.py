"""What the commands that run cases share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from etdrift.errors import EtdriftError, UserError
from etdrift.history.storage.store import Store

if TYPE_CHECKING:
    from etdrift.history.queries.summary import RunSummary
    from etdrift.pipeline.suite_run import RunOptions

INTERRUPTED = "interrupted; the finished cases are in history"


class StoppedError(EtdriftError):
    """The user, or a service manager, stopped the command."""


@contextmanager
def stoppable(message: str) -> Iterator[None]:
    """Ctrl-C or SIGTERM unwinds the block, so that it cleans up, and ends the command with `message`."""
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except BaseException:
        # DuckDB and Prefect each turn the interruption into an error of their own.
        if received:
            raise StoppedError(message) from None
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_options(
    suite: str,
    store: Path,
    models: list[str] | None,
    targets: list[str] | None,
    jobs: int | None,
    **more: Any,
) -> "RunOptions":
    from etdrift.pipeline.suite_run import RunOptions
    from etdrift.pool.machine import default_jobs

    store = store.expanduser().absolute()
    return RunOptions(
        suite, store, tuple(models or ()), tuple(targets or ()), jobs=jobs or default_jobs(), **more
    )


def check_dask(address: str | None, direct: bool = False) -> None:
    if address and direct:
        raise UserError("--dask goes through Prefect; leave out --direct")
    if address and not find_spec("prefect_dask"):
        raise UserError("--dask needs prefect-dask; install etdrift with its `dask` extra")


def run_suite(options: "RunOptions", direct: bool) -> "RunSummary":
    """Mistakes in the suite are found first, and the workers warm up while Prefect starts."""
    with stoppable(f"{INTERRUPTED}, and the same command with --resume runs the rest"):
        from etdrift.pipeline import suite_run
        from etdrift.pipeline.notifications import notified
        from etdrift.pipeline.workers import local_workers

        with local_workers() as workers:
            suite_run.prepare_run(options.select()[1], options, workers)
            return notified(suite_run.run_suite, options) if direct else run_flow("regression", options)


def run_flow(name: Literal["regression", "backfill", "bisect"], options: "RunOptions", *more: str) -> Any:
    """Returns the flow's result. It goes by name, since Prefect may be imported only once it is set up."""
    from etdrift.cli.connection import connected

    with connected(Store.create(options.store)):
        from etdrift.flows import regression
        from etdrift.tasks.case import result_of

        return result_of(getattr(regression, name)(options, *more, return_state=True))
