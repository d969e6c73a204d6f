"""Works out which nodes each instruction executed.

An ETRecord gives each instruction's debug handles, but the nodes of one handle may be spread over several
delegates and kernels. This tries every assignment of nodes to instructions that agrees with the graph's
edges, the kernels' names and the recorded shapes. What all of those have in common is certain.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch.fx import Node

from etdrift.compare.pairing import Form
from etdrift.worker.graphs import is_getitem
from etdrift.worker.inspection.nodes import (
    NodeIndex,
    form_of,
    handle_of,
    is_unused,
    may_be_elided,
    results_of,
    runs_as,
)

Nodes = frozenset[Node]

# A decomposed attention layer needs some hundreds. Past this its tensors are paired by shape alone.
_MAX_WAYS = 5000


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
        return [(state, _Assignment(self._still_open(way.done), way.members)) for state, way in moves]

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

    def _still_open(self, done: Nodes) -> Nodes:
        return frozenset(node for node in done if self._uses_left[handle_of(node) or 0])


def _limit(ways: int) -> None:
    if ways > _MAX_WAYS:
        raise _TooManyWaysError
