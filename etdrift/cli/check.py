"""`etdrift check`."""

from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli.options import DEFAULT_STORE, StoreOption

# One bad planning pass can misplace every tensor, and the first few show how.
_FAULTS_SHOWN = 20


def check(
    program: Annotated[Path, typer.Argument(metavar="PROGRAM.pte", help="The program to check.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Check a program's memory plan and Ethos-U command streams, with no inputs."""
    from etdrift.errors import StreamError
    from etdrift.pte.flatbuffer import CorruptProgramError
    from etdrift.pte.plan import check_plan
    from etdrift.pte.reader import read_program
    from etdrift.pte.streams import check_streams
    from etdrift.report.wording import counted

    try:
        contents = read_program(program)
    except CorruptProgramError as error:
        print(f"FAIL  {error}")
        raise typer.Exit(error.exit_status) from None
    streams = list(check_streams(contents))
    in_streams = [(each.code, str(each)) for each in streams if isinstance(each, StreamError)]
    faults = [*((each.code, each.message) for each in check_plan(contents)), *in_streams]
    where = "its memory plan" + (" and command streams" if in_streams else "")
    print(f"FAIL  {program}: {counted(len(faults), 'fault')} in {where}" if faults else f"ok    {program}")
    for code, message in faults[:_FAULTS_SHOWN]:
        print(f"      {code}  {message}")
    if len(faults) > _FAULTS_SHOWN:
        print(f"      and {len(faults) - _FAULTS_SHOWN:,} more")
    for lacking in dict.fromkeys(str(each) for each in streams if not isinstance(each, StreamError)):
        print(f"      a command stream was not checked, since the simulation lacks {lacking}")
    if faults:
        raise typer.Exit(1)
    for method in contents.methods.values():
        print(
            f"      {method.name}: {counted(len(method.planned), 'tensor')} planned in "
            f"{counted(method.planned_bytes, 'byte')}, {counted(len(method.kernels), 'kernel call')}, "
            f"{counted(len(method.delegates), 'delegate call')}"
        )
