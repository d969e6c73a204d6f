"""Works out which nodes each instruction executed.

An ETRecord gives each instruction's debug handles, but the nodes of one handle may be spread over several
delegates and kernels. This tries every assignment of nodes to instructions that agrees with the graph's
edges, the kernels' names and the recorded shapes. What all of those have in common is certain.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch.fx import Graph, Node

from etdrift.compare.pairing import Form
from etdrift.worker.graphs import is_getitem, qualified_op, tensor_of

# ExecuTorch may emit no instruction for these.
_ELIDED = frozenset(
    {"view_copy", "alias_copy", "detach_copy", "slice_copy", "clone", "_to_copy"}
    | {"_clone_dim_order", "_to_dim_order_copy"}
)
Nodes = frozenset[Node]

# A decomposed attention layer needs some hundreds. Past this its tensors are paired by shape alone.
_MAX_WAYS = 5000


def form_of(node: Node) -> Form:
    tensor = tensor_of(node)
    if tensor is None:
        return Form((), "none")
    shape = tuple(size if isinstance(size, int) else None for size in tensor.shape)
    return Form(shape, str(tensor.dtype).removeprefix("torch."))


def handle_of(node: Node) -> int | None:
    return node.meta.get("debug_handle")


def is_unused(node: Node) -> bool:
    return is_getitem(node) and not node.users


def results_of(node: Node) -> list[Node]:
    if not isinstance(node.meta.get("val"), list | tuple):
        return [node]
    items = {item.args[1]: item for item in node.users if is_getitem(item)}
    return [items[index] for index in range(len(items))]


def may_be_elided(node: Node) -> bool:
    return is_getitem(node) or _operator(node) in _ELIDED or tensor_of(results_of(node)[0]) is None


def runs_as(node: Node, kernel: str | None) -> bool:
    """Whether the node's operator is that of the kernel, which a dump without profiling does not name."""
    if is_getitem(node) or kernel is None:
        return not is_getitem(node)
    name = kernel.partition(".")[0]
    return _operator(node) in (name, name.removesuffix("_"), "view_copy" if name == "et_view" else name)


def _operator(node: Node) -> str:
    return qualified_op(node).rpartition("::")[2]


class NodeIndex:
    """All nodes that one call of the model's code was decomposed into share a handle."""

    def __init__(self, graph: Graph) -> None:
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.groups: defaultdict[int | None, list[Node]] = defaultdict(list)
        self._ancestors: dict[Node, int] = {}  # a bit for each position
        for node in graph.nodes:
            self._ancestors[node] = 0
            for source in node.all_input_nodes:
                self._ancestors[node] |= self._ancestors[source] | 1 << self.position[source]
            if node.op == "call_function":
                self.groups[handle_of(node)].append(node)

    def feeds(self, first: Node, second: Node) -> bool:
        return bool(self._ancestors[second] >> self.position[first] & 1)

    def precedes(self, first: Node, second: Node) -> bool:
        """Partitioning reorders the graph, but never two nodes with the same operator and inputs."""
        twins = first.target == second.target and first.all_input_nodes == second.all_input_nodes
        return self.feeds(first, second) or (twins and self.position[first] < self.position[second])

    def slots(self, node: Node, members: Collection[Node], handles: Sequence[int]) -> list[int]:
        """Where in its partition's graph a node may stand. `handles` lists that graph's nodes in order."""
        places = [place for place, handle in enumerate(handles) if handle == handle_of(node)]
        peers = [peer for peer in self.groups[handle_of(node)] if peer in members]
        before = sum(self.precedes(peer, node) for peer in peers)
        after = sum(self.precedes(node, peer) for peer in peers)
        return places[before : len(places) - after]

    def output_spec(self, members: Collection[Node], handles: Sequence[int]) -> list[list[Node]]:
        """The nodes that each output of a partition may be: one, unless their order is lost.

        ExecuTorch's fuser returns the nodes that have a user outside the partition, in the order that they
        have inside it. That is not the recorded graph's order, nor are they the last nodes.
        """
        leaving = [
            node
            for node in members
            if any(user not in members and not is_unused(user) for user in node.users)
        ]
        slots = {node: self.slots(node, members, handles) for node in leaving}

        def earlier(first: Node, second: Node) -> bool:
            return first is not second and (
                slots[first][-1] <= slots[second][0] or self.precedes(first, second)
            )

        spec: list[list[Node]] = [[] for _ in leaving]
        for node in sorted(leaving, key=self.position.__getitem__):
            before = sum(earlier(other, node) for other in leaving)
            after = sum(earlier(node, other) for other in leaving)
            for candidates in spec[before : len(spec) - after]:
                candidates.append(node)
        return spec


@dataclass(frozen=True)
class Step:
    """An instruction that has debug handles."""

    handles: tuple[int, ...]
    delegated: bool
    kernel: str | None
    output_count: int | None
    logged: Sequence[Form | None]


class _Assignment(NamedTuple):
    done: Nodes  # among the nodes of the handles that later steps have too
    members: Nodes


