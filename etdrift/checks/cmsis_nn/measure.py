"""Reviews the calls in a .pte, with the schemas and the bindings of the case's toolchain."""

import importlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from etdrift.checks.cmsis_nn import REVIEW_CALLS, BadCall, Review
from etdrift.checks.cmsis_nn.arguments import KERNELS
from etdrift.checks.cmsis_nn.calls import NAMESPACE, Call, StoredCall, Tensor, stored_calls
from etdrift.checks.cmsis_nn.review import broken_rules
from etdrift.checks.cmsis_nn.scratch import WITH_SCRATCH
from etdrift.worker.graphs import layer_name
from etdrift.worker.session import Session

_BACKEND = "executorch.backends.cortex_m"
Layers = Mapping[tuple[str, int], str]  # by method and instruction


@REVIEW_CALLS.served_by
def review_calls(session: Session, core: str, release: str | None) -> Review:
    stored = list(stored_calls(session.build.path.read_bytes(), session.build.program))
    found = review(stored, _layers(session, stored), core, release, load_bindings())
    apart = ["the constants in the .ptd file were not checked"] if session.build.data_path else []
    return replace(found, left_out=(*found.left_out, *apart))


def review(
    stored: Sequence[StoredCall], layers: Layers, core: str, release: str | None, bindings: Any
) -> Review:
    bad: list[BadCall] = []
    left_out = []
    for each in stored:
        if not (call := with_names(each)):
            left_out.append(f"{each.name} was not checked: this ExecuTorch has no schema that fits its call")
        elif call.operator not in KERNELS:
            left_out.append(f"{each.name} was not checked: etdrift has no rules for it")
        else:
            place, broken = (each.method, each.instruction), broken_rules(call, core, release, bindings)
            bad += (BadCall(code, text, *place, layers.get(place)) for code, text in broken)
            if call.operator in WITH_SCRATCH and not (bindings and "scratch" in call.arguments):
                lacks = "takes them from the firmware's pool" if bindings else "has no `cmsis_nn` bindings"
                left_out.append(f"scratch sizes were not checked: this ExecuTorch {lacks}")
    return Review(tuple(bad), tuple(dict.fromkeys(left_out)))


def load_bindings() -> Any:
    for name in (f"{_BACKEND}.library._cmsis_nn.cmsis_nn", "cmsis_nn"):  # once a package of its own
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


def with_names(stored: StoredCall) -> Call | None:
    """None if the toolchain has no such operator, or if the program is from a release with another schema."""
    operator, _, overload = stored.name.removeprefix(NAMESPACE).partition(".")
    try:
        importlib.import_module(f"{_BACKEND}.ops.operators")
        schema = getattr(getattr(torch.ops.cortex_m, operator), overload)._schema.arguments
    except (ImportError, AttributeError):
        return None
    if len(schema) != len(stored.values) or not all(map(_fits, schema, stored.values)):
        return None
    return Call(stored.name, {each.name: value for each, value in zip(schema, stored.values, strict=True)})


def _fits(argument: Any, value: Any) -> bool:
    declared = str(argument.type)
    if value is None:
        return declared.startswith("Optional")
    if "Tensor" in declared:
        return isinstance(value, Tensor)
    if "List" in declared:
        return isinstance(value, tuple) and all(isinstance(member, int) for member in value)
    return isinstance(value, int) or (isinstance(value, float) and declared != "int")


def _layers(session: Session, stored: Sequence[StoredCall]) -> Layers:
    """A .pte names no modules, but has its calls in the order of the graph."""
    layers = {}
    for method in session.methods:
        graph = session.build.graphs.get(method.name)
        nodes, calls = defaultdict(list), defaultdict(list)
        for node in graph.graph.nodes if graph else ():
            if schema := getattr(node.target, "_schema", None):
                nodes[schema.name].append(node)
        for each in stored:
            if each.method == method.name:
                calls[each.name.partition(".")[0]].append(each)
        for operator, made in calls.items():
            if len(made) == len(nodes[operator]):
                for each, node in zip(made, nodes[operator], strict=True):
                    if node.meta.get("nn_module_stack"):
                        layers[each.method, each.instruction] = layer_name(node, method.source.wrapper_prefix)
    return layers
