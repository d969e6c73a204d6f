"""Names a model's outputs, and makes their containers known to `torch.export`."""

import dataclasses
from typing import Any

import torch
from torch.utils import _pytree as pytree


def flatten_outputs(result: Any) -> list[tuple[str, Any]]:
    """The leaves in the order of `torch.export`, each named by its path."""
    register_dataclasses(result)
    leaves, _ = pytree.tree_flatten_with_path(result)
    return [(path_name(path) or "output", leaf) for path, leaf in leaves]


def register_dataclasses(value: Any) -> None:
    for leaf in pytree.tree_leaves(value):
        kind = type(leaf)
        if dataclasses.is_dataclass(kind):
            if kind not in pytree.SUPPORTED_NODES:
                name = f"{kind.__module__}.{kind.__qualname__}"
                # A class that is defined inside a factory is a new class, under an old name, on each call.
                while name in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
                    name += "_"
                torch.export.register_dataclass(kind, serialized_type_name=name)
            register_dataclasses(leaf)


def path_name(path: pytree.KeyPath) -> str:
    return ".".join(_key_name(key) for key in path)


def _key_name(key: object) -> str:
    if isinstance(key, pytree.SequenceKey):
        return str(key.idx)
    if isinstance(key, pytree.MappingKey):
        return str(key.key)
    return key.name if isinstance(key, pytree.GetAttrKey) else str(key)
