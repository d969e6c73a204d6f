"""`etdrift doctor`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption


def doctor(
    suite: Annotated[
        str | None, typer.Argument(metavar="[SUITE]", help="Check only what this suite needs.")
    ] = None,
    toolchains: Annotated[
        list[str] | None,
        typer.Option("--toolchain", metavar="X", help="Check this one; a release is built if need be."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Say what works on this machine, and how to get the rest."""
    from etdrift.pipeline.doctor import check_toolchain
    from etdrift.suite.loading import load_suite
    from etdrift.suite.toolchains import CURRENT, find_toolchain
    from etdrift.support.health import Health
    from etdrift.toolchains.cache import cached_toolchains, is_built

    loaded = load_suite(suite) if suite else None
    find = loaded.toolchain if loaded else find_toolchain
    specs = [find(text) for text in toolchains or ()] or (loaded.toolchains if loaded else [CURRENT])
    failed = not _is_writable(store.expanduser().absolute())
    print(f"store {store}: {'cannot be written; name another with --store' if failed else 'can be written'}")
    for spec in dict.fromkeys(specs):
        print(f"\ntoolchain {spec.name}", flush=True)
        if spec.release and not toolchains and not is_built(spec.release, spec.requires):
            print(f"  not built yet; its first run builds it, and so does --toolchain {spec.name}")
            continue
        for part in check_toolchain(spec, loaded.cases_in(spec) if loaded else ()):
            print(part, flush=True)
            failed |= part.health is Health.FAIL
    if not loaded and not toolchains:
        built = ", ".join(dict.fromkeys(each.release for each in cached_toolchains())) or "none"
        print(f"\nreleases in the cache: {built}; --toolchain X checks one, and builds it if need be")
    if failed:
        raise typer.Exit(1)


def _is_writable(store: Path) -> bool:
    nearest = next(folder for folder in (store, *store.parents) if os.path.lexists(folder))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
