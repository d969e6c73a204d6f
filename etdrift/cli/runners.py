"""`etdrift runners`."""

from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption

app = typer.Typer(no_args_is_help=True, help="Set up the native runner, for this CPU and for Arm cores.")


@app.command()
def install(
    runtimes: Annotated[
        list[str] | None,
        typer.Option("--runtime", metavar="RELEASE", help="This release's, in place of the toolchain's own."),
    ] = None,
    toolchain: Annotated[
        str, typer.Option("--toolchain", metavar="X", help="A release, or a Python's path.")
    ] = "current",
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Fetch ExecuTorch's C++ libraries, build the runners, and name the system packages that are missing."""
    from etdrift.runners.native.installer import install_runners
    from etdrift.suite.toolchains import find_toolchain
    from etdrift.support.health import Health
    from etdrift.toolchains.cache import prepare
    from etdrift.toolchains.releases import parse_runtime

    failed = False
    for part in install_runners(prepare(find_toolchain(toolchain)), list(map(parse_runtime, runtimes or ()))):
        print(part, flush=True)
        failed |= part.health is Health.FAIL
    if failed:
        raise typer.Exit(1)
