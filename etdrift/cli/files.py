"""`etdrift check` and `inspect`, which judge files that were made elsewhere. They need no suite."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from etdrift.cli import params
from etdrift.errors import EtdriftError, ProgramError, UserError
from etdrift.report.terminal.rows import RowFormat, print_rows
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus

# One bad planning pass can misplace every tensor, and the first few show how.
_FAULTS_SHOWN = 20
# The columns of the `layers` view. The first four are null, since an ETDump belongs to no run or case.
_COLUMNS = ("run_id", "model", "target", "toolchain", *(field.name for field in fields(LayerRow)))
# What fits a terminal.
_TABLE_COLUMNS = ("position", "layer", "op", "status", "sqnr_db", "local_sqnr_db", "local_steps", "reason")
# The reference runs up to five times, in eager mode.
_TIMEOUT_SECONDS = 3600
_DEFAULT = "By default, that of ExecuTorch's own runner."


def check(
    program: Annotated[Path, typer.Argument(metavar="PROGRAM.pte", help="The program to check.")],
    scratch_bytes: Annotated[
        int | None, typer.Option(min=0, metavar="N", help=f"The NPU's scratch area on your board. {_DEFAULT}")
    ] = None,
    fast_scratch_bytes: Annotated[
        int | None, typer.Option(min=0, metavar="N", help=f"The NPU's SRAM cache on your board. {_DEFAULT}")
    ] = None,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Check a .pte file without running it. That covers its memory plan and Ethos-U command streams."""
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
    stated = {"scratch_bytes": scratch_bytes, "fast_scratch_bytes": fast_scratch_bytes}
    streams = list(check_streams(contents, stated))
    in_streams = dict.fromkeys((each.code, str(each)) for each in streams if isinstance(each, ProgramError))
    faults = [*((each.code, each.message) for each in check_plan(contents)), *in_streams]
    where = "its memory plan" + (" and command streams" if in_streams else "")
    print(f"FAIL  {program}: {counted(len(faults), 'fault')} in {where}" if faults else f"ok    {program}")
    for code, message in faults[:_FAULTS_SHOWN]:
        print(f"      {code}  {message}")
    if len(faults) > _FAULTS_SHOWN:
        print(f"      and {len(faults) - _FAULTS_SHOWN:,} more")
    for lacking in dict.fromkeys(str(each) for each in streams if not isinstance(each, ProgramError)):
        print(f"      a command stream was not checked, since the simulation lacks {lacking}")
    if faults:
        raise typer.Exit(1)
    for method in contents.methods.values():
        print(
            f"      {method.name}: {counted(len(method.planned), 'tensor')} planned in "
            f"{counted(method.planned_bytes, 'byte')}, {counted(len(method.kernels), 'kernel call')}, "
            f"{counted(len(method.delegates), 'delegate call')}"
        )


def inspect(
    etrecord: Annotated[Path, typer.Option(metavar="FILE", help="The ETRecord of the build that ran.")],
    etdump: Annotated[Path, typer.Option(metavar="FILE", help="The ETDump that the runtime wrote.")],
    debug_buffer: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The ETDump's debug buffer, which holds the values.")
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The run's inputs (.pt, .npz, .npy), if not recorded.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="The method that ran, if the ETRecord has several.")
    ] = None,
    toolchain: Annotated[
        str, typer.Option(metavar="X", help="The release, or the path of the Python, that reads the files.")
    ] = "current",
    row_format: params.RowFormatOption = RowFormat.TABLE,
    store: params.StoreOption = params.DEFAULT_STORE,
) -> None:
    """Match the layers of an ETDump that was recorded elsewhere."""
    from etdrift.pool.pool import Pool
    from etdrift.protocol import INSPECTION
    from etdrift.suite.entries import check_present, find_toolchain
    from etdrift.toolchains.cache import prepare

    files = (
        _readable(etrecord),
        _readable(etdump),
        debug_buffer and _readable(debug_buffer),
        inputs and _readable(inputs),
    )
    spec = find_toolchain(toolchain)
    check_present(spec)
    with Pool() as pool, pool.child(prepare(spec)) as child:
        rows, notes = child.open(INSPECTION, _TIMEOUT_SECONDS).match(*files, method)
    columns = _TABLE_COLUMNS if row_format is RowFormat.TABLE else _COLUMNS
    print_rows(columns, [tuple(getattr(row, name, None) for name in columns) for row in rows], row_format)
    sys.stdout.flush()
    print(*notes, _summary(rows), sep="\n", file=sys.stderr)
    statuses = {row.status for row in rows}
    if LayerStatus.FAIL in statuses:
        raise typer.Exit(1)
    if LayerStatus.PASS not in statuses:
        hint = "each row says why" if debug_buffer else "the values are in the file that --debug-buffer takes"
        raise EtdriftError(f"no tensor could be compared; {hint}")


def _readable(path: Path) -> Path:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise UserError(f"there is no readable file at {path}")
    return path.absolute()


def _summary(rows: Sequence[LayerRow]) -> str:
    counts = Counter(row.status for row in rows)
    text = ", ".join(f"{counts[status]} {status}" for status in LayerStatus if counts[status])
    first = next((row for row in rows if row.status is LayerStatus.FAIL), None)
    if first is None:
        return f"Tensors: {text or 'none'}."
    figure = ""
    if first.limit_steps is not None and first.local_steps is not None:
        figure = f": {first.local_steps:g} steps off, limit {first.limit_steps:g}"
    elif first.limit_db is not None and first.local_sqnr_db is not None:
        figure = f": local SQNR {first.local_sqnr_db:.1f} dB, limit {first.limit_db:.0f}"
    return f"Tensors: {text}. The first to fail is layer {first.layer} ({first.op}){figure}."
