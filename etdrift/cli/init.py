"""`etdrift init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write the files.")] = Path(),
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a starter suite.yaml and models.py."""
    from etdrift.suite.starter import write_starter

    written = write_starter(folder)
    for path in written:
        print(f"wrote {path}")
    options = [] if store == DEFAULT_STORE else ["--store", str(store)]
    print(f"next: {shlex.join(['etdrift', 'run', str(written[0]), *options])}")
