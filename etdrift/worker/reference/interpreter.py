"""Runs an exported graph node by node, with its buffers as state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from etdrift.worker import compat
from etdrift.worker.graphs import placeholders, user_inputs
from etdrift.worker.tensors import cloned

Values = Mapping[Node, Any]
# Computes a node from the live values, in place of the node's own operator.
Override = Callable[[Values], Any]
# Sees each node's result beside the live values, and returns what later nodes are to use.
Visitor = Callable[[Node, Any, Values], Any]


class Interpreter:
    def __init__(
        self,
        program: ExportedProgram,
        overrides: Mapping[Node, Override] | None = None,
        zeroed: Collection[str] = (),
        state: dict[str, Any] | None = None,
        sequence: bool = True,
    ) -> None:
        """In a `sequence`, buffers carry over between runs. Interpreters with one `state` share them."""
        self.written_inputs: dict[int, Any] = {}  # as the last run left them, by position
        self.program = program
        self.mutated: set[str] = set(program.graph_signature.buffers_to_mutate.values())
        self._overrides, self._sequence = overrides or {}, sequence
        self._stored = {**program.state_dict, **program.constants}
        self._stored.update({name: torch.zeros_like(self._stored[name]) for name in zeroed})
        self._state = {} if state is None else state

    @torch.no_grad()
    def run(self, inputs: Sequence[Any], visit: Visitor | None = None) -> list[Any]:
        """Returns the user's outputs."""
        if not self._sequence:
            self._state = {}
        signature = self.program.graph_signature
        given = iter(inputs)
        arguments = {
            node: cloned(next(given)) if spec.kind is InputKind.USER_INPUT else self._stored_value(spec)
            for node, spec in zip(placeholders(self.program), signature.input_specs, strict=True)
        }
        writes = {name: compat.write_count(buffer) for name, buffer in self._state.items()}
        counts = {node: _writes(arguments[node]) for node in user_inputs(self.program)}
        results = _Walk(self.program.graph_module, arguments, self._overrides, visit).run()
        self.mutated.update(name for name in writes if compat.write_count(self._state[name]) != writes[name])
        written = {node.name: arguments[node] for node in counts if _writes(arguments[node]) != counts[node]}
        outputs = []
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                outputs.append(cloned(result))
            elif spec.kind is OutputKind.BUFFER_MUTATION and spec.target:
                self._state[spec.target] = _written(self._state[spec.target], result)
            elif spec.kind is OutputKind.USER_INPUT_MUTATION and spec.target:
                written[spec.target] = result
        names = (node.name for node in counts)
        self.written_inputs = {at: written[name] for at, name in enumerate(names) if name in written}
        return outputs

    def _stored_value(self, spec: torch.export.graph_signature.InputSpec) -> Any:
        name = spec.target or ""
        if spec.kind is not InputKind.BUFFER:
            return self._stored.get(name)
        if name not in self._state:
            self._state[name] = cloned(self._stored[name])
        return self._state[name]


def run_flat(module: torch.fx.GraphModule, inputs: Sequence[Any], visit: Visitor | None = None) -> list[Any]:
    """Runs a graph that holds its own weights. Inputs and outputs are flat, as an exported graph's are."""
    arguments = dict(zip(module.graph.find_nodes(op="placeholder"), map(cloned, inputs), strict=True))
    results = _Walk(module, arguments, {}, visit).run(enable_io_processing=False)
    return [cloned(each) for each in compat.leaves(results)]


def _written(buffer: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """A graph leaves the cast and the broadcast of a `copy_` to whoever writes its result back."""
    fits = (value.dtype, value.shape) == (buffer.dtype, buffer.shape)
    return value.clone() if fits else torch.empty_like(buffer).copy_(value)


def _writes(value: Any) -> int:
    return compat.write_count(value) if isinstance(value, torch.Tensor) else 0


class _Walk(torch.fx.Interpreter):
    def __init__(
        self,
        module: torch.fx.GraphModule,
        arguments: Values,
        overrides: Mapping[Node, Override],
        visit: Visitor | None,
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._arguments, self._overrides, self._visit = arguments, overrides, visit

    def run_node(self, n: Node) -> Any:
        if n.op == "placeholder":
            value = self._arguments[n]
        elif n in self._overrides:
            value = self._overrides[n](self.env)
        else:
            value = super().run_node(n)
        return self._visit(n, value, self.env) if self._visit and n.op != "output" else value
