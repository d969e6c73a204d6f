"""`etdrift advise`."""

import json
from typing import Annotated

import typer

from etdrift.cli.options import (
    DEFAULT_STORE,
    FormatOption,
    ModelOption,
    StoreOption,
    SuiteArgument,
    TargetOption,
)
from etdrift.cli.signals import stoppable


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
    from etdrift.advice import adviser as advising
    from etdrift.advice.terminal import print_advice
    from etdrift.compare.sensitivity import Goal

    with stoppable("stopped before there was any advice"):
        advice = advising.advise(suite, model, target, toolchain, Goal(float_sqnr_db, metric), time_budget)
    if output_format == "json":
        print(json.dumps(advice.to_dict(), indent=2))
    else:
        print_advice(advice)
    raise typer.Exit(0 if advice.met else 1)
