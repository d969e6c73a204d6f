"""What the commands that run cases share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etdrift.cli.signals import stoppable
from etdrift.errors import UserError

if TYPE_CHECKING:
    from etdrift.history.queries.summary import RunSummary
    from etdrift.history.queries.sweeps import Backfill, Bisection
    from etdrift.pipeline.suite_run import RunOptions

_INTERRUPTED = "interrupted; the finished cases are in history"

SuiteArgument = Annotated[
    str,
    typer.Argument(
        help="A suite file; smoke, nightly or operators; or a model's source, with --target.",
        show_default=False,
    ),
]
ModelOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these models.")]
TargetOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these targets.")]
JobsOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Cases at once. By default, what cores and memory allow."),
]
DaskOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the cases on the Dask cluster with this scheduler.")
]
DirectOption = Annotated[bool, typer.Option("--direct", help="Run the same steps with no Prefect.")]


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


@contextmanager
def suite_runner(options: "RunOptions", direct: bool) -> Iterator[Callable[["RunOptions"], "RunSummary"]]:
    """Mistakes in the suite are found first, and the workers warm up while Prefect starts."""
    with stoppable(f"{_INTERRUPTED}, and the same command with --resume runs the rest"):
        from etdrift.pipeline.notifications import notified
        from etdrift.pipeline.suite_run import prepare_run, run_suite
        from etdrift.pipeline.workers import local_workers

        with local_workers() as workers:
            prepare_run(options.select()[1], options, workers)
            with _engine(options, direct):
                if direct:
                    yield partial(notified, run_suite)
                else:
                    from etdrift.flows.regression import run_regression

                    yield run_regression


@contextmanager
def backfill_runner(options: "RunOptions", direct: bool) -> Iterator[Callable[["RunOptions"], "Backfill"]]:
    with stoppable(_INTERRUPTED), _engine(options, direct):
        if direct:
            from etdrift.pipeline.backfill import backfill
            from etdrift.pipeline.suite_run import run_suite

            yield partial(backfill, run_suite=run_suite)
        else:
            from etdrift.flows.backfill import run_backfill

            yield run_backfill


@contextmanager
def bisect_runner(
    options: "RunOptions", direct: bool
) -> Iterator[Callable[["RunOptions", str, str], "Bisection"]]:
    with stoppable(_INTERRUPTED), _engine(options, direct):
        if direct:
            from etdrift.pipeline.bisection.toolchains import bisect
            from etdrift.pipeline.suite_run import run_suite

            yield partial(bisect, run_suite=run_suite)
        else:
            from etdrift.flows.bisect import run_bisect

            yield run_bisect


@contextmanager
def _engine(options: "RunOptions", direct: bool) -> Iterator[None]:
    if direct:
        yield
        return
    from etdrift.cli.connection import connected
    from etdrift.history.storage.store import Store

    with connected(Store.create(options.store)):
        yield
