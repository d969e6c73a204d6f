"""Sees whether each of the user's passes changed the graph. A pass's own `modified` is often just True."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FunctionType
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram

from etdrift.worker.graphs import graph_modules, program_digest, structure_digest


@contextmanager
def watch_passes(passes: Sequence[Any], changed: set[int]) -> Iterator[list[Any]]:
    """Gives the passes to use. The position of each one that changes a graph is added to `changed`."""

    def watched(position: int, run: Callable[[], Any], graph: Any) -> Any:
        before, result = _digests(graph), run()
        after = getattr(result, "exported_program", None) or getattr(result, "graph_module", graph)
        if _digests(after) != before:
            changed.add(position)
        return result

    def watch(position: int, given: Any, undo: ExitStack) -> Any:
        if not isinstance(original := type(given).__call__, FunctionType):  # a function, method or `partial`
            return wraps(given)(lambda graph: watched(position, lambda: given(graph), graph))

        # ExecuTorch goes by a pass's class, so the object itself must stay.
        def call(self: Any, graph: Any) -> Any:
            if self is not given:
                return original(self, graph)
            return watched(position, lambda: original(self, graph), graph)

        undo.enter_context(patch.object(type(given), "__call__", call))
        return given

    with ExitStack() as undo:
        yield [watch(position, each, undo) for position, each in enumerate(passes)]


def _digests(graph: Any) -> list[str]:
    """Only a pass over the whole program can reach the weights."""
    if isinstance(graph, ExportedProgram):
        return [program_digest(graph), *_digests(graph.graph_module)]
    return [structure_digest(each.graph) for each in graph_modules(graph)]
