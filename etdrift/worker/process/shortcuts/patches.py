"""Patches for what torch repeats in each decomposition, and for each node in each of a build's passes."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.node import map_arg

# Their results' shapes and dtypes depend on their arguments' alone.
_PURE_OPERATORS = (
    "quantized_decomposed::quantize_per",
    "quantized_decomposed::dequantize_per",
    "tosa::RESCALE",
)


def keep_shapes_of_quantization() -> None:
    """torch caches the result shapes of its own operators only, and half of a quantized graph is others."""
    fakes: Any = importlib.import_module("torch._subclasses.fake_tensor")
    validate = fakes.FakeTensorMode._validate_cache_key

    def validate_cache_key(self: Any, operator: Any, *arguments: Any) -> None:
        try:
            validate(self, operator, *arguments)
        except fakes._BypassDispatchCache as bypass:
            if bypass.reason != "non-builtin" or not operator.name().startswith(_PURE_OPERATORS):
                raise

    fakes.FakeTensorMode._validate_cache_key = validate_cache_key


class _Ungenerated:
    """Stands for a graph module's `forward`, or for its code, until something asks for it."""

    def __init__(self, generate: Callable[[], Any]) -> None:
        self._generate = generate

    def __get__(self, module: Any, owner: Any) -> Any:
        self._generate()
        return (owner if module is None else module).forward

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._generate(), name)


def _as_it_is_now(graph: torch.fx.Graph) -> Callable[[], torch.fx.Graph]:
    """A copy that is cheap until it is asked for, since a node's arguments are immutable."""
    states = [
        (node, node.op, node.target, node.name, node.type, node.args, node.kwargs) for node in graph.nodes
    ]

    def copied() -> torch.fx.Graph:
        twin, twins = torch.fx.Graph(), {}
        twin._co_fields = graph._co_fields
        for node, op, target, name, annotation, _, _ in states:
            twins[node] = twin.create_node(op, target, name=name, type_expr=annotation)
            twins[node].name, twins[node].meta = name, node.meta
        for node, *_, args, kwargs in states:
            twins[node].args, twins[node].kwargs = map_arg((args, kwargs), lambda each: twins.get(each, each))
        return twin

    return copied


def generate_code_late() -> None:
    """Each of a build's hundreds of passes writes and compiles Python for a graph that is never called.

    The code is that of the graph as it was at `recompile()`, so an edit that forgets to call it stays unseen.
    """
    graph_module: Any = torch.fx.GraphModule
    generate, usual = graph_module.recompile, vars(torch.fx.graph.CodeGen())

    def generate_from(self: Any, earlier: Callable[[], torch.fx.Graph]) -> Any:
        own, graph = vars(self), self.graph
        own.update(_graph=earlier(), _recompile_submodules=list)  # those have had their `recompile()`
        try:
            return generate(self)
        finally:
            own["_graph"] = graph
            del own["_recompile_submodules"]

    def recompile(self: Any) -> Any:
        # One that takes structured arguments is made to be called.
        if type(codegen := self.graph._codegen) is not torch.fx.graph.CodeGen or vars(codegen) != usual:
            return generate(self)
        type(self).forward = pending = _Ungenerated(partial(generate_from, self, _as_it_is_now(self.graph)))
        self._recompile_submodules()
        return pending

    def generated(read: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, *arguments: self.forward and read(self, *arguments)

    graph_module.recompile = recompile
    graph_module.code = property(generated(graph_module.code.fget))
    for name in ("__str__", "__reduce__", "__reduce_package__"):
        setattr(graph_module, name, generated(getattr(graph_module, name)))


def walk_arguments_directly() -> None:
    """To map or list a node's arguments, torch first describes their nesting, and leaves that as garbage."""
    trees: Any = importlib.import_module("torch.utils._pytree")
    containers, general_map, general_leaves = trees.SUPPORTED_NODES, trees.tree_map, trees.tree_leaves
    sequences, mappings = {tuple, list, immutable_list}, {dict, immutable_dict}
    traced = torch.compiler.is_dynamo_compiling  # it knows torch's own functions, and not these

    def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
        kind = type(tree)
        if kind in sequences:
            return kind([mapped(function, each) for each in tree])
        if kind in mappings:
            return kind({key: mapped(function, each) for key, each in tree.items()})
        return (
            general_map(function, tree) if kind in containers or issubclass(kind, tuple) else function(tree)
        )

    def collected(tree: Any, leaves: list[Any]) -> list[Any]:
        kind = type(tree)
        if kind in sequences or kind in mappings:
            for each in tree.values() if kind in mappings else tree:
                collected(each, leaves)
        elif kind in containers or issubclass(kind, tuple):
            leaves += general_leaves(tree)
        else:
            leaves.append(tree)
        return leaves

    def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: Any = None) -> Any:
        if traced() or rests or is_leaf:
            return general_map(func, tree, *rests, is_leaf=is_leaf)
        return mapped(func, tree)

    def tree_leaves(tree: Any, is_leaf: Any = None) -> Any:
        return general_leaves(tree, is_leaf) if traced() or is_leaf else collected(tree, [])

    trees.tree_map, trees.tree_leaves = tree_map, tree_leaves


