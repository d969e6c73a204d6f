"""The lower step: exported programs to a saved .pte."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from executorch.exir import EdgeProgramManager
from torch.export import ExportedProgram

from etdrift.backends import steps
from etdrift.backends.ethos_u.vela import watch_vela
from etdrift.case import Case, CodeRef
from etdrift.errors import UserError
from etdrift.pte.reader import read_program
from etdrift.results import PassRow
from etdrift.runners.base import Build
from etdrift.worker import compat
from etdrift.worker.builder.backend import Backend
from etdrift.worker.builder.memory_plan import writers_of
from etdrift.worker.builder.pass_effects import watch_passes
from etdrift.worker.models.user_code import resolve


def lower(
    programs: Mapping[str, ExportedProgram],
    case: Case,
    backend: Backend,
    path: Path,
    reports: bool = False,
    tapped: bool = False,
) -> Build:
    # Passes edit graphs and weights in place, and the originals are the reference.
    copies = compat.independent_copies(programs)
    keep_outputs = tapped and bool(backend.spec.npu_compiler)
    changed: set[int] = set()
    with watch_vela(reports, keep_outputs=keep_outputs) as compilations, compat.watch_edge_graphs() as graphs:
        if case.target.lower:
            recipe = resolve(case.target.lower, case.folder)
            result = recipe(copies["forward"] if list(copies) == ["forward"] else copies)
        else:
            passes = [_transform_pass(ref, case.folder) for ref in case.target.passes]
            with watch_passes(passes, changed) if reports else nullcontext(passes) as watched:
                result = backend.to_edge(copies, watched, tapped)
        if isinstance(result, EdgeProgramManager):
            passes = [steps.buffer_initializer(result)] if case.target.initialize_buffers else []
            fuses = steps.has_torchao_operators(result)
            result = steps.to_executorch(result, passes, backend.spec.delegate_segments, fuses)
    for program in programs.values():
        compat.forget_pending_symbols(program)
    if not hasattr(result, "write_to_file"):
        raise UserError(
            f"{case.target.lower} returned {type(result).__name__}: return the result of `to_executorch()`"
        )
    with path.open("wb") as file:
        result.write_to_file(file)
    rows = tuple(PassRow(str(ref), position in changed) for position, ref in enumerate(case.target.passes))
    methods = getattr(result, "methods", ()) if reports else ()
    writers = {name: writers_of(result.exported_program(name)) for name in methods}
    return Build(
        path, read_program(path), _save_data(result, path), graphs, tuple(compilations), rows, writers
    )


def _transform_pass(ref: CodeRef, folder: Path) -> Any:
    found = resolve(ref, folder)
    return found() if inspect.isclass(found) else found


def _save_data(program: Any, path: Path) -> Path | None:
    files = compat.external_data(program)
    if not files:
        return None
    if len(files) > 1:
        raise UserError(
            f"the program keeps its weights in {len(files)} .ptd files, and the runtime here takes one"
        )
    with path.with_suffix(".ptd").open("wb") as file:
        files[0].write_to_file(file)
    return path.with_suffix(".ptd")
