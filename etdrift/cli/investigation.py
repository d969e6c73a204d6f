"""`etdrift repro` and `advise`, which look into one case."""

import json
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.execution import stoppable
from etdrift.cli.options import (
    DEFAULT_STORE,
    FormatOption,
    ModelArgument,
    ModelOption,
    StoreOption,
    SuiteArgument,
    SuiteOption,
    TargetArgument,
    TargetOption,
    ToolchainOption,
)
from etdrift.findings import Kind
from etdrift.history.storage.store import Store


def repro(
    model: ModelArgument,
    target: TargetArgument,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. By default, a new one here.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="Take the failure from this run, not the latest."),
    ] = None,
    kind: Annotated[
        Kind | None,
        typer.Option("--kind", metavar="KIND", help="Which of the case's failures. By default, the gravest."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write over the files of a folder.")] = False,
    suite: SuiteOption = None,
    toolchain: ToolchainOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a script that shows a case's failure. It needs only torch and ExecuTorch."""
    from etdrift.history.queries.case_details import find_case
    from etdrift.repro.search import reproduce
    from etdrift.repro.terminal import print_reproduction

    stored = find_case(Store.open(store), model, target, suite, toolchain, run)
    with stoppable("stopped before the reproducer was finished"):
        reproduction = reproduce(
            stored, output.expanduser() if output else _new_folder(f"bug-{model}-{target}"), kind, force
        )
    print_reproduction(reproduction)
    raise typer.Exit(0 if reproduction.shown else 3)


def _new_folder(name: str) -> Path:
    numbered = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in numbered if not path.exists())


def advise(
    suite: SuiteArgument,
    model: ModelOption = None,
    target: TargetOption = None,
    toolchain: Annotated[str | None, typer.Option(metavar="X", help="In place of the suite's.")] = None,
    metric: Annotated[
        float | None, typer.Option(metavar="X", help="The least metric to reach, such as 0.95 for top-1.")
    ] = None,
    float_sqnr_db: Annotated[
        float | None, typer.Option(metavar="DB", help="The least SQNR against eager, on the worst sample.")
    ] = None,
    time_budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="For measuring and searching. Builds come on top.")
    ] = 300,
    output_format: FormatOption = "text",
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Find the cheapest layers to keep in int16 or float for an accuracy goal: by default, the `limits`."""
    from etdrift.advice import adviser
    from etdrift.advice.result import print_advice
    from etdrift.compare.sensitivity import Goal

    with stoppable("stopped before there was any advice"):
        advice = adviser.advise(suite, model, target, toolchain, Goal(float_sqnr_db, metric), time_budget)
    if output_format == "json":
        print(json.dumps(advice.to_dict(), indent=2))
    else:
        print_advice(advice)
    raise typer.Exit(0 if advice.met else 1)
