"""Watches a build for what it changes of the model, and says where an exception came from."""

import inspect
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, Node

from etdrift.compare.measurements import Built, Rewrite
from etdrift.errors import FIXED_SIZE, EtdriftError, WorkerError
from etdrift.registry.backends import checks_ir_validity
from etdrift.worker.builder.building import Builder
from etdrift.worker.builder.rewrites import watch_rewrites
from etdrift.worker.graphs import (
    call_of,
    is_quantization,
    layer_name,
    module_path,
    reached_from,
    tensor_of,
    user_inputs,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.process.isolation import isolated, portable_error

_QUANTIZERS = ("/torchao/", "/executorch/")


class DiagnosingBuilder(Builder):
    _rewrites: tuple[Rewrite, ...] = ()
    _warnings: tuple[str, ...] = ()

    def rewrites(self) -> tuple[Rewrite, ...]:
        return self._rewrites

    def _quantized(self, method: ExportedMethod) -> ExportedMethod:
        if self._build_number > 1:
            return super()._quantized(method)
        with warnings.catch_warnings(), watch_rewrites(method, self.case.tolerances) as found:
            warnings.showwarning = partial(self._note_warning, warnings.showwarning)
            try:
                method = super()._quantized(method)
            except Exception as error:
                raise self._located(error) from None
        self._rewrites += tuple(found)
        return method

    def lower(self) -> Built:
        dynamic = dict(_dynamic_sizes(self.methods))
        try:
            built = super().lower()
            # Every copy of a program shares its symbols, so a pass that fixes one fixes the reference's too.
            if fixed := sorted(dynamic.keys() - dict(_dynamic_sizes(self.methods)).keys()):
                message = f"the lowering fixed the dynamic size of {fixed[0]} at {dynamic[fixed[0]]}"
                raise WorkerError(f"{message}, so the program takes no other", FIXED_SIZE)
            return built
        except Exception as error:
            failure = self._located(error)
        if isinstance(failure, WorkerError) and self._build_number == 1:
            failure.builds_unchecked = self._builds_unchecked()
        raise failure

    def _note_warning(self, show: Any, message: Any, category: type[Warning], file: str, *rest: Any) -> None:
        if category is UserWarning and any(each in file for each in _QUANTIZERS):
            self._warnings = tuple(dict.fromkeys((*self._warnings, " ".join(str(message).split()))))
        show(message, category, file, *rest)

    def _located(self, error: Exception) -> EtdriftError:
        traceback.print_exception(error)
        failure = portable_error(error)
        if isinstance(failure, WorkerError):
            graphs = [method.program.graph for method in self.methods]
            node = next(filter(None, (_origin(each, graphs) for each in _nodes_in_hand(error))), None)
            failure.layer = layer_name(node, self.model.wrapper_prefix) if node else None
            failure.warnings = self._warnings
        return failure

    def _builds_unchecked(self) -> bool:
        target = self.case.target
        if target.lower or not checks_ir_validity(target) or self.case.model.program:
            return False
        case = replace(self.case, target=replace(target, check_ir_validity=False))

        def build() -> None:
            """From the start, since the lowering that failed may have fixed the graph's dynamic sizes."""
            builder = DiagnosingBuilder(case, Path(tempfile.mkdtemp()), build_number=2)
            for step in (builder.load, builder.export, builder.quantize, builder.lower):
                step()

        print("Trying again with _check_ir_validity=False")
        try:
            isolated(build)
        except EtdriftError:
            return False
        return True


def _dynamic_sizes(methods: Sequence[ExportedMethod]) -> Iterator[tuple[str, object]]:
    """Each input's axis that is dynamic, with its size in the example."""
    for method in methods:
        for node in user_inputs(method.program):
            sizes: Any = getattr(tensor_of(node), "shape", ())
            for axis, size in enumerate(sizes):
                if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                    where = "" if method.name == "forward" else f" of {method.name}"
                    yield f"axis {axis} of the input `{node.name}`{where}", size.node.hint


def _origin(node: Node, graphs: Sequence[Graph]) -> Node | None:
    """The layer to blame for a failure at `node`, which is the node itself if it has a layer's name.

    A node that a pass made has no name. It probably replaced a layer, so this looks in the model's original
    `graphs` for one that follows the same layers as `node` does, and that is missing from `node`'s graph.
    Unless there is exactly one such layer, no layer is blamed.
    """
    if _is_named(node) or is_quantization(node):
        return node if _is_named(node) else None
    before = {call_of(each) for each in _nearest_named(node, forwards=False)}
    present = set(map(call_of, filter(_is_named, node.graph.nodes)))
    earlier = (
        each for graph in graphs for each in graph.nodes if _is_named(each) and call_of(each) in before
    )
    following = (after for each in earlier for after in _nearest_named(each, forwards=True))
    gone = {call_of(each): each for each in following if call_of(each) not in present}
    return next(iter(gone.values())) if len(gone) == 1 else None


def _is_named(node: Node) -> bool:
    named = bool(module_path(node)) or "torch_fn" in node.meta
    return named and node.op == "call_function" and not is_quantization(node)


def _nearest_named(node: Node, forwards: bool) -> Iterator[Node]:
    return filter(_is_named, reached_from(node, _is_named, forwards))


def _nodes_in_hand(error: BaseException) -> Iterator[Node]:
    """The innermost first. Only arguments count, since a loop's variable may outlive its turn."""
    if error.__cause__:
        yield from _nodes_in_hand(error.__cause__)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        arguments = inspect.getargvalues(frame)
        for value in map(arguments.locals.get, arguments.args):
            if isinstance(value, Node) and value.op == "call_function":
                yield value