def list_operators_once() -> None:
    """torch lists all composite operators, and reads their schemas, anew for each of 50 namespaces."""
    utilities: Any = importlib.import_module("torch._export.utils")
    utilities._materialize_cpp_cia_ops = _until_new_operators(utilities._materialize_cpp_cia_ops)
    users = [importlib.import_module(f"torch.export.{name}") for name in ("exported_program", "decomp_utils")]
    for name, keep in (
        ("_collect_all_valid_cia_ops", _until_new_operators),
        ("_check_valid_to_preserve", cache),
    ):
        kept = keep(getattr(utilities, name))
        for module in (utilities, *users):
            if hasattr(module, name):
                setattr(module, name, kept)


def _until_new_operators(function: Callable[..., Any]) -> Callable[..., Any]:
    kept = cache(lambda *_: function())
    # An operator arrives with a Python registration, a loaded library or an imported extension.
    library = torch.library
    return lambda: kept(
        len(library._defs), len(library._impls), len(torch.ops.loaded_libraries), len(sys.modules)
    )


def register_kernels_at_once() -> None:
    """torch gives some 600 operators 21 kernels each, one call at a time, and they are always the same."""
    programs: Any = importlib.import_module("torch.export.exported_program")
    override = programs._override_composite_implicit_decomp
    autograd_keys, backend_keys = (
        programs._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        programs._BACKEND_KEYS_TO_OVERRIDE,
    )
    composite = torch._C.DispatchKey.CompositeImplicitAutograd

    @cache
    def kernels(operator: Any, _its_own_composite_kernel: Any) -> dict[Any, Any]:
        return {
            **dict.fromkeys(autograd_keys, programs.autograd_not_implemented(operator, deferred_error=True)),
            **dict.fromkeys(backend_keys, programs._get_decomp_for_cia(operator)),
        }

    @contextmanager
    def override_at_once(table: Mapping[Any, Any]) -> Iterator[None]:
        saved = {operator: operator.py_kernels for operator in table}
        for operator, own in saved.items():
            operator.py_kernels = kernels(operator, own.get(composite)) | own
        try:
            with override(table):
                yield
        finally:
            for operator, own in saved.items():
                operator.py_kernels = own

    programs._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE = programs._BACKEND_KEYS_TO_OVERRIDE = ()
    programs._override_composite_implicit_decomp = override_at_once


def may_hold_trained_fold(graph: torch.fx.Graph) -> bool:
    """Quantization-aware training divides a convolution's result by the scale of its batch norm."""
    divided = (
        node.args[0] for node in graph.find_nodes(op="call_function", target=torch.ops.aten.div.Tensor)
    )
    return any(str(getattr(each, "target", "")).startswith("aten.conv") for each in divided)


def skip_absent_folds() -> None:
    """For any graph with a batch norm, `convert_pt2e` exports 96 patterns that only training leaves."""
    training: Any = importlib.import_module("torchao.quantization.pt2e.qat_utils")
    fold = training._fold_conv_bn_qat_helper

    def fold_if_needed(module: Any, *arguments: Any, **keywords: Any) -> Any:
        if may_hold_trained_fold(module.graph):
            return fold(module, *arguments, **keywords)
        # What it does when no pattern matches.
        module.graph.eliminate_dead_code()
        module.recompile()
        training._duplicate_dequantize_node(module)
        training._remove_extra_dequantize(module)
        module.graph.eliminate_dead_code()
        module.recompile()
        return module

    training._fold_conv_bn_qat_helper = fold_if_needed


# Each with the digests of the files that it patches or stands in for.
SHORTCUTS = {
    list_operators_once: {
        "torch/_export/utils.py": "ca061c031f53f9eb",
        "torch/export/exported_program.py": "8ea8a77c9d820430",
        "torch/export/decomp_utils.py": "9be77eb3d069dab6",
        "torch/library.py": "bf9e21667cabd459",
    },
    register_kernels_at_once: {
        "torch/export/exported_program.py": "8ea8a77c9d820430",
        "torch/_export/utils.py": "ca061c031f53f9eb",
        "torch/_higher_order_ops/utils.py": "c99b795222aed278",
        "torch/_ops.py": "fea611221ad06598",
    },
    keep_shapes_of_quantization: {
        "torch/_subclasses/fake_tensor.py": "44be923f82c7af8f",
        "torch/ao/quantization/fx/_decomposed.py": "c175b43fc30554d5",
        "executorch/backends/arm/tosa/dialect": "d71b8e7e278c2cdc",
    },
    generate_code_late: {
        "torch/fx/graph_module.py": "b84ada32738b3bb1",
        "torch/fx/graph.py": "299666f69bdd443b",
        "torch/fx/node.py": "b69491bc10fdaa4a",
    },
    skip_absent_folds: {"torchao/quantization/pt2e/qat_utils.py": "89ad0a9df07b7c02"},
    walk_arguments_directly: {
        "torch/utils/_pytree.py": "024350149252fcd8",
        "torch/fx/immutable_collections.py": "a64fc398c7c024d3",
    },
}
