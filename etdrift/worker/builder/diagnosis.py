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
from torch.fx import Graph, GraphModule, Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from etdrift.case import Quantization, Tolerances
from etdrift.compare.limits import REWRITE_SQNR_DB, FloatRule
from etdrift.compare.measurements import Built, Comparison, Rewrite
from etdrift.compare.metrics import ordinary
from etdrift.errors import FIXED_SIZE, EtdriftError, WorkerError
from etdrift.registry.backends import checks_ir_validity
from etdrift.worker import compat
from etdrift.worker.builder.building import Builder
from etdrift.worker.comparison import Recompute, compare_floats
from etdrift.worker.graphs import (
    call_ends,
    call_of,
    downstream_of,
    is_getitem,
    is_quantization,
    layer_name,
    module_path,
    random_outputs,
    reached_from,
    tensor_of,
    user_inputs,
    user_outputs,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.process.isolation import isolated, portable_error
from etdrift.worker.reference.eager import flat_inputs, preserved_buffers
from etdrift.worker.reference.float64 import recomputed_outputs
from etdrift.worker.reference.interpreter import Interpreter, Values, Visitor, run_flat
from etdrift.worker.tensors import cloned, dtype_name, to_numpy

# A wrong rewrite is wrong on nearly any input.
_SAMPLES = 4
_QUANTIZERS = ("/torchao/", "/executorch/")


class _RewriteCheck:
    """Checks that `prepare_pt2e`, and whatever a recipe did before it, left the float function as it was."""

    def __init__(self, module: GraphModule, method: ExportedMethod, tolerances: Tolerances) -> None:
        self._module, self._method, self._limit = module, method, tolerances.export_sqnr_db
        # Each sample starts from the initial state. A lost write to a buffer has a finding of its own.
        samples = method.source.samples[: 1 if method.source.sequence and method.stateful else _SAMPLES]
        self._samples = [flat_inputs(method.source.fitted(sample)) for sample in samples]

    def rewrites(self) -> Iterator[Rewrite]:
        method, random = self._method, random_outputs(self._method.exported)
        recomputed = recomputed_outputs(method.exported, self._samples, sequence=False)
        for sample, inputs in enumerate(self._samples):
            actual, expected = self._run(inputs)
            for index, name in enumerate(method.output_names):
                if index not in random:
                    recompute = partial(recomputed, sample, index)
                    output = self._compare(name, actual[index], expected[index], recompute)
                    if not output.score.passed:
                        yield Rewrite(output.at(method.name, sample), self._first_wrong_layer(inputs, index))
                        return

    def _run(self, inputs: Sequence[Any], visit: Visitor | None = None) -> tuple[list[Any], list[Any]]:
        """The outputs of the rewritten graph, and of the exported one."""
        with preserved_buffers(self._module):
            rewritten = run_flat(self._module, inputs, visit)
            return rewritten, Interpreter(self._method.exported).run(inputs, visit)

    def _compare(
        self, name: str, actual: Any, expected: Any, recompute: Recompute | None = None
    ) -> Comparison:
        """A quantizer may narrow indices, and replace the infinities and masks that no integer holds."""
        if torch.is_tensor(actual) and torch.is_tensor(expected) and actual.shape == expected.shape:
            usual = torch.from_numpy(ordinary(to_numpy(expected.real if expected.is_complex() else expected)))
            actual = torch.where(usual, actual.to(expected.dtype), expected)
        rule = FloatRule(dtype_name(expected), REWRITE_SQNR_DB, self._limit)
        return compare_floats(name, actual, expected, rule, recompute)

    def _first_wrong_layer(self, inputs: Sequence[Any], index: int) -> str | None:
        """The earliest layer from which a chain of wrong values leads to the output.

        A layer whose value differs is not to blame by itself, since a right rewrite may change inner values.
        """
        values: dict[Node, Any] = {}

        def keep(node: Node, value: Any, _: Values) -> Any:
            if node.op in ("call_function", "placeholder"):
                values[node] = cloned(value)
            return value

        self._run(inputs, keep)
        verdicts = self._verdicts(values)
        output = compat.leaves(self._module.graph.output_node().args)[index]
        if not isinstance(output, Node):
            return None
        behind = {output} | reached_from(output, lambda node: verdicts.get(node, False))
        wrong = (node for node in behind if verdicts.get(node) is False and not verdicts.get(output))
        first = min(wrong, default=None)
        computed = [values[node] for node in behind if node in values and node is not first]
        lost = (
            node
            for node in self._gone_before(first, index)
            if not any(self._compare("", each, values[node]).score.passed for each in computed)
        )
        blamed = next(lost, first)
        return layer_name(blamed, self._method.source.wrapper_prefix) if blamed else None

    def _gone_before(self, first: Node | None, index: int) -> list[Node]:
        """The exported layers that are gone, and that fed `first`, or with None the output."""
        graph, exported = self._module.graph, self._method.exported
        varying = downstream_of(graph, graph.find_nodes(op="placeholder"))
        if first is None:
            fed = user_outputs(exported)[index : index + 1]
        elif varying.issuperset(first.all_input_nodes):
            fed = call_ends(exported.graph)[call_of(first)].all_input_nodes
        else:
            return []  # they may have been folded into its weights
        layers = (each for each in fed if isinstance(each, Node) and _is_named(each))
        return [each for each in layers if call_of(each) not in call_ends(graph)]

    def _verdicts(self, values: Values) -> dict[Node, bool]:
        """Whether each call ends with its exported value, or with that of a layer that was folded into it."""
        graph, partners = self._module.graph, call_ends(self._method.exported.graph)
        varying = downstream_of(graph, graph.find_nodes(op="placeholder"))
        verdicts = {}
        for call, node in call_ends(graph).items():
            if node in varying and (partner := partners.get(call)):
                # A second reader needs the value as it was.
                folded = list(partner.users) if len(partner.users) == 1 else []
                picked = (each for user in folded for each in user.users if is_getitem(each))
                candidates = [partner, *folded, *picked]
                expected = (values[each] for each in candidates if tensor_of(each) is not None)
                verdicts[node] = any(self._compare("", values[node], each).score.passed for each in expected)
        return verdicts


class DiagnosingBuilder(Builder):
    _rewrites: tuple[Rewrite, ...] = ()
    _warnings: tuple[str, ...] = ()

    def rewrites(self) -> tuple[Rewrite, ...]:
        return self._rewrites

    def _equalized(self, method: ExportedMethod, options: Quantization) -> ExportedMethod:
        result = super()._equalized(method, options)
        if self._build_number == 1:
            self._check_rewrite(result.exported.module(check_guards=False), method)
        return result

    def _check_rewrite(self, module: Any, method: ExportedMethod) -> None:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            self._rewrites += tuple(_RewriteCheck(module, method, self.case.tolerances).rewrites())

    def _quantized(self, method: ExportedMethod) -> ExportedMethod:
        if self._build_number > 1:
            return super()._quantized(method)
        training_steps: list[None] = []

        def check(module: GraphModule) -> None:
            # A recipe may train the graph. A part of the model, or a loop's body, has another signature.
            if not training_steps and compat.has_signature_of(module, method.exported):
                self._check_rewrite(module, method)

        training = register_optimizer_step_post_hook(lambda *_: training_steps.append(None))
        with training, warnings.catch_warnings(), compat.watch_prepare(check):
            warnings.showwarning = partial(self._note_warning, warnings.showwarning)
            try:
                return super()._quantized(method)
            except Exception as error:
                raise self._located(error) from None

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
        if isinstance(failure, WorkerError):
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
    """The nodes in the traceback's arguments, innermost first. Other locals may be left from a loop."""
    if error.__cause__:
        yield from _nodes_in_hand(error.__cause__)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        arguments = inspect.getargvalues(frame)
        for value in map(arguments.locals.get, arguments.args):
            if isinstance(value, Node) and value.op == "call_function":
                yield value
