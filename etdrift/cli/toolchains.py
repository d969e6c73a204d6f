"""`etdrift toolchains`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption
from etdrift.errors import UserError

app = typer.Typer(no_args_is_help=True, help="List or remove the ExecuTorch releases in the cache.")


@app.command("list")
def list_toolchains(store: StoreOption = DEFAULT_STORE) -> None:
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


@app.command()
def remove(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="A release, or a name that `list` shows.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove every toolchain.")] = False,
    store: StoreOption = DEFAULT_STORE,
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
