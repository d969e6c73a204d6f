"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_STORE = Path(".etdrift")

StoreOption = Annotated[
    Path, typer.Option("--store", envvar="ETDRIFT_STORE", metavar="DIR", help="The folder that holds history.")
]
