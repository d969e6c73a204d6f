"""`etdrift init`, `doctor`, `runners` and `toolchains`, which set this machine up and check it."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.errors import UserError
from etdrift.support.health import Health, Part

runners = typer.Typer(no_args_is_help=True, help="Set up the native runner, for this CPU and for Arm cores.")
toolchains = typer.Typer(no_args_is_help=True, help="List or remove the ExecuTorch releases in the cache.")


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write the files.")] = Path(),
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Write a starter suite.yaml and models.py."""
    from etdrift.suite.starter import write_starter

    written = write_starter(folder)
    for path in written:
        print(f"wrote {path}")
    options = [] if store == params.DEFAULT_STORE else ["--store", str(store)]
    print(f"next: {shlex.join(['etdrift', 'run', str(written[0]), *options])}")


def doctor(
    suite: Annotated[
        str | None, typer.Argument(metavar="[SUITE]", help="Check only what this suite needs.")
    ] = None,
    toolchains: Annotated[
        list[str] | None,
        typer.Option("--toolchain", metavar="X", help="Check this one; a release is built if need be."),
    ] = None,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Say what works on this machine, and how to get the rest."""
    from etdrift.pipeline.doctor import check_toolchain
    from etdrift.suite.entries import CURRENT, find_toolchain
    from etdrift.suite.loading import load_suite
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
        failed |= not _print_parts(check_toolchain(spec, loaded.cases_in(spec) if loaded else ()))
    if not loaded and not toolchains:
        built = ", ".join(dict.fromkeys(each.release for each in cached_toolchains())) or "none"
        print(f"\nreleases in the cache: {built}; --toolchain X checks one, and builds it if need be")
    if failed:
        raise typer.Exit(1)


def _print_parts(parts: Iterable[Part]) -> bool:
    """Prints each as soon as it is known. False if any failed."""
    healthy = True
    for part in parts:
        print(part, flush=True)
        healthy &= part.health is not Health.FAIL
    return healthy


def _is_writable(store: Path) -> bool:
    nearest = next(folder for folder in (store, *store.parents) if os.path.lexists(folder))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


@runners.command()
def install(
    runtimes: Annotated[
        list[str] | None,
        typer.Option("--runtime", metavar="RELEASE", help="This release's, in place of the toolchain's own."),
    ] = None,
    toolchain: Annotated[
        str, typer.Option("--toolchain", metavar="X", help="A release, or a Python's path.")
    ] = "current",
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Fetch ExecuTorch's C++ libraries, build the runners, and name the system packages that are missing."""
    from etdrift.runners.native.installer import install_runners
    from etdrift.suite.entries import find_toolchain
    from etdrift.toolchains.cache import prepare
    from etdrift.toolchains.releases import parse_runtime

    releases = list(map(parse_runtime, runtimes or ()))
    if not _print_parts(install_runners(prepare(find_toolchain(toolchain)), releases)):
        raise typer.Exit(1)


@toolchains.command("list")
def list_toolchains(store: params.StoreOption = params.DEFAULT_STORE) -> None:
    """List the toolchains that are built, and the releases that can be."""
    from etdrift.toolchains.cache import cache_folder, cached_toolchains
    from etdrift.toolchains.releases import known_releases

    cached = cached_toolchains()
    print(f"Built, in {cache_folder()}:" if cached else f"No toolchain is built in {cache_folder()}.")
    for toolchain in cached:
        requires = f"  with {', '.join(toolchain.requires)}" if toolchain.requires else ""
        size = f"{toolchain.size() / 1e9:.1f} GB"
        print(f"  {toolchain.folder.name}  Python {toolchain.python_version}  {size}{requires}")
    built = {toolchain.release for toolchain in cached}
    if others := [release for release in known_releases() if release not in built]:
        print(f"Built on first use, as with --toolchain {others[0]}: {', '.join(others)}")


@toolchains.command()
def remove(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="A release, or a name that `list` shows.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove every toolchain.")] = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Remove toolchains from the cache. They are built again when a run needs them."""
    from etdrift.toolchains import cache

    if bool(names) == everything:
        raise UserError("name the toolchains to remove, or give --all; `etdrift toolchains list` shows them")
    chosen = cache.find(names) if names else cache.cached_toolchains()
    for toolchain in chosen:
        cache.remove(toolchain)
        print(f"removed {toolchain.folder.name}")
    print(
        "uv's own cache may still hold their packages: `uv cache clean` frees those"
        if chosen
        else "nothing to remove"
    )
