"""Writes a case's test vectors, and what its build script will read."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch.export import ExportedProgram

from etdrift.case import CodeRef
from etdrift.exports.contents import CALIBRATION, SOURCES, Recipe, Written
from etdrift.exports.worker.output_types import output_types
from etdrift.exports.worker.vectors import write_vectors
from etdrift.registry import sources
from etdrift.repro.worker.source import UserFiles
from etdrift.worker.builder.exporting import dynamic_axes
from etdrift.worker.builder.fingerprint import has_own_operators
from etdrift.worker.graphs import is_quantized, user_inputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.eager import copied
from etdrift.worker.session import Session


def write_files(session: Session, folder: Path) -> Written:
    """Call it once the case has run."""
    (vectors := folder / "vectors").mkdir(parents=True)
    recipes = () if session.case.model.program else tuple(_recipes(session, folder))
    return Written(vectors, write_vectors(session, vectors), recipes)


def _recipes(session: Session, folder: Path) -> Iterator[Recipe]:
    """A script can quantize only what is quantized as a graph. The second form starts after that step."""
    target, methods = session.case.target, session.methods
    types = tuple({name: None for each in methods for name in output_types(each.program.call_spec.out_spec)})
    came_quantized = any(is_quantized(method.exported.graph) for method in methods)
    if (target.quantization or target.quantize) and not (target.has_grouped_weights or came_quantized):
        floats = {method.name: method.unequalized or method.exported for method in methods}
        files, imports = _saved(session, floats, folder / "float")
        torch.save({each.name: _calibration(each) for each in methods}, files.folder / CALIBRATION)
        options, precision = target.quantization, session.precision
        yield Recipe(
            files.folder.parent,
            files.target_code(quantizes=True, lowers=True),
            quantizes=True,
            imports=imports,
            output_types=types,
            steps={method.name: _steps(method, target.io == "int8") for method in methods},
            precision=repr(precision) if precision else None,
            equalizing=(options.per_channel, session.backend.raised_to(options))
            if options and options.equalize
            else None,
        )
    files, imports = _saved(session, {method.name: method.program for method in methods}, folder / "ready")
    yield Recipe(files.folder.parent, files.target_code(quantizes=False, lowers=True), False, imports, types)


def _saved(
    session: Session, programs: Mapping[str, ExportedProgram], folder: Path
) -> tuple[UserFiles, tuple[str, ...]]:
    (folder / SOURCES).mkdir(parents=True)
    for name, program in programs.items():
        torch.export.save(program, folder / SOURCES / f"{name}.pt2")
    # Not beside the script, since a file of the user's may be called build.py too.
    files, source = UserFiles(session.case, folder / SOURCES), session.case.model.source
    defines_operators = sources.SOURCES[source.kind].is_users_code and has_own_operators(session.methods)
    return files, (files.add(CodeRef(source.location, "")),) if defines_operators else ()


def _calibration(method: ExportedMethod) -> list[tuple[object, object]]:
    samples = (copied(method.source.fitted(each)) for each in method.source.calibration)
    return [(each.args, dict(each.kwargs)) for each in samples]


def _steps(method: ExportedMethod, int8_io: bool) -> dict[str, object]:
    """Only those that differ from the script's defaults."""
    axes = [dynamic_axes(node, method.exported) for node in user_inputs(method.exported)]
    steps = {
        "dynamic_axes": axes if any(axes) else None,
        "state": sorted(method.state),
        "sequence": method.source.sequence,
        "shared_scales": [(link.input, link.output) for link in method.source.links if int8_io],
        "int8_outputs": method.output_names if int8_io else None,
    }
    return {name: value for name, value in steps.items() if value}
