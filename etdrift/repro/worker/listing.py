"""Writes a graph as Python source. Unlike a .pt2 file, that can be read, edited, and used in any release."""

import keyword
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from etdrift.errors import EtdriftError
from etdrift.worker.graphs import (
    all_outputs,
    input_specs,
    is_getitem,
    is_quantization,
    module_path,
    op_name,
    qualified_op,
    user_outputs,
)

_KINDS = {InputKind.PARAMETER: "parameters", InputKind.BUFFER: "buffers"}
_REGISTRATIONS = {
    "parameters": "setattr(self, name, torch.nn.Parameter(tensor, tensor.is_floating_point()))",
    "buffers": "self.register_buffer(name, tensor.clone())",
    "constants": "setattr(self, name, tensor)",
}
# Importing these registers the operators of a namespace.
_REGISTERING = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization",
    "quant": "torchao.quantization",
}
_BUILT_IN = frozenset({"aten", "prims", "higher_order", *_REGISTERING})
_RESERVED = frozenset({"aten", "torch", "math", "operator", "self", "quantized"})
# Export adds these again.
_DROPPED = frozenset({"aten::_assert_tensor_metadata", "aten::sym_constrain_range_for_size"})


@dataclass(frozen=True)
class Stored:
    kind: str  # a key of `_REGISTRATIONS`
    tensor: torch.Tensor


@dataclass(frozen=True)
class Piece:
    """A graph with its weights. Its other placeholders are its inputs."""

    graph: Graph
    stored: Mapping[Node, Stored]
    outputs: list[Any]
    owner: GraphModule  # holds the subgraphs of its control flow
    mutations: Mapping[Node, Node] = field(default_factory=dict)  # each placeholder's new value

    @property
    def operators(self) -> tuple[str, ...]:
        calls = (node for node in _calls(self.graph) if not is_getitem(node) and not is_quantization(node))
        return tuple(op_name(node) for node in calls if "assert" not in qualified_op(node))

    def module_paths(self) -> dict[str, list[dict[str, Any]]]:
        """For each operator, the module stack of each of its calls."""
        stacks: dict[str, list[dict[str, Any]]] = {}
        for node in _calls(self.graph):
            stacks.setdefault(str(node.target), []).append(dict(node.meta.get("nn_module_stack") or {}))
        return stacks


def stored_values(program: ExportedProgram) -> dict[Node, Stored]:
    values, found = {**program.state_dict, **program.constants}, {}
    for node, spec in input_specs(program).items():
        if spec.kind is not InputKind.USER_INPUT:
            value = values.get(spec.target or "")
            if not isinstance(value, torch.Tensor) or hasattr(value, "__tensor_flatten__"):
                raise EtdriftError(f"{node.name} is no plain tensor")
            found[node] = Stored(_KINDS.get(spec.kind, "constants"), value)
    return found


def whole(program: ExportedProgram) -> Piece:
    holders = {spec.target or spec.arg.name: node for node, spec in input_specs(program).items()}
    mutations = {
        holders[spec.target]: value
        for spec, value in zip(program.graph_signature.output_specs, all_outputs(program), strict=True)
        if spec.kind is not OutputKind.USER_OUTPUT and spec.target
    }
    stored = stored_values(program)
    return Piece(program.graph, stored, user_outputs(program), program.graph_module, mutations)


def write_listing(piece: Piece) -> tuple[str, Mapping[str, Mapping[str, torch.Tensor]]]:
    """Gives the code of a class `Model`, and the weights that it takes: by kind, then by name."""
    writer = _Writer()
    weights: dict[str, dict[str, torch.Tensor]] = {}
    for node, stored in piece.stored.items():
        if node.users or node in piece.mutations:
            # Export puts the prefix back, so a pass finds its placeholders under their old names.
            short = re.sub(r"^[pbc]_", "", node.name)
            usable = short.isidentifier() and not keyword.iskeyword(short)
            taken = hasattr(torch.nn.Module(), short) or f"self.{short}" in writer.names.values()
            name = short if usable and not taken else node.name
            weights.setdefault(stored.kind, {})[name] = stored.tensor.detach().clone()
            writer.names[node] = f"self.{name}"
    inputs = [node for node in piece.graph.nodes if node.op == "placeholder" and node not in piece.stored]
    lines = [
        "class Model(torch.nn.Module):",
        "    def __init__(self, weights):",
        "        super().__init__()",
    ]
    for kind in weights:
        lines += [f'        for name, tensor in weights["{kind}"].items():', " " * 12 + _REGISTRATIONS[kind]]
    body = list(writer.body(piece.graph, piece.owner))
    body += [f"{writer.text(held)}.copy_({writer.text(value)})" for held, value in piece.mutations.items()]
    body.append(f"return {writer.text(tuple(piece.outputs))}")
    lines += ["", f"    def forward({', '.join(['self', *map(writer.text, inputs)])}):"]
    lines += [" " * 8 + line for line in body]
    return "\n\n\n".join([writer.head(), *writer.functions, "\n".join(lines)]), weights


