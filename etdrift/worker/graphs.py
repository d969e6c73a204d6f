"""Questions about the nodes of an exported graph."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import GraphModule, Node, map_arg

from etdrift.support.digests import digest
from etdrift.worker.tensors import in_dim_order, values_digest

Call = tuple[str, str, object]

_QUANTIZATION_NAMESPACES = ("quantized_decomposed", "torchao", "quant")
_OVERLOAD = re.compile(r"\.\w+?(?=_\d+$)")  # a graph that was traced again names its calls `bmm.default_1`
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"  # on nodes that torch's own passes add
_NOISE_IN_NAMES = re.compile(r"^_?native_|_legit.*|^_(?=softmax|log_softmax)|(?<=[a-z0-9])_$")


@dataclass(frozen=True)
class QuantParams:
    """The values that a statically quantized tensor can take."""

    scale: float
    zero_point: int
    lowest: int
    highest: int
    dtype: torch.dtype

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def quantize(self, values: torch.Tensor) -> torch.Tensor:
        steps = torch.round(values.float() * (1.0 / self.scale)) + self.zero_point
        return steps.clamp(self.lowest, self.highest).to(self.dtype)

    def held(self, values: torch.Tensor) -> torch.Tensor:
        """Real values, clamped as quantizing them would and not rounded."""
        lowest, highest = ((each - self.zero_point) * self.scale for each in (self.lowest, self.highest))
        return values.float().clamp(lowest, highest)

    def dequantize(self, values: torch.Tensor) -> torch.Tensor:
        return (values.float() - self.zero_point) * self.scale


def qualified_op(node: Node) -> str:
    """Such as `aten::add`, for ATen and Edge operators alike."""
    schema = getattr(node.target, "_schema", None)
    return str(schema.name if schema else getattr(node.target, "__name__", node.target))


def op_name(node: Node) -> str:
    """The operator as people call it: `batch_norm`, `relu`. A `getitem` has its operator's name."""
    if is_getitem(node):
        return op_name(first_input(node))
    if node.op != "call_function":
        return "input" if node.op == "placeholder" else node.op
    return _NOISE_IN_NAMES.sub("", qualified_op(node).rpartition("::")[2])


def is_getitem(node: Node) -> bool:
    return node.target is operator.getitem


def is_quantization(node: Node) -> bool:
    call = first_input(node) if is_getitem(node) else node
    return call.op == "call_function" and qualified_op(call).partition("::")[0] in _QUANTIZATION_NAMESPACES


def kernel_nodes(module: GraphModule) -> list[Node]:
    """Nodes that become kernels: no delegate calls, `getitem`, or checks that the emitter drops."""
    return [
        node
        for owner in graph_modules(module)
        for node in owner.graph.nodes
        if node.op == "call_function" and "::" in qualified_op(node) and "assert" not in qualified_op(node)
    ]


def is_quantized(graph: torch.fx.Graph) -> bool:
    return any(is_quantization(node) for node in graph.nodes)


def quantize_params(node: Node) -> QuantParams | None:
    return _qparams(node, "quantized_decomposed::quantize_per_tensor")


def dequantize_params(node: Node) -> QuantParams | None:
    return _qparams(node, "quantized_decomposed::dequantize_per_tensor")


def result_qparams(node: Any) -> QuantParams | None:
    """How one of a graph's results is quantized, whether it leaves as integers or dequantized."""
    return dequantize_params(node) or quantize_params(node) if isinstance(node, Node) else None


def _qparams(node: Node, op: str) -> QuantParams | None:
    if qualified_op(node) != op or isinstance(node.args[1], Node):
        return None
    parameters: Any = node.args[1:6]
    return QuantParams(*parameters)


def first_input(node: Node) -> Node:
    return node.all_input_nodes[0]


def tensor_of(node: Node) -> torch.Tensor | None:
    """The node's result as a tensor with a shape and a dtype, but no values."""
    value = node.meta.get("val")
    return value if isinstance(value, torch.Tensor) else None


def sizes_of(node: Node) -> list[int]:
    """A dynamic size counts as the example's."""
    sizes = getattr(tensor_of(node), "shape", ())
    return [size if isinstance(size, int) else int(size.node.hint or 1) for size in sizes]


def is_contiguous(node: Node) -> bool:
    """Judges by the dim order, as a program declares it. An axis of size 1 may lie anywhere in it."""
    tensor = tensor_of(node)
    if tensor is None:
        return True
    sizes = tensor.shape
    order = [axis for axis in tensor.dim_order() if isinstance(sizes[axis], torch.SymInt) or sizes[axis] != 1]
    return order == sorted(order)


def as_declared(value: Any, node: Node) -> Any:
    declared = tensor_of(node)
    if declared is None or not isinstance(value, torch.Tensor):
        return value
    return in_dim_order(value, declared.dim_order())


def module_path(node: Node) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = str(stack[-1][0]) if stack else ""
    return "" if path == _NO_MODULE else path


def source_call(node: Node) -> str:
    """Names the call in the model's code that the node came from, such as `softmax_2`."""
    return str((node.meta.get("torch_fn") or (node.name,))[0])


def layer_name(node: Node, wrapper_prefix: str = "") -> str:
    """The module path, or the call's name for an operator of the top module."""
    path = module_path(node)
    prefix = wrapper_prefix.rstrip(".")
    return ("" if path == prefix else path.removeprefix(f"{prefix}.")) or _OVERLOAD.sub("", source_call(node))


