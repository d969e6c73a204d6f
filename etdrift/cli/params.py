"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from etdrift.report.terminal.rows import RowFormat

DEFAULT_STORE = Path(".etdrift")

StoreOption = Annotated[
    Path,
    typer.Option("--store", envvar="ETDRIFT_STORE", metavar="DIR", help="The folder that holds history."),
]
RunArgument = Annotated[
    str | None,
    typer.Argument(help="A run's id, the start or end of one, or `previous`. The latest run by default."),
]
SuiteOption = Annotated[str | None, typer.Option("--suite", metavar="NAME", help="Only runs of this suite.")]
ToolchainOption = Annotated[
    str | None, typer.Option("--toolchain", metavar="NAME", help="Only cases in this toolchain.")
]
ModelArgument = Annotated[str, typer.Argument(help="The model's name in its suite.")]
TargetArgument = Annotated[str, typer.Argument(help="The target's name.")]
SuiteArgument = Annotated[
    str,
    typer.Argument(
        help="A suite file; smoke, nightly or operators; or a model's source, with --target.",
        show_default=False,
    ),
]
ModelsOption = Annotated[list[str] | None, typer.Option("--model", metavar="GLOB", help="Only these models.")]
TargetsOption = Annotated[
    list[str] | None, typer.Option("--target", metavar="GLOB", help="Only these targets.")
]
JobsOption = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="How many cases run at once. By default, what cores and memory allow."
    ),
]
DaskOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the cases on the Dask cluster with this scheduler.")
]
DirectOption = Annotated[bool, typer.Option("--direct", help="Run without Prefect, which starts sooner.")]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="The case's model.")]
TargetOption = Annotated[str | None, typer.Option(metavar="NAME", help="The case's target.")]
FormatOption = Annotated[Literal["text", "json"], typer.Option("--format", help="How to print the result.")]
RowFormatOption = Annotated[RowFormat, typer.Option("--format", help="How to print the rows.")]
