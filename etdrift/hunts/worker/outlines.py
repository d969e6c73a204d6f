"""Reads one of the user's models as a sketch, as far as its operators are ones that a hunt draws.

An outline has none of the model's weights or data, and need not be valid as a whole.
"""

import random
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.hunts.sketch import Extra, Root, Size, Sketch, Step
from etdrift.hunts.worker.generator import step_name, unusual
from etdrift.hunts.worker.operators import CHANNELS, OPERATORS
from etdrift.worker.graphs import downstream_of, op_name, tensor_of, user_inputs

_OTHER_NAMES = {
    "view": "reshape",
    "_unsafe_view": "reshape",
    "bmm": "matmul",
    "mm": "matmul",
    "concat": "cat",
}
_PASSED_THROUGH = ("dropout", "clone", "detach", "alias")
# Above these, a piece would cost far more than a drawn model, and seldom reach other code.
_LONGEST, _WIDEST = 20, 48
_FEWEST_STEPS, _MOST_STEPS = 2, 6


def outline(program: ExportedProgram) -> Sketch | None:
    """Each step's first operand is also a root, of the same name, so that a piece may begin anywhere."""
    varying = downstream_of(program.graph, user_inputs(program))
    names: dict[Node, str] = {}
    roots: dict[str, Root] = {}
    steps: list[Step] = []
    for node in program.graph.nodes:
        read = [each for each in node.all_input_nodes if each in varying and tensor_of(each) is not None]
        if node.op != "call_function" or not read:
            continue
        for each in read:
            name = names.setdefault(each, f"x{len(names)}")
            roots.setdefault(name, _root(name, tensor_of(each)))
        if op_name(node) in _PASSED_THROUGH:
            names[node] = names[read[0]]
        elif step := _step(node, [names[each] for each in read], set(names.values())):
            steps.append(step)
            names[node] = step.name
    return Sketch(tuple(roots.values()), tuple(steps), ()) if steps else None


def piece(whole: Sketch, draws: random.Random, most: int = _MOST_STEPS) -> Sketch:
    """A few connected steps. What they read of the others becomes an input."""
    kept = {draws.choice(whole.steps).name}
    links = [(before.name, after.name) for before, after in whole.edges() if before]
    for _ in range(draws.randint(_FEWEST_STEPS, most) - 1):
        if beside := [
            after if before in kept else before
            for before, after in links
            if (before in kept) != (after in kept)
        ]:
            kept.add(draws.choice(beside))
    return with_steps(whole, kept)


def with_steps(whole: Sketch, kept: set[str]) -> Sketch:
    steps = tuple(step for step in whole.steps if step.name in kept)
    read = {name for step in steps for name in step.reads}
    roots = tuple(root for root in whole.roots if root.name in read - kept)
    return Sketch(roots, steps, tuple(step.name for step in steps if step.name not in read))


def _root(name: str, value: Any) -> Root:
    sizes = [int(getattr(getattr(size, "node", None), "hint", size)) for size in value.shape]
    wide_axis = 1 if len(sizes) > 3 else len(sizes) - 1
    shape = tuple(_capped(size, _WIDEST if at == wide_axis else _LONGEST) for at, size in enumerate(sizes))
    root = Root(name, shape, channels_last=value.dim() == 4 and value.dim_order() == (0, 2, 3, 1))
    if value.is_floating_point():
        return root
    return replace(root, values="mask" if value.dtype == torch.bool else "integers")


def _capped(size: int, most: int) -> int:
    """It keeps the remainder by which kernels choose their paths."""
    return size if size <= most else most - (most - size) % 8


def _step(node: Node, read: list[str], taken: set[str]) -> Step | None:
    op = _OTHER_NAMES.get(op_name(node), op_name(node))
    schema = getattr(node.target, "_schema", None)
    given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) if schema else {}
    given = {name: _plain(value) for name, value in {**given, **node.kwargs}.items()}
    if isinstance(given.get("other"), int | float) and f"{op}_scalar" in OPERATORS:
        op = f"{op}_scalar"
    if op not in OPERATORS:
        return None
    given |= _from_shapes(op, node, given)
    operator = OPERATORS[op]
    attributes = {name: given[name] for name in operator.attributes if _is_literal(given.get(name))}
    others = [
        read[position] if position < len(read) else Extra(wanted.holders[-1])
        for position, wanted in enumerate(operator.operands, 1)
    ]
    return Step(step_name(op, taken), op, (read[0], *others), unusual(op, attributes))


def _from_shapes(op: str, node: Node, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a call has only in the shape of its weight."""
    weight = tensor_of(given["weight"]) if isinstance(given.get("weight"), Node) else None
    if weight is None or not re.fullmatch(r"linear|conv\w*\dd", op):
        return {"ceil_mode": given.get("ceil_mode"), "stride": given.get("stride") or None}
    if op == "linear":
        return {"out_features": _capped(weight.shape[0], _WIDEST), "bias": given.get("bias") is not None}
    groups, transposed = given.get("groups", 1), "transpose" in op
    width = weight.shape[1] * groups if transposed else weight.shape[0]
    depthwise = groups > 1 and groups == getattr(tensor_of(node.all_input_nodes[0]), "shape", (0, 0))[1]
    return {
        "out_channels": Size(f"{width // groups} * s[1]") if depthwise else _capped(width, _WIDEST),
        "groups": CHANNELS if depthwise else groups,
        "kernel_size": _plain(list(weight.shape[2:])),
        "bias": given.get("bias") is not None,
    }


def _plain(value: Any) -> Any:
    """A list of equal sizes is written as one, as people do."""
    if not isinstance(value, list | tuple):
        return value
    return value[0] if len(set(map(str, value))) == 1 and isinstance(value[0], int) else tuple(value)


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)
