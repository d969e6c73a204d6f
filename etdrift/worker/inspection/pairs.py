"""Says which node of the graph each recorded tensor is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.compare.pairing import pair
from etdrift.worker.graphs import tensor_of, user_inputs, user_outputs
from etdrift.worker.inspection.placement import (
    NodeIndex,
    Nodes,
    Step,
    form_of,
    is_unused,
    may_be_elided,
    place,
    results_of,
    runs_as,
)
from etdrift.worker.inspection.recordings import Execution, LoggedCall, Recorded, RecordedMethod


@dataclass(frozen=True)
class Pair:
    tensor: Recorded
    source: str  # for messages: "output 1 of the delegate at instruction 0"
    node: Node | None
    candidates: tuple[Node, ...] = ()  # what it may be, when that is not certain
    kernel: str | None = None
    is_output: bool = False  # of the method


class Pairer:
    def __init__(self, program: ExportedProgram, record: RecordedMethod, execution: Execution) -> None:
        self._program, self._record, self._execution = program, record, execution
        self._index = NodeIndex(program.graph)
        steps = {instruction: self._step(instruction) for instruction in record.handles}
        self._placed = place(self._index, steps)
        emitted = {handle for handles in record.handles.values() for handle in handles}
        unclaimed = self._nodes_of(self._index.groups.keys() - emitted)
        self._orphans = [node for node in unclaimed if not may_be_elided(node)]
        mutations = program.graph_signature.buffers_to_mutate | program.graph_signature.user_inputs_to_mutate
        self._mutations = [node for node in program.graph.nodes if node.name in mutations]

    def pairs(self) -> list[Pair]:
        """In the order of execution, with no empty tensors."""
        pairs: list[Pair] = []
        for instruction, call in self._execution.calls.items():
            if instruction in self._record.output_counts:
                pairs += self._inside_delegate(instruction, call) + self._delegate(instruction, call)
            else:
                pairs += self._kernel(instruction, call)
        pairs += self._outputs(pairs)
        return [pair for pair in pairs if 0 not in pair.tensor.form.shape]

    def inputs(self) -> dict[int, torch.Tensor]:
        """The method's inputs that a delegate logged among its own, by position."""
        positions = {node: position for position, node in enumerate(user_inputs(self._program))}
        found: dict[int, torch.Tensor] = {}
        for instruction in self._record.output_counts.keys() & self._execution.calls.keys():
            for tensor, node in self._delegate_inputs(instruction):
                if node in positions and tensor.values is not None:
                    found.setdefault(positions[node], tensor.values)
        return found

    def _step(self, instruction: int) -> Step:
        call = self._execution.calls.get(instruction, LoggedCall())
        return Step(
            self._record.handles[instruction],
            instruction in self._record.output_counts,
            call.kernel,
            self._record.output_counts.get(instruction),
            [tensor.form if tensor else None for tensor in call.logged],
        )

    def _nodes_of(self, handles: Collection[int | None]) -> list[Node]:
        nodes = (node for handle in handles for node in self._index.groups[handle])
        return sorted(nodes, key=self._index.position.__getitem__)

    def _kernel(self, instruction: int, call: LoggedCall) -> list[Pair]:
        placed = [node for members in self._placed.get(instruction, ()) for node in members]
        if placed:
            nodes = placed
        elif call.delegated:  # inside a branch or a loop, whose instructions an ETRecord leaves out
            nodes = []
        elif call.kernel == "copy_":
            nodes = self._mutations
        else:
            handles = self._record.handles.get(instruction)
            pool = self._nodes_of(handles) if handles else self._orphans
            nodes = [node for node in pool if runs_as(node, call.kernel)]
        results = [results_of(node) for node in nodes]
        count = max(map(len, results), default=0) or max(1, len(call.logged))
        # In a loop an instruction logs once for each turn.
        allowed = [[of_node[i] for of_node in results if i < len(of_node)] for i in range(count)]
        source = f"of {call.kernel or 'the kernel'} at instruction {instruction}"
        return [
            Pair(tensor, f"result {i % count} {source}", *found, kernel=call.kernel or "")
            for i, tensor in enumerate(call.logged)
            if tensor
            for found in _narrow([tensor], [allowed[i % count]], identified=bool(placed))
        ]

    def _delegate(self, instruction: int, call: LoggedCall) -> list[Pair]:
        handles = self._record.handles.get(instruction, ())
        specs = [self._output_spec(members, handles) for members in self._placed.get(instruction, ())]
        identified = (
            bool(specs) and len({len(spec) for spec in specs}) == 1 and len(specs[0]) <= len(call.logged)
        )
        if identified:
            allowed = [[node for nodes in column for node in nodes] for column in zip(*specs, strict=True)]
        else:
            pool = self._nodes_of(set(handles)) if handles else self._orphans
            count = self._record.output_counts[instruction] or len(call.logged)
            allowed = [[node for node in pool if not is_unused(node)]] * min(count, len(call.logged))
        logged = call.logged[len(call.logged) - len(allowed) :]
        outputs = {position: tensor for position, tensor in enumerate(logged) if tensor}
        found = _narrow(list(outputs.values()), [allowed[position] for position in outputs], identified)
        return [
            Pair(tensor, f"output {position} of the delegate at instruction {instruction}", *partner)
            for (position, tensor), partner in zip(outputs.items(), found, strict=True)
        ]

    def _output_spec(self, members: Nodes, handles: Sequence[int]) -> list[list[Node]]:
        spec = self._index.output_spec(members, handles)
        if any(call.kernel == "copy_" for call in self._execution.calls.values()):
            return spec
        # Nothing writes the buffers back, so the delegate keeps them to itself.
        kept = {node for node in self._mutations if len(node.users) == 1} - set(user_outputs(self._program))
        return [nodes for nodes in spec if not kept.issuperset(nodes)]

    def _inside_delegate(self, instruction: int, call: LoggedCall) -> list[Pair]:
        pairs = []
        for identifier, tensor in call.inner:
            handles = self._record.inner_handles[instruction].get(identifier, ())
            nodes = self._nodes_of({handles} if isinstance(handles, int) else set(handles))
            last = [node for node in nodes if any(user not in nodes for user in node.users)]
            source = f"{identifier} inside the delegate at instruction {instruction}"
            pairs.append(Pair(tensor, source, *_narrow([tensor], [last], identified=False)[0]))
        return pairs

    def _outputs(self, earlier: Sequence[Pair]) -> list[Pair]:
        """The method's outputs, without those that an instruction has already logged with the same bits."""
        logged = self._execution.outputs
        nodes = user_outputs(self._program)
        return [
            Pair(tensor, f"output {position}", node, is_output=True)
            # Mutated inputs may come before the user's outputs.
            for (position, node), tensor in zip(
                enumerate(nodes), logged[max(0, len(logged) - len(nodes)) :], strict=False
            )
            if tensor and isinstance(node, Node)
            if not any(pair.node is node and _same(pair.tensor, tensor) for pair in earlier)
        ]

    def _delegate_inputs(self, instruction: int) -> list[tuple[Recorded, Node | None]]:
        if len(self._placed.get(instruction, ())) != 1:
            return []
        (members,), handles = self._placed[instruction], self._record.handles[instruction]
        outputs = len(self._output_spec(members, handles))
        logged = self._execution.calls[instruction].logged[: -outputs or None]
        ordered = sorted(members, key=lambda node: self._index.slots(node, members, handles))
        given = set(user_inputs(self._program))
        outside = dict.fromkeys(source for node in ordered for source in node.all_input_nodes)
        sources = [
            node for node in outside if node not in members and (node.op != "placeholder" or node in given)
        ]
        tensors = [tensor for tensor in logged if tensor]
        if len(tensors) != len(sources) or any(tensor_of(node) is None for node in sources):
            return []
        # Some releases pass them in the order of first use, others in the graph's.
        in_graph_order = sorted(sources, key=self._index.position.__getitem__)
        agreed = given.issuperset(sources) and sources == in_graph_order
        allowed = [[node] for node in sources] if agreed else [sources] * len(sources)
        found = _narrow(tensors, allowed, identified=False)
        return [(tensor, node) for tensor, (node, _) in zip(tensors, found, strict=True)]


def _narrow(
    tensors: Sequence[Recorded], allowed: Sequence[Sequence[Node]], identified: bool
) -> list[tuple[Node | None, tuple[Node, ...]]]:
    """Each tensor's node or candidates. An `identified` one keeps its node even if its shape is wrong."""
    nodes = list(dict.fromkeys(node for options in allowed for node in options))
    numbers = {node: number for number, node in enumerate(nodes)}
    pairings = pair(
        [tensor.form for tensor in tensors],
        [form_of(node) for node in nodes],
        [{numbers[node] for node in options} for options in allowed],
    )
    found: list[tuple[Node | None, tuple[Node, ...]]] = []
    for options, pairing in zip(allowed, pairings, strict=True):
        if identified and len(set(options)) == 1:
            found.append((options[0], ()))
        elif pairing.partner is not None:
            found.append((nodes[pairing.partner], ()))
        else:
            found.append((None, tuple(nodes[number] for number in sorted(pairing.candidates))))
    return found


def _same(first: Recorded, second: Recorded) -> bool:
    if first.form != second.form or first.values is None or second.values is None:
        return first.form == second.form and second.values is None
    return bool(((first.values == second.values) | (first.values.isnan() & second.values.isnan())).all())
