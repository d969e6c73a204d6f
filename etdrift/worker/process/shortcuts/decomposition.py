"""What each `run_decompositions` sets up and takes down, whatever the graph. A build has two or three."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


def list_operators_once() -> None:
    """It lists all composite operators, and reads their schemas, in each of 50 namespaces."""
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
    """It gives some 600 operators 21 kernels each, one call at a time, and they are always the same."""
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


def keep_the_core_table() -> None:
    """It picks the same decompositions out of the registry, by name."""
    module: Any = importlib.import_module("torch._decomp")
    pick, registry = module._core_aten_decompositions_post_autograd, module.decomposition_table
    kept = cache(lambda _registered: pick())
    module._core_aten_decompositions_post_autograd = lambda: dict(kept(len(registry)))


def track_no_random_state() -> None:
    """It fakes twelve tensors for the state of CUDA's generator, which only one setting ever reads."""
    tracker: Any = importlib.import_module("torch._decomp.decompositions_for_rng").PhiloxStateTracker
    settings, reset = importlib.import_module("torch._functorch.config"), tracker.reset
    tracker.reset = staticmethod(lambda: reset() if settings.functionalize_rng_ops else None)


# Each with the sources that it patches or stands in for.
SHORTCUTS = {
    list_operators_once: (
        "torch/_export/utils.py",
        "torch/export/exported_program.py",
        "torch/export/decomp_utils.py",
        "torch/library.py",
    ),
    register_kernels_at_once: (
        "torch/export/exported_program.py",
        "torch/_export/utils.py",
        "torch/_higher_order_ops/utils.py",
        "torch/_ops.py",
    ),
    keep_the_core_table: ("torch/_decomp/__init__.py",),
    track_no_random_state: (
        "torch/_decomp/decompositions_for_rng.py",
        "torch/_functorch/aot_autograd.py",
        "torch/_functorch/_aot_autograd/graph_capture_wrappers.py",
    ),
}
