"""Reads one method of an ETRecord."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram

from etdrift.errors import UserError
from etdrift.worker import compat
from etdrift.worker.graphs import is_getitem


@dataclass(frozen=True)
class RecordedMethod:
    method: str
    edge: ExportedProgram
    transformed: ExportedProgram | None  # after the user's transform passes, if there were any
    handles: Mapping[int, tuple[int, ...]]  # by instruction; a delegate has one for each of its nodes
    output_counts: Mapping[int, int | None]  # by the instruction of each delegate
    inner_handles: Mapping[int, Mapping[str, Any]]  # by that instruction, then by the delegate's identifier
    inputs: list[Any] | None


def read_etrecord(path: Path, method: str | None) -> RecordedMethod:
    parsed = _parse(path)
    if not parsed.edge or not parsed.handles:
        raise UserError(f"{path} lacks the edge graph or the program's debug handles; record it again")
    edges = parsed.edge
    if not isinstance(edges, dict):
        # Constant methods are listed too, with no instructions.
        edges = {max(parsed.handles, key=lambda name: len(parsed.handles[name])): edges}
    if method is None and len(edges) == 1:
        (method,) = edges
    if method is None or method not in edges:
        raise UserError(f"{path} has the methods {', '.join(sorted(edges))}; --method names the one that ran")
    counts = parsed.output_counts.get(method, {})
    delegates = parsed.delegates.get(method, {})
    transformed = parsed.graphs.get(f"edge_after_transform/{method}")
    inputs = parsed.inputs if method == "forward" or len(edges) == 1 else None
    return RecordedMethod(
        method,
        _with_all_results(edges[method]),
        _with_all_results(transformed) if transformed else None,
        handles={
            int(instruction): tuple(handles) if isinstance(handles, list) else (handles,)
            for instruction, handles in parsed.handles.get(method, {}).items()
        },
        output_counts={int(instruction): counts.get(instruction) for instruction in delegates},
        inner_handles={int(key): entry.get("delegate_map") or {} for key, entry in delegates.items()},
        inputs=None if inputs is None else compat.leaves(inputs),
    )


def _parse(path: Path) -> compat.ETRecord:
    try:
        return compat.parse_etrecord(path)
    except Exception as error:  # a damaged or foreign archive fails in many ways
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise UserError(
            f"ExecuTorch {compat.release()} cannot read {path} as an ETRecord: {cause}. "
            "If another release wrote it, name that one with --toolchain"
        ) from error


def _with_all_results(program: ExportedProgram) -> ExportedProgram:
    """Gives each result of an operator a node, since a kernel logs the unused ones too."""
    for node in list(program.graph.nodes):
        results = node.meta.get("val")
        if node.op != "call_function" or not isinstance(results, list | tuple):
            continue
        present = {user.args[1] for user in node.users if is_getitem(user)}
        for index in set(range(len(results))) - present:
            with program.graph.inserting_after(node):
                item = program.graph.call_function(operator.getitem, (node, index))
            item.meta["val"] = results[index]
        for item in filter(is_getitem, node.users):
            item.meta = node.meta | {"val": results[item.args[1]]}
    return program
