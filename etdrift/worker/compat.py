"""What differs between ExecuTorch releases, and the uses of its private API and torch's."""

import contextlib
import copy
import functools
import importlib
import importlib.metadata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule
from torch.utils import _pytree as pytree

# Which of these a toolchain has varies.
_OPERATOR_LIBRARIES = (
    "torch.ao.quantization.fx._decomposed",
    "torchao.quantization.quant_primitives",
    "executorch.exir.passes._quant_patterns_and_replacements",
)


class ETRecord:
    """Reads a saved ETRecord. The mappings are by method, then by instruction as text, and may be empty."""

    def __init__(self, path: Path) -> None:
        from executorch.devtools import etrecord

        register_quantized_operators()
        parsed = etrecord.parse_etrecord(str(path))
        self.edge: ExportedProgram | dict[str, ExportedProgram] | None = parsed.edge_dialect_program
        self.graphs: Mapping[str, ExportedProgram] = parsed.graph_map or {}
        self.handles: Mapping[str, Mapping[str, int | list[int]]] = parsed._debug_handle_map or {}
        self.delegates: Mapping[str, Mapping[str, Any]] = parsed._delegate_map or {}
        self.output_counts: Mapping[str, Mapping[str, int]] = parsed._instruction_id_to_num_outs_map or {}
        self.inputs: Any = parsed._representative_inputs


@functools.cache
def release() -> str:
    """Empty for a source tree that was never installed."""
    try:
        return importlib.metadata.version("executorch")
    except importlib.metadata.PackageNotFoundError:
        return ""


def register_kernels() -> None:
    # In the other order the second fails silently, and lowering later says "Missing out variants".
    importlib.import_module("executorch.runtime")
    importlib.import_module("executorch.kernels.quantized")


def register_quantized_operators() -> None:
    """A saved graph's operators must exist before it is read."""
    for library in _OPERATOR_LIBRARIES:
        with contextlib.suppress(ImportError):
            importlib.import_module(library)


def is_operator(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def load_program(path: Path, data_path: Path | None) -> Any:
    from executorch.runtime import Runtime

    # 1.1 takes no `data_path`.
    return Runtime.get().load_program(path, **({"data_path": data_path} if data_path else {}))


def runtime_kernels() -> set[str]:
    from executorch.runtime import Runtime

    return set(Runtime.get().operator_registry.operator_names)


def set_runtime_threads(count: int) -> None:
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(count)


def leaves(tree: Any) -> list[Any]:
    return pytree.tree_leaves(tree)


def with_leaves(tree: Any, values: list[Any]) -> Any:
    return pytree.tree_unflatten(values, pytree.tree_structure(tree))


def write_count(tensor: torch.Tensor) -> int:
    """Goes up with each in-place operator on the tensor or a view of it."""
    return int(tensor._version)


def copy_program(program: ExportedProgram) -> ExportedProgram:
    """A program with graphs and a signature of its own, that shares the weights."""
    twin = copy.copy(program)
    twin._graph_module = _copy_graphs(program.graph_module)
    twin._graph_signature = copy.deepcopy(program.graph_signature)
    twin._state_dict = dict(program.state_dict)
    twin._constants = dict(program.constants)
    twin._module_call_graph = [copy.copy(entry) for entry in program.module_call_graph]
    return twin


def independent_copies(programs: Mapping[str, ExportedProgram]) -> dict[str, ExportedProgram]:
    """Copies that share no storage with the originals. Their tensors keep their strides, and stay tied."""
    memo: dict[int, Any] = {}
    tensors: dict[int, torch.Tensor] = {}

    def copied(value: Any) -> Any:
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            return copy.deepcopy(value, memo) if isinstance(value, torch.Tensor) else value
        if id(value) not in tensors:
            # A Parameter's own deepcopy would give a view a dense storage of its own.
            twin = copy.deepcopy(value.detach(), memo)
            is_parameter = isinstance(value, torch.nn.Parameter)
            tensors[id(value)] = torch.nn.Parameter(twin, value.requires_grad) if is_parameter else twin
        return tensors[id(value)]

    copies = {name: copy_program(program) for name, program in programs.items()}
    for twin in copies.values():
        twin._state_dict = {name: copied(value) for name, value in twin.state_dict.items()}
        twin._constants = {name: copied(value) for name, value in twin.constants.items()}
        twin._example_inputs = pytree.tree_map(copied, twin.example_inputs)
    return copies


def _copy_graphs(original: GraphModule) -> GraphModule:
    graph = Graph()
    copies: dict[torch.fx.Node, torch.fx.Node] = {}
    for node in original.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].name = node.name  # the signature refers to nodes by name
    module = GraphModule(original, graph)
    module.meta.update(original.meta)
    for name, branch in list(module.named_children()):
        if isinstance(branch, GraphModule):
            setattr(module, name, _copy_graphs(branch))
    return module


def has_signature_of(module: GraphModule, program: ExportedProgram) -> bool:
    """Whether it takes and returns what the program does, in the same containers."""
    ours, theirs = getattr(module.graph._codegen, "pytree_info", None), program.call_spec
    return ours is not None and (ours.in_spec, ours.out_spec) == (theirs.in_spec, theirs.out_spec)


@contextlib.contextmanager
def watch_prepare(see: Callable[[GraphModule], None]) -> Iterator[None]:
    """Shows each graph that `prepare_pt2e` has rewritten, before it gets observers, whoever calls that."""
    from torchao.quantization.pt2e import quantize_pt2e

    original = quantize_pt2e.prepare

    def prepare(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("is_qat"):
            see(module)
        return original(module, *args, **kwargs)

    with mock.patch.object(quantize_pt2e, "prepare", prepare):
        yield


def forget_pending_symbols(program: ExportedProgram) -> None:
    """ExecuTorch's passes run `item()` again, and leave its symbols unbound. Every copy of a program
    shares one ShapeEnv, so the next trace of any of them would raise PendingUnbackedSymbolNotFound.
    """
    for node in program.graph.find_nodes(op="placeholder"):
        if shapes := getattr(getattr(node.meta.get("val"), "fake_mode", None), "shape_env", None):
            shapes.pending_fresh_unbacked_symbols.clear()


def declare_flat_outputs(program: ExportedProgram) -> None:
    """After outputs were added to the graph: the program returns them all as one tuple."""
    entry = program.module_call_graph[0]
    entry.signature = copy.copy(entry.signature)
    assert entry.signature is not None
    entry.signature.out_spec = pytree.tree_structure((0,) * len(program.graph_signature.user_outputs))
    program.graph_module.recompile()


def set_example_inputs(program: ExportedProgram, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    program._example_inputs = (args, dict(kwargs))


@contextlib.contextmanager
def watch_edge_graphs() -> Iterator[dict[str, ExportedProgram]]:
    """Collects each method's lowered graph before `to_executorch` rewrites it, whoever calls that."""
    from executorch.exir import EdgeProgramManager

    graphs: dict[str, ExportedProgram] = {}
    original = EdgeProgramManager.to_executorch

    def to_executorch(manager: Any, *args: Any, **kwargs: Any) -> Any:
        graphs.update({name: copy_program(manager.exported_program(name)) for name in manager.methods})
        return original(manager, *args, **kwargs)

    with mock.patch.object(EdgeProgramManager, "to_executorch", to_executorch):
        yield graphs


def external_data(program: Any) -> list[Any]:
    """The .ptd files of an ExecutorchProgramManager, each with `write_to_file`."""
    return list((getattr(program, "_tensor_data", None) or {}).values())
