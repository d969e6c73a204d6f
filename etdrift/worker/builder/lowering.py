"""The lower step: exported programs to a saved .pte."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import ExportedProgram

from etdrift.backends.ethos_u.vela import VelaCompilation, watch_vela
from etdrift.case import Case, CodeRef
from etdrift.errors import UserError
from etdrift.pte.reader import read_program
from etdrift.registry.backends import checks_ir_validity
from etdrift.runners.base import Build
from etdrift.worker import compat
from etdrift.worker.builder.backend import PortableBackend
from etdrift.worker.graphs import qualified_op
from etdrift.worker.models.user_code import resolve


@dataclass(frozen=True)
class Lowered:
    build: Build
    compilations: tuple[VelaCompilation, ...] = ()
    manager: Any = None  # what `to_executorch` returned


def lower(
    programs: Mapping[str, ExportedProgram],
    case: Case,
    backend: PortableBackend,
    path: Path,
    reports: bool = False,
    tapped: bool = False,
) -> Lowered:
    # Passes edit graphs and weights in place, and the originals are the reference.
    copies = compat.independent_copies(programs)
    keep_outputs = tapped and "accelerator" in case.target.options
    with watch_vela(reports, keep_outputs=keep_outputs) as compilations, compat.watch_edge_graphs() as graphs:
        if case.target.lower:
            result = resolve(case.target.lower, case.folder)(
                copies.get("forward") if list(copies) == ["forward"] else copies
            )
        else:
            passes = [_transform_pass(ref, case.folder) for ref in case.target.passes]
            # A tapped build ships nowhere, and counts only if it computes what the plain one does.
            result = backend.to_edge(copies, passes, checks_ir_validity(case.target) and not tapped)
        if isinstance(result, EdgeProgramManager):
            result = result.to_executorch(_backend_config(result, case, backend))
    for program in programs.values():
        compat.forget_pending_symbols(program)
    if not hasattr(result, "write_to_file"):
        raise UserError(
            f"{case.target.lower} returned {type(result).__name__}: return the result of `to_executorch()`"
        )
    return saved(result, path, graphs, compilations)


def saved(
    manager: Any, path: Path, graphs: Mapping[str, ExportedProgram], compilations: Sequence[VelaCompilation]
) -> Lowered:
    with path.open("wb") as file:
        manager.write_to_file(file)
    vela = {compilation.blob: compilation for compilation in compilations}
    return Lowered(
        Build(path, read_program(path), _save_data(manager, path), graphs, vela), tuple(compilations), manager
    )


def saved_again(lowered: Lowered, path: Path) -> Lowered:
    """From memory, since the first case's files go when it ends."""
    return saved(lowered.manager, path, lowered.build.graphs, lowered.compilations)


def _transform_pass(ref: CodeRef, folder: Path) -> Any:
    found = resolve(ref, folder)
    return found() if inspect.isclass(found) else found


def _backend_config(edge: Any, case: Case, backend: PortableBackend) -> Any:
    passes = []
    if case.target.initialize_buffers:
        signatures = [edge.exported_program(method).graph_signature for method in edge.methods]
        mutated = [
            placeholder
            for signature in signatures
            for placeholder, buffer in signature.inputs_to_buffers.items()
            if buffer in signature.buffers_to_mutate.values()
        ]
        passes.append(InitializedMutableBufferPass(mutated))
    # torchao's operators have no kernels. As in `export_llm`, those outside a delegate are fused or folded.
    nodes = (node for method in edge.methods for node in edge.exported_program(method).graph.nodes)
    fuses = any(
        qualified_op(node).startswith("torchao::") and "_affine" in qualified_op(node) for node in nodes
    )
    fusing = {"do_quant_fusion_and_const_prop": True} if fuses else {}
    return ExecutorchBackendConfig(
        passes=passes, extract_delegate_segments=backend.delegate_segments, **fusing
    )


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
