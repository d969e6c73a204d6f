"""What each `run_decompositions` sets up and takes down, whatever the graph. A build has two or three."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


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
}
