"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
