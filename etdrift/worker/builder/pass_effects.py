"""Sees whether each of the user's passes changed the graph. A pass's own `modified` is often just True."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FunctionType
from typing import Any
from unittest.mock import patch

from etdrift.worker.graphs import graph_modules, structure_digest


@contextmanager
def watch_passes(passes: Sequence[Any]) -> Iterator[tuple[list[Any], set[int]]]:
    """Gives the passes to use, and a set that gets the position of each one that changes a graph."""
    changed: set[int] = set()

    def watched(position: int, run: Callable[[], Any], graph: Any) -> Any:
        before, result = _digests(graph), run()
        after = getattr(result, "graph_module", None) or getattr(result, "exported_program", graph)
        if _digests(after) != before:
            changed.add(position)
        return result

    def watch(position: int, given: Any, undo: ExitStack) -> Any:
        if isinstance(given, FunctionType):
            return wraps(given)(lambda graph: watched(position, lambda: given(graph), graph))
        if not isinstance(original := type(given).__call__, FunctionType):
            return given  # such as a `partial`

        # ExecuTorch goes by a pass's class, so the object itself must stay.
        def call(self: Any, graph: Any) -> Any:
            if self is not given:
                return original(self, graph)
            return watched(position, lambda: original(self, graph), graph)

        undo.enter_context(patch.object(type(given), "__call__", call))
        return given

    with ExitStack() as undo:
        yield [watch(position, each, undo) for position, each in enumerate(passes)], changed


def _digests(graph: Any) -> list[str]:
    return [structure_digest(each.graph) for each in graph_modules(getattr(graph, "graph_module", graph))]