def call_of(node: Node) -> Call:
    """The call in the model's code that the node came from, and which of its results the node is."""
    if is_getitem(node):
        return module_path(first_input(node)), source_call(first_input(node)), node.args[1]
    return module_path(node), source_call(node), 0


def call_ends(graph: torch.fx.Graph) -> dict[Call, Node]:
    """The last node of each call."""
    return {
        call_of(node): node
        for node in graph.nodes
        if node.op == "call_function" and tensor_of(node) is not None and not is_quantization(node)
    }


def functional(program: ExportedProgram) -> ExportedProgram:
    """The same operators, with none that works in place, and with tensor subclasses unwrapped."""
    result: ExportedProgram = program.run_decompositions({})
    return result


def placeholders(program: ExportedProgram) -> list[Node]:
    return [node for node in program.graph.nodes if node.op == "placeholder"]


def input_specs(program: ExportedProgram) -> dict[Node, InputSpec]:
    return dict(zip(placeholders(program), program.graph_signature.input_specs, strict=True))


def user_inputs(program: ExportedProgram) -> list[Node]:
    return [node for node, spec in input_specs(program).items() if spec.kind is InputKind.USER_INPUT]


def all_outputs(program: ExportedProgram) -> list[Any]:
    """Nodes or constants. Mutated buffers and inputs come first."""
    results: Any = program.graph.output_node().args[0]
    return list(results)


def user_outputs(program: ExportedProgram) -> list[Any]:
    outputs = zip(all_outputs(program), program.graph_signature.output_specs, strict=True)
    return [node for node, spec in outputs if spec.kind is OutputKind.USER_OUTPUT]


def downstream_of(graph: torch.fx.Graph, sources: Iterable[Node]) -> set[Node]:
    reached = set(sources)
    for node in graph.nodes:
        if any(source in reached for source in node.all_input_nodes):
            reached.add(node)
    return reached


def reached_from(node: Node, stops_at: Callable[[Node], bool], forwards: bool = False) -> set[Node]:
    """The nodes that feed `node`, or `forwards` those that it feeds, directly or through others.

    A node for which `stops_at` holds is in the result, but the walk does not go on through it.
    """
    reached, pending = set[Node](), [node]
    while pending:
        current = pending.pop()
        found = set(current.users if forwards else current.all_input_nodes) - reached
        reached |= found
        pending += (each for each in found if not stops_at(each))
    return reached


def call_node(node: Node, values: Mapping[Node, Any], replaced: Mapping[int, Any] | None = None) -> Any:
    """Computes the node from its inputs' `values`. `replaced` has other arguments, by position."""
    arguments = list(map_arg(node.args, values.__getitem__))
    for position, value in (replaced or {}).items():
        arguments[position] = value
    return node.target(*arguments, **map_arg(node.kwargs, values.__getitem__))  # type: ignore[operator]


def graph_modules(module: GraphModule) -> Iterator[GraphModule]:
    yield module
    for child in module.children():
        if isinstance(child, GraphModule):
            yield from graph_modules(child)


def delegate_calls(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    """Each call of a delegate with its `LoweredBackendModule`, those inside control flow included."""
    for owner in graph_modules(module):
        for node in owner.graph.nodes:
            if qualified_op(node) == "executorch_call_delegate":
                yield node, getattr(owner, node.args[0].target)


def arguments_of(node: Node) -> dict[str, Any]:
    """The node's arguments by name, with the defaults of the operator's schema."""
    schema = node.target._schema  # type: ignore[union-attr]
    arguments = {argument.name: argument.default_value for argument in schema.arguments}
    arguments.update(zip(arguments, node.args, strict=False), **node.kwargs)
    return arguments


def is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Dropout, attention and recurrent operators carry the tag, yet draw nothing at inference.
    arguments = arguments_of(node)
    return all(arguments.get(name, True) for name in ("train", "training", "dropout", "dropout_p"))


def random_outputs(program: ExportedProgram) -> set[int]:
    """The positions of the outputs that depend on random numbers."""
    drawn = downstream_of(program.graph, filter(is_random, program.graph.nodes))
    return {index for index, node in enumerate(user_outputs(program)) if node in drawn}


def structure_digest(graph: torch.fx.Graph) -> str:
    """A digest of the operators, their arguments and their order, but not of the nodes' names."""
    position = {node: index for index, node in enumerate(graph.nodes)}

    def describe(node: Node) -> str:
        target = qualified_op(node) if node.op == "call_function" else node.op
        return f"{target}{torch.fx.map_arg((node.args, node.kwargs), lambda source: f'%{position[source]}')}"

    return digest(*map(describe, graph.nodes))


def program_digest(program: ExportedProgram) -> str:
    """A digest of the graph and the constants that it reads."""
    stored = {**program.state_dict, **program.constants}
    constants = (stored.get(spec.target or "") for spec in program.graph_signature.input_specs)
    tensors = values_digest(value for value in constants if isinstance(value, torch.Tensor))
    return digest(structure_digest(program.graph), tensors)


def replace_parameter(module: GraphModule, path: str, values: torch.Tensor) -> None:
    """With a new tensor of the old one's layout, since another name may be tied to the old one."""
    parent, _, name = path.rpartition(".")
    old = getattr(owner := module.get_submodule(parent), name)
    new = torch.empty_like(old, requires_grad=False).copy_(values.reshape(old.shape))
    is_parameter = isinstance(old, torch.nn.Parameter)
    setattr(owner, name, torch.nn.Parameter(new, old.requires_grad) if is_parameter else new)
