"""What `etdrift inspect` calls: a row for each tensor of an ETDump."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.compare.pairing import Form
from etdrift.errors import UserError
from etdrift.protocol import INSPECTION
from etdrift.results import LayerRow
from etdrift.vocabulary import LayerStatus
from etdrift.worker import compat
from etdrift.worker.graphs import (
    first_input,
    is_quantization,
    layer_name,
    op_name,
    tensor_of,
    user_inputs,
    user_outputs,
)
from etdrift.worker.inspection.pairs import Pair, Pairer
from etdrift.worker.inspection.placement import form_of, is_unused
from etdrift.worker.inspection.recordings import Execution, RecordedMethod, read_etdump, read_etrecord
from etdrift.worker.inspection.reference import ReferenceValues, as_graph_has_it, expect, judge, score
from etdrift.worker.models import files
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.worker.tensors import values_digest

_HOW_TO_GIVE = (
    "pass them with --inputs FILE (.pt, .npz or .npy), or call update_representative_inputs on the ETRecord "
    "before saving it"
)
_CANDIDATES_NAMED = 4


def match_recording(
    etrecord: Path, etdump: Path, debug_buffer: Path | None, inputs_file: Path | None, method: str | None
) -> tuple[list[LayerRow], list[str]]:
    """The rows, and notes for the user."""
    executions = read_etdump(etdump, debug_buffer)
    if not executions:
        raise UserError(
            f"{etdump} holds no tensors. Record it with a debug buffer, at the level kIntermediateOutputs"
        )
    record, execution = read_etrecord(etrecord, method), executions[0]
    _check_same_program(record, execution)
    notes = [f"The ETDump has {len(executions)} executions; this is the first."] if executions[1:] else []
    program = record.transformed or record.edge
    pairer = Pairer(program, record, execution)
    pairs = pairer.pairs()
    if all(pair.tensor.values is None for pair in pairs):
        return _rows(record.method, pairs, {}), notes
    inputs = _choose_inputs(program, inputs_file, record.inputs, pairer.inputs())
    if record.transformed and _passes_changed_outputs(record.edge, record.transformed, inputs):
        notes.append("The transform passes change the outputs, so the reference is the graph before them.")
        program = record.edge
        pairs = Pairer(program, record, execution).pairs()
    rows = _rows(record.method, pairs, _expectations(program, inputs, pairs))
    buffers = ", ".join(program.graph_signature.buffers_to_mutate.values())
    if buffers and any(row.status is LayerStatus.FAIL for row in rows):
        notes.append(
            f"The reference starts from the initial values of {buffers}. A program keeps those only if it "
            "was lowered with InitializedMutableBufferPass, and only until its first execution."
        )
    return rows, notes


def _check_same_program(record: RecordedMethod, execution: Execution) -> None:
    for instruction, call in execution.calls.items():
        recorded_as_delegate = instruction in record.output_counts
        # The instructions inside a branch or a loop are missing from an ETRecord.
        if (call.kernel and recorded_as_delegate) or (
            call.delegated and instruction in record.handles and not recorded_as_delegate
        ):
            raise UserError(
                f"the ETDump is not of this ETRecord's method {record.method}: they disagree on whether "
                f"instruction {instruction} is a delegate. Use the ETRecord of the very build that ran"
            )


def _passes_changed_outputs(before: ExportedProgram, after: ExportedProgram, inputs: Sequence[Any]) -> bool:
    """A right pass may move work from layer to layer, so only a wrong one is judged layer by layer."""
    nodes = [node for node in user_outputs(before) if isinstance(node, Node) and tensor_of(node) is not None]
    outputs = dict(zip(user_outputs(before), Interpreter(after).run(inputs), strict=False))
    try:
        expectations = expect(before, inputs, set(nodes), {})
    except (RuntimeError, AssertionError):  # the passes quantized the inputs
        return False
    for node in nodes:
        tensor = as_graph_has_it(outputs[node], node) if node in outputs else None
        reference = expectations[node].local
        if tensor is None or reference is None or tensor.shape != reference.shape:
            return True
        if not score(tensor, reference, node, expectations[node]).passed:
            return True
    return False


def _comparable(pair: Pair) -> torch.Tensor | None:
    if pair.node is None or pair.tensor.values is None or tensor_of(pair.node) is None:
        return None
    return as_graph_has_it(pair.tensor.values, pair.node)


def _expectations(
    program: ExportedProgram, inputs: Sequence[Any], pairs: Sequence[Pair]
) -> dict[Node, ReferenceValues]:
    wanted: set[Node] = set()
    fed: dict[Node, torch.Tensor] = {}
    for pair in pairs:
        if pair.node and (tensor := _comparable(pair)) is not None:
            wanted.add(pair.node)
            if not pair.is_output:
                fed.setdefault(pair.node, tensor)
    return expect(program, inputs, wanted, fed)


def _rows(method: str, pairs: Sequence[Pair], expectations: Mapping[Node, ReferenceValues]) -> list[LayerRow]:
    rows = []
    seen: Counter[tuple[str, str]] = Counter()
    for position, pair in enumerate(pairs):
        layer, op = _names(pair)
        values, form = pair.tensor.values, pair.tensor.form
        row = LayerRow(position, layer, op, LayerStatus.UNCOMPARED, method, seen[layer, op], form.dtype)
        row = replace(row, shape=str(form.shape), digest=None if values is None else values_digest([values]))
        seen[layer, op] += 1
        rows.append(_judged(row, pair, pairs, expectations))
    return rows


def _judged(
    row: LayerRow, pair: Pair, pairs: Sequence[Pair], expectations: Mapping[Node, ReferenceValues]
) -> LayerRow:
    if pair.node is None and pair.candidates:
        names = [node.name for node in pair.candidates]
        listed = ", ".join(names[:_CANDIDATES_NAMED]) + (", …" if len(names) > _CANDIDATES_NAMED else "")
        return replace(row, status=LayerStatus.AMBIGUOUS, reason=f"{pair.source} may be {listed}")
    if pair.node is None:
        return replace(row, reason=f"{pair.source} matches no node of the ETRecord's graph")
    if pair.tensor.values is None:
        return replace(row, reason=pair.tensor.missing)
    tensor = _comparable(pair)
    if tensor is None:
        return replace(row, reason=f"{pair.source} is {row.dtype}, and the graph has no scale to convert it")
    row = judge(row, tensor, pair.node, expectations[pair.node])
    if row.status is not LayerStatus.FAIL:
        return row
    if is_unused(pair.node):  # kernels need not compute what nothing reads
        return replace(row, status=LayerStatus.UNCOMPARED, reason="it differs, but nothing uses it")
    reason = _held_instead(pair, pairs, expectations) or row.reason or "it is over its limit"
    return replace(row, reason=f"{pair.source}: {reason}")


def _held_instead(
    pair: Pair, pairs: Sequence[Pair], expectations: Mapping[Node, ReferenceValues]
) -> str | None:
    """Names another tensor that these wrong values match. That only explains them, and changes no pair."""
    values = pair.tensor.values
    for other in pairs:
        if other.node is None or other.node is pair.node or other.node not in expectations or values is None:
            continue
        expectation = expectations[other.node]
        if expectation.accumulated.shape != values.shape or expectation.accumulated.dtype != values.dtype:
            continue
        fit = score(values, expectation.accumulated, other.node, expectation)
        if fit.passed and fit.meaningful:
            return f"it holds what should be {other.source}"
    return None


def _producer(node: Node) -> Node:
    return _producer(first_input(node)) if is_quantization(node) else node


def _names(pair: Pair) -> tuple[str, str]:
    """A quantized tensor is named after the layer that computed it."""
    nodes = [pair.node] if pair.node else pair.candidates
    producers = [_producer(node) for node in nodes]
    layers = {layer_name(node) for node in producers}
    ops = {op_name(node) for node in (producers if pair.kernel is None else nodes)}
    unknown = "delegate" if pair.kernel is None else pair.kernel.partition(".")[0]
    return layers.pop() if len(layers) == 1 else "", ops.pop() if len(ops) == 1 else unknown


def _choose_inputs(
    program: ExportedProgram,
    file: Path | None,
    representative: list[Any] | None,
    dumped: Mapping[int, torch.Tensor],
) -> list[Any]:
    """Inputs that the ETDump holds come first, since any others would make every layer look wrong."""
    nodes = user_inputs(program)
    complete = [dumped[position] for position in range(len(nodes))] if len(dumped) == len(nodes) else None
    if complete is not None and file is None:
        return complete
    given = _read_inputs(file, nodes) if file else representative
    if given is None:
        raise UserError(f"neither the ETRecord nor the ETDump holds the model's inputs; {_HOW_TO_GIVE}")
    origin = str(file) if file else "the ETRecord"
    _check_forms(given, nodes, origin)
    for position, tensor in dumped.items():
        other = given[position]
        if tensor.shape != other.shape or not torch.allclose(tensor, other, rtol=0, atol=0, equal_nan=True):
            raise UserError(
                f"the ETDump was recorded with another {nodes[position].name} than {origin} has; "
                "pass the inputs of that run with --inputs FILE"
            )
    return given


def _read_inputs(file: Path, nodes: Sequence[Node]) -> list[Any]:
    data, names = files.read(file, files.arrays), [node.name for node in nodes]
    if isinstance(data, dict) and set(data) == set(names):
        data = [data[name] for name in names]
    # Other names go by position, unless one of them shows that order to be wrong.
    elif isinstance(data, dict) and any(
        key in names and key != name for key, name in zip(data, names, strict=False)
    ):
        raise UserError(
            f"{file} has the inputs {', '.join(map(str, data))}, and the model takes {', '.join(names)}; "
            "give them these names"
        )
    return compat.leaves(data)


def _check_forms(given: Sequence[Any], nodes: Sequence[Node], origin: str) -> None:
    if len(given) != len(nodes):
        names = ", ".join(node.name for node in nodes)
        raise UserError(f"{origin} has {len(given)} inputs, and the model takes {len(nodes)}: {names}")
    for value, node in zip(given, nodes, strict=True):
        if tensor_of(node) is None:
            continue
        wanted = form_of(node)
        if not isinstance(value, torch.Tensor):
            raise UserError(f"input {node.name} of {origin} is no tensor")
        form = Form(tuple(value.shape), str(value.dtype).removeprefix("torch."))
        if form.dtype != wanted.dtype or not form.has_shape_of(wanted):
            raise UserError(
                f"input {node.name} of {origin} is {form.dtype} {form.shape}, "
                f"and the model takes {wanted.dtype} {wanted.shape}"
            )


@INSPECTION.implemented_by
class Inspection:
    match = staticmethod(match_recording)
