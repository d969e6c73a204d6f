"""Work that torch and ExecuTorch repeat for every build, done once.

These reach into private code, and a program must stay byte for byte what a plain process builds. So they
are on only for the releases on which tests/worker/process/test_shortcuts.py has shown that.
"""

import copy
import importlib
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from unittest import mock

import numpy as np
import torch

from etdrift.worker import compat

# ExecuTorch's version, and torch's minor version. A source checkout has a version of its own.
_SHOWN_TO_HOLD = frozenset({("1.6.0", "2.15")})
# Their results' shapes and dtypes depend on their arguments' alone.
_PURE_OPERATORS = (
    "quantized_decomposed::quantize_per",
    "quantized_decomposed::dequantize_per",
    "tosa::RESCALE",
)
_taken: set[Callable[[], None]] = set()


def shown_to_hold() -> bool:
    return (
        compat.release().removesuffix("+cpu"),
        ".".join(torch.__version__.split(".")[:2]),
    ) in _SHOWN_TO_HOLD


def take(xnnpack: bool) -> None:
    general = [list_operators_once, register_kernels_quickly, keep_shapes_of_quantization, generate_code_late]
    general += [search_histograms_quickly, keep_node_names]
    for shortcut in general + [keep_conv_bn_patterns] * xnnpack:
        if shortcut not in _taken:
            _taken.add(shortcut)
            shortcut()


def taken() -> int:
    return len(_taken)


def list_operators_once() -> None:
    """Each decomposition asks the dispatcher for all composite operators, once for each of 50 namespaces."""
    utilities: Any = importlib.import_module("torch._export.utils")
    materialize = utilities._materialize_cpp_cia_ops
    seen: tuple[int, ...] = ()

    def materialize_if_new() -> None:
        nonlocal seen
        # An operator arrives with a Python registration, a loaded library or an imported extension.
        now = (len(torch.library._impls), len(torch.ops.loaded_libraries), len(sys.modules))
        if now != seen:
            materialize()
            seen = now

    utilities._materialize_cpp_cia_ops = materialize_if_new


def register_kernels_quickly() -> None:
    """Each decomposition registers 12,000 kernels, and spends most of that on evaluating annotations."""
    operator: Any = torch._ops.OperatorBase
    original = operator.py_impl
    dispatch_key = torch._C.DispatchKey

    def py_impl(self: Any, key: Any) -> Any:
        if type(key) is not dispatch_key or key is dispatch_key.Python or key in self.py_kernels:
            return original(self, key)

        def register(kernel: Any) -> Any:
            self.py_kernels[key] = kernel
            self._dispatch_cache.clear()
            return kernel

        return register

    operator.py_impl = py_impl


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


def generate_code_late() -> None:
    """Each of a build's hundreds of passes writes and compiles Python for a graph that is never called."""
    graph_module: Any = torch.fx.GraphModule
    generate, code, describe = graph_module.recompile, graph_module.code.fget, graph_module.__str__

    def recompile(self: Any) -> Any:
        # One that takes structured arguments is made to be called.
        if type(self.graph._codegen) is not torch.fx.graph.CodeGen:
            return generate(self)
        type(self).forward = pending = _Ungenerated(partial(generate, self))
        self._recompile_submodules()
        return pending

    def generated(read: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda self: self.forward and read(self)

    graph_module.recompile = recompile
    graph_module.code = property(generated(code))
    graph_module.__str__ = generated(describe)


def search_histograms_quickly() -> None:
    """An observer compares one sum with a number up to 100,000 times, each as a torch operator."""
    observer: Any = importlib.import_module("torchao.quantization.pt2e.observer").HistogramObserver
    search, cumsum = observer._non_linear_param_search, torch.cumsum

    def quick_search(self: Any) -> Any:
        with mock.patch.object(torch, "cumsum", lambda counts, dim: list(cumsum(counts, dim).numpy())):
            return search(self)

    if (np.float32(0.1) == 0.1).item():  # NumPy compares in float32, as torch does, from 2.0 on
        observer._non_linear_param_search = quick_search


def keep_node_names() -> None:
    """Each pass derives each node's name from its operator's again, with a regular expression."""
    graph: Any = torch.fx.graph
    graph._snake_case = lru_cache(maxsize=4096)(graph._snake_case)


def keep_conv_bn_patterns() -> None:
    """XNNPACK's quantizer exports the same twelve patterns for every model."""
    utilities: Any = importlib.import_module("executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils")
    export_pattern: Callable[..., Any] = utilities._get_aten_graph_module_for_pattern
    kept: dict[tuple[Any, ...], Any] = {}

    def kept_pattern(pattern: Any, inputs: tuple[torch.Tensor, ...], is_cuda: bool) -> Any:
        function = pattern.fn
        key = (function.__code__, *(cell.cell_contents for cell in function.__closure__), is_cuda)
        if key not in kept:
            kept[key] = export_pattern(pattern, inputs, is_cuda)
        return copy.deepcopy(kept[key])  # the matcher edits it

    utilities._get_aten_graph_module_for_pattern = kept_pattern
