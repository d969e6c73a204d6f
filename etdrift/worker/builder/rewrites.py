"""Checks that `prepare_pt2e`, and whatever a recipe did before it, left the float function as it was."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from etdrift.case import Tolerances
from etdrift.compare.limits import REWRITE_SQNR_DB, FloatRule
from etdrift.compare.measurements import Comparison, Rewrite
from etdrift.compare.metrics import ordinary
from etdrift.worker import compat
from etdrift.worker.comparison import Recompute, compare_floats
from etdrift.worker.graphs import (
    call_ends,
    downstream_of,
    is_getitem,
    layer_name,
    random_outputs,
    reached_from,
    tensor_of,
)
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.eager import flat_inputs, preserved_buffers
from etdrift.worker.reference.float64 import recomputed_outputs
from etdrift.worker.reference.interpreter import Interpreter, Values, Visitor, run_flat
from etdrift.worker.tensors import cloned, dtype_name, to_numpy

# A wrong rewrite is wrong on nearly any input.
_SAMPLES = 4


@contextlib.contextmanager
def watch_rewrites(method: ExportedMethod, tolerances: Tolerances) -> Iterator[list[Rewrite]]:
    """Collects what is wrong with the graph that gets observers, unless a recipe has trained it by then."""
    found: list[Rewrite] = []
    steps: list[None] = []

    def check(module: GraphModule) -> None:
        # A part of the model, or the body of a loop, has another signature.
        if not steps and compat.has_signature_of(module, method.exported):
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                found.extend(_Check(module, method, tolerances).rewrites())

    with register_optimizer_step_post_hook(lambda *_: steps.append(None)), compat.watch_prepare(check):
        yield found


class _Check:
    def __init__(self, module: GraphModule, method: ExportedMethod, tolerances: Tolerances) -> None:
        self._module, self._method, self._limit = module, method, tolerances.export_sqnr_db
        # Each starts from the initial state. A write to a buffer that gets lost has a finding of its own.
        samples = method.source.samples[: 1 if method.source.sequence else _SAMPLES]
        self._samples = [flat_inputs(method.source.fitted(sample)) for sample in samples]

    def rewrites(self) -> Iterator[Rewrite]:
        method, random = self._method, random_outputs(self._method.exported)
        recomputed = recomputed_outputs(method.exported, self._samples, sequence=False)
        for sample, inputs in enumerate(self._samples):
            actual, expected = self._run(inputs)
            for index, name in enumerate(method.output_names):
                if index not in random:
                    output = self._compare(name, actual[index], expected[index], recomputed[sample].of(index))
                    if not output.score.passed:
                        yield Rewrite(output.at(method.name, sample), self._first_wrong_layer(inputs, index))
                        return

    def _run(self, inputs: Sequence[Any], visit: Visitor | None = None) -> tuple[list[Any], list[Any]]:
        """The outputs of the rewritten graph, and of the exported one."""
        with preserved_buffers(self._module):
            return run_flat(self._module, inputs, visit), Interpreter(self._method.exported).run(
                inputs, visit
            )

    def _compare(
        self, name: str, actual: Any, expected: Any, recompute: Recompute | None = None
    ) -> Comparison:
        """A quantizer may narrow indices, and replace the infinities and masks that no integer holds."""
        if (
            isinstance(actual, torch.Tensor)
            and isinstance(expected, torch.Tensor)
            and actual.shape == expected.shape
        ):
            usual = torch.from_numpy(ordinary(to_numpy(expected.real if expected.is_complex() else expected)))
            actual = torch.where(usual, actual.to(expected.dtype), expected)
        return compare_floats(
            name, actual, expected, FloatRule(dtype_name(expected), REWRITE_SQNR_DB, self._limit), recompute
        )

    def _first_wrong_layer(self, inputs: Sequence[Any], index: int) -> str | None:
        """The earliest layer from which a chain of wrong values leads to the output.

        A layer whose value differs is not to blame by itself, since a right rewrite may change inner values.
        """
        values: dict[Node, Any] = {}

        def keep(node: Node, value: Any, _: Values) -> Any:
            if node.op == "call_function":
                values[node] = cloned(value)
            return value

        self._run(inputs, keep)
        verdicts = self._verdicts(values)
        output = compat.leaves(self._module.graph.output_node().args)[index]
        if not isinstance(output, Node) or verdicts.get(output):
            return None
        behind = {output} | reached_from(output, lambda node: verdicts.get(node, False))
        first = min((node for node in behind if verdicts.get(node) is False), default=None)
        return layer_name(first, self._method.source.wrapper_prefix) if first else None

    def _verdicts(self, values: Values) -> dict[Node, bool]:
        """Whether each call ends with its exported value, or with that of a layer that was folded into it."""
        graph, partners = self._module.graph, call_ends(self._method.exported.graph)
        varying = downstream_of(graph, graph.find_nodes(op="placeholder"))
        verdicts = {}
        for call, node in call_ends(graph).items():
            if node in varying and (partner := partners.get(call)):
                after = [
                    *partner.users,
                    *(each for user in partner.users for each in filter(is_getitem, user.users)),
                ]
                candidates = (values[each] for each in (partner, *after) if tensor_of(each) is not None)
                verdicts[node] = any(
                    self._compare("", values[node], each).score.passed for each in candidates
                )
        return verdicts
