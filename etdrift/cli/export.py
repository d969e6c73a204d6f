"""`etdrift export`."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.errors import stoppable


def export(
    suite: params.SuiteArgument,
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    model: params.ModelOption = None,
    target: params.TargetOption = None,
    toolchain: Annotated[
        str | None, typer.Option(metavar="X", help="The toolchain to use, in place of the suite's.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write over the files of a folder.")] = False,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Write a passing case's program for firmware. It comes with a build script and test vectors."""
    from etdrift.exports import exporter
    from etdrift.report.terminal.text import print_sections, text

    with stoppable("stopped before the export was finished"):
        done = exporter.export(suite, model, target, toolchain, output.expanduser(), force)
    facts = done.manifest
    sections = {
        f"{facts['model']} / {facts['target']} passed, and is in {done.folder}": [
            *facts["sha256"],
            "manifest.json",
        ],
        "The firmware must link": [*facts["delegates"], *facts["kernels"]],
        "Not checked": facts["not_checked"],
    }
    print_sections(
        [[text(title, "bold"), *(text(f"  {each}") for each in lines)] for title, lines in sections.items()]
    )
