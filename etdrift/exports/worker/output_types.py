"""A saved graph names the classes of its outputs, and a build script has none of the model's code."""

from collections.abc import Iterator
from typing import Any

from torch.utils import _pytree as pytree


def output_types(spec: pytree.TreeSpec) -> Iterator[str]:
    """The names under which the classes in a graph's `out_spec` are saved, apart from Python's own."""
    if not spec.is_leaf():
        name = pytree.SUPPORTED_SERIALIZED_TYPES[spec.type].serialized_type_name
        if not name.startswith(("builtins.", "collections.")):
            yield name
        for child in spec.children():
            yield from output_types(child)


def stand_in_for(name: str) -> None:
    """Registers a class under that name, which holds the outputs and their description as they are."""
    if name in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return

    class Outputs:
        def __init__(self, values: Any, description: Any) -> None:
            self.values, self.description = list(values), description

    pytree.register_pytree_node(
        Outputs,
        lambda each: (each.values, each.description),
        Outputs,
        serialized_type_name=name,
        to_dumpable_context=lambda description: description,
        from_dumpable_context=lambda description: description,
    )
