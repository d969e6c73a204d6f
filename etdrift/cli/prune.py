"""`etdrift prune`."""

import sys
from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption

_MOST_DAYS = 36_500


def prune(
    older_than: Annotated[
        int | None,
        typer.Option(
            "--older-than", metavar="DAYS", min=0, max=_MOST_DAYS, help="In place of each suite's retention."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """List expired programs, logs and tensors. Delete them if you agree; rows stay."""
    from rich.filesize import decimal

    from etdrift.history.storage.retention import delete, expired_artifacts
    from etdrift.history.storage.runs import reading
    from etdrift.history.storage.store import Store

    opened = Store.open(store)
    with reading(opened) as database:
        expired = expired_artifacts(database, older_than)
        if not expired:
            print("Nothing has expired")
            return
        for each in expired:
            print(f"{decimal(each.size):>10}  {each.path.relative_to(opened.path)}")
        total = decimal(sum(each.size for each in expired))
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Delete these {total}?", err=True))):
            print(f"Nothing was deleted; --yes frees {total}")
            return
        # A run may have come to need one of them while the question stood.
        agreed = set(expired)
        with opened.writing():
            delete([each for each in expired_artifacts(database, older_than) if each in agreed])
    print(f"Freed {total}")