def _calls(graph: Graph) -> Iterator[Node]:
    return (node for node in graph.nodes if node.op == "call_function" and qualified_op(node) not in _DROPPED)


class _Writer:
    def __init__(self) -> None:
        self.names: dict[Node, str] = {}
        self.functions: list[str] = []
        self._imports = {"torch"}
        self._aliases = {"aten = torch.ops.aten"}

    def head(self) -> str:
        return "\n".join([*(f"import {name}" for name in sorted(self._imports)), "", *sorted(self._aliases)])

    def body(self, graph: Graph, owner: GraphModule) -> Iterator[str]:
        for node in graph.find_nodes(op="get_attr"):
            self.names[node] = self._function(getattr(owner, str(node.target)), node.name)
        for node in _calls(graph):
            path = "" if is_quantization(node) or is_getitem(node) else module_path(node)
            assigned = f"{self.text(node)} = " if node.users else ""
            yield assigned + self._call(node) + (f"  # {path}" if path.isprintable() and path else "")

    def text(self, value: Any) -> str:
        if isinstance(value, Node):
            return self.names.get(value) or (f"{value.name}_" if value.name in _RESERVED else value.name)
        if isinstance(value, list):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.text, value))}{',' if len(value) == 1 else ''})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key!r}: {self.text(item)}' for key, item in value.items())}}}"
        if isinstance(value, torch.device) or (isinstance(value, float) and not math.isfinite(value)):
            return f'{"float" if isinstance(value, float) else "torch.device"}("{value}")'
        literal = int | float | complex | str | torch.dtype | torch.layout | torch.memory_format
        if value is None or isinstance(value, literal):
            return repr(value)
        raise EtdriftError(f"an operator takes a {type(value).__name__}")

    def _function(self, module: Any, name: str) -> str:
        if not isinstance(module, GraphModule):
            raise EtdriftError(f"{name} is a {type(module).__name__}")
        graph = module.graph
        body = [*self.body(graph, module), f"return {self.text(graph.output_node().args[0])}"]
        name = f"subgraph_{len(self.functions)}"
        arguments = ", ".join(map(self.text, graph.find_nodes(op="placeholder")))
        self.functions.append("\n    ".join([f"def {name}({arguments}):", *body]))
        return name

    def _call(self, node: Node) -> str:
        arguments = [*map(self.text, node.args), *(f"{key}={self.text(v)}" for key, v in node.kwargs.items())]
        if is_getitem(node):
            return "{}[{}]".format(*arguments)
        if qualified_op(node) == "aten::_assert_scalar":
            return f"torch._check({arguments[0]})"
        return f"{self._callee(node.target)}({', '.join(arguments)})"

    def _callee(self, target: Any) -> str:
        if namespace := getattr(target, "namespace", None):
            if namespace not in _BUILT_IN:
                raise EtdriftError(f"{target} is a custom operator")
            if namespace in _REGISTERING:
                self._imports.add(_REGISTERING[namespace])
            if namespace == "quantized_decomposed":
                self._aliases.add("quantized = torch.ops.quantized_decomposed")
                return f"quantized.{target.__name__}"
            return f"{'' if namespace == 'aten' else 'torch.ops.'}{namespace}.{target.__name__}"
        module = str(getattr(target, "__module__", "")).lstrip("_")
        if module.partition(".")[0] not in ("torch", "operator", "math", "builtins"):
            raise EtdriftError(f"the graph calls {target}")
        self._imports.add(module)
        return f"{module}.{target.__name__}"
