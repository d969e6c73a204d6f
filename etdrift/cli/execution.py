"""What the commands that run cases share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from etdrift.history.summary import RunSummary
    from etdrift.pipeline.running import RunOptions

SuiteArgument = Annotated[
    str, typer.Argument(help="A suite file, or smoke, nightly or operators.", show_default=False)
]
ModelOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these models.")]
TargetOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these targets.")]
JobsOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Cases at once. By default, what cores and memory allow."),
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
    from etdrift.pipeline.running import RunOptions
    from etdrift.pool.machine import default_jobs

    store = store.expanduser().absolute()
    return RunOptions(
        suite, store, tuple(models or ()), tuple(targets or ()), jobs=jobs or default_jobs(), **more
    )


@contextmanager
def suite_runner(options: "RunOptions", direct: bool) -> Iterator[Callable[["RunOptions"], "RunSummary"]]:
    from etdrift.pipeline.running import run_direct

    yield run_direct
