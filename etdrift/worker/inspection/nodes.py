"""The nodes of an edge graph by debug handle, and what is certain about their order."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from torch.fx import Graph, Node

from etdrift.compare.pairing import Form
from etdrift.worker.graphs import is_getitem, qualified_op, tensor_of

# ExecuTorch may emit no instruction for these.
_ELIDED = frozenset(
    {"view_copy", "alias_copy", "detach_copy", "slice_copy", "clone", "_to_copy"}
    | {"_clone_dim_order", "_to_dim_order_copy"}
)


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