class _TooManyWaysError(Exception):
    pass


def place(index: NodeIndex, steps: Mapping[int, Step]) -> dict[int, set[Nodes]]:
    """The sets of nodes that each instruction may have executed; none where the graph does not explain it."""
    assigner = _Assigner(index, steps)
    states: set[Nodes] = {frozenset()}
    moves: dict[int, list[tuple[Nodes, _Assignment]]] = {}
    for instruction in sorted(steps):
        moves[instruction] = assigner.moves(states, steps[instruction])
        states = {way.done for _, way in moves[instruction]}
    placed = {}
    for instruction in sorted(steps, reverse=True):
        possible = [(state, way) for state, way in moves[instruction] if way.done in states]
        placed[instruction] = {way.members for _, way in possible if way.members}
        states = {state for state, _ in possible}
    return placed


class _Assigner:
    def __init__(self, index: NodeIndex, steps: Mapping[int, Step]) -> None:
        self._index = index
        self._uses = Counter(handle for step in steps.values() for handle in step.handles)
        self._uses_left = self._uses.copy()
        self._lost: set[int] = set()  # handles for which it is unknown which nodes are left

    def moves(self, states: set[Nodes], step: Step) -> list[tuple[Nodes, _Assignment]]:
        self._uses_left.subtract(step.handles)
        moves: list[tuple[Nodes, _Assignment]] = []
        try:
            for state in states if self._lost.isdisjoint(step.handles) else ():
                ways = self._delegate(state, step) if step.delegated else self._kernel(state, step)
                moves += [(state, way) for way in ways]
                _limit(len(moves))
        except _TooManyWaysError:
            moves = []
            self._lost.update(step.handles)
        # A wrong shape may be the very fault, so it excludes an assignment only if another is left.
        moves = [move for move in moves if self._fits(move[1], step)] or moves
        moves = [move for move in moves if self._is_complete(move[1], step)] or moves
        if not moves:
            self._lost.update(step.handles if step.delegated else ())
            moves = [(state, _Assignment(state, frozenset())) for state in states]
        pending = {node for _, way in moves for node in way.done if self._uses_left[handle_of(node) or 0]}
        return [(state, _Assignment(way.done & pending, way.members)) for state, way in moves]

    def _kernel(self, state: Nodes, step: Step) -> list[_Assignment]:
        (handle,) = step.handles
        operators = [node for node in self._index.groups[handle] if not is_getitem(node)]
        # A pass may have exchanged the operator; the only kernel of a handle's only node is still that node.
        sole = len(operators) == 1 and self._uses[handle] == 1
        ways = {
            node: done | set(results_of(node))
            for node, done in self._next(state, handle)
            if not is_getitem(node) and (sole or runs_as(node, step.kernel))
        }
        return [
            _Assignment(done, frozenset({node}))
            for node, done in ways.items()
            if may_be_elided(node)
            or not any(self._index.precedes(twin, node) for twin in ways if form_of(twin) == form_of(node))
        ]

    def _delegate(self, state: Nodes, step: Step) -> list[_Assignment]:
        ways = {_Assignment(state, frozenset())}
        whole: set[Node] = set()
        for handle, count in Counter(step.handles).items():
            group = [node for node in self._index.groups[handle] if not is_unused(node)]
            if count == len(group) == self._uses[handle]:
                whole.update(group)
                continue
            for _ in range(count):
                ways = {
                    _Assignment(done, way.members | {node})
                    for way in ways
                    for node, done in self._next(way.done, handle)
                }
                _limit(len(ways))
        found = [_Assignment(way.done | whole, way.members | whole) for way in ways]
        return [
            way
            for way in found
            if step.output_count in (None, len(self._index.output_spec(way.members, step.handles)))
        ]

    def _next(self, done: Nodes, handle: int) -> Iterator[tuple[Node, Nodes]]:
        """The nodes that can run now, each with the set of nodes that are done once it has."""
        waiting = [node for node in self._index.groups[handle] if node not in done]
        for position, node in enumerate(waiting):
            skipped = [other for other in waiting[:position] if self._index.feeds(other, node)]
            if all(map(may_be_elided, skipped)):
                yield node, done | {node, *skipped}

    def _fits(self, way: _Assignment, step: Step) -> bool:
        if step.delegated:
            spec = self._index.output_spec(way.members, step.handles)
        else:
            spec = [[result] for node in way.members for result in results_of(node)]
        return all(
            form is None or 0 in form.shape or any(form.fits(form_of(node)) for node in candidates)
            for form, candidates in zip(reversed(step.logged), reversed(spec), strict=False)
        )

    def _is_complete(self, way: _Assignment, step: Step) -> bool:
        ended = (self._index.groups[handle] for handle in set(step.handles) if not self._uses_left[handle])
        return all(node in way.done or may_be_elided(node) for group in ended for node in group)


def _limit(ways: int) -> None:
    if ways > _MAX_WAYS:
        raise _TooManyWaysError
