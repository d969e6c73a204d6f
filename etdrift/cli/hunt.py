"""`etdrift hunt`, which looks for faults in models that it generates."""

from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.history.storage.store import Store


def hunt(
    suite: Annotated[
        str | None,
        typer.Argument(
            help="A suite whose targets to hunt on, and whose models to cut pieces from.", show_default=False
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="A target of the suite, or a built-in one. By default, the suite's."
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="N", help="How long to try new models; 10 by default. 0 only replays known faults."
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**63 - 1, metavar="N", help="The same seed and history give the same models."
        ),
    ] = None,
    max_models: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after so many models.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Cut pieces only from these models of the suite.")
    ] = None,
    toolchain: Annotated[
        str | None, typer.Option(metavar="X", help="The toolchain to use, in place of the suite's first.")
    ] = None,
    jobs: params.JobsOption = None,
    direct: params.DirectOption = False,
    dask: params.DaskOption = None,
    output_format: params.FormatOption = "text",
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Find faults with generated models. Those that fail are shrunk, and grouped by cause."""
    from etdrift.cli import execution
    from etdrift.hunts.result import print_hunt
    from etdrift.hunts.search import HuntOptions
    from etdrift.report.wording import store_flag

    execution.check_dask(dask, direct)
    toolchains = [toolchain] if toolchain else None
    run = execution.run_options(
        suite or "", store, models=model, targets=target, toolchains=toolchains, jobs=jobs, dask=dask
    )
    found = execution.hunt(HuntOptions(run, minutes, seed, max_models), direct)
    if output_format == "json":
        print(found.to_json())
    else:
        print_hunt(found, store_flag(Store.open(run.store)))
    raise typer.Exit(found.exit_status)
