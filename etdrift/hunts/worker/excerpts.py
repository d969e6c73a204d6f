"""Any part of a user's exported graph, as a factory of its own with the real values at its inputs."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, Node

from etdrift.case import Case
from etdrift.hunts.service import EXCERPTS
from etdrift.repro.worker.listing import Piece, Stored, stored_values, write_listing
from etdrift.worker.builder.building import Builder
from etdrift.worker.graphs import downstream_of, is_getitem, layer_name, tensor_of, user_inputs
from etdrift.worker.reference.interpreter import Interpreter, Values
from etdrift.worker.tensors import cloned

_FACTORY = """

def model():
    data = torch.load({path!r})
    return Model(data["weights"]), data["inputs"]
"""


@EXCERPTS.implemented_by
class ExcerptSession:
    def __init__(self, case: Case, folder: Path) -> None:
        self._builder, self._values = Builder(case, folder), dict[Node, Any]()

    def operators(self) -> dict[str, str]:
        builder = self._builder
        builder.load()
        builder.export()
        if len(builder.methods) > 1:
            return {}
        [method] = builder.methods
        self._program = program = method.exported
        self._varying = downstream_of(program.graph, user_inputs(program))

        def keep(node: Node, value: Any, _: Values) -> Any:
            self._values[node] = cloned(value)
            return value

        Interpreter(program).run(method.inputs(method.source.samples[0]), keep)
        calls = (node for node in program.graph.nodes if node.op == "call_function" and node in self._varying)
        with_results = (
            node for node in calls if tensor_of(node) is not None or any(map(is_getitem, node.users))
        )
        prefix = method.source.wrapper_prefix
        return {node.name: layer_name(node, prefix) for node in with_results if not is_getitem(node)}

    def write(self, kept: Collection[str], folder: Path) -> Path:
        graph, weights = Graph(), stored_values(self._program)
        copies: dict[Node, Any] = {}
        stored: dict[Node, Stored] = {}
        inputs: list[torch.Tensor] = []

        def is_kept(node: Node) -> bool:
            return (node.all_input_nodes[0] if is_getitem(node) else node).name in kept

        def copy(node: Node) -> Any:
            if node in copies:
                return copies[node]
            value = self._values.get(node)
            if node in weights:
                copies[node] = graph.placeholder(node.name)
                stored[copies[node]] = weights[node]
            elif is_kept(node) or node not in self._varying:
                for source in node.all_input_nodes:
                    copy(source)
                copies[node] = graph.node_copy(node, copy)
            elif isinstance(value, torch.Tensor):
                copies[node] = graph.placeholder("x")
                inputs.append(value if node.op == "placeholder" else value.contiguous())
            else:
                copies[node] = value  # such as a size
            return copies[node]

        ours = [node for node in self._program.graph.nodes if node.op == "call_function" and is_kept(node)]
        results = [node for node in ours if tensor_of(node) is not None]
        for node in ours:
            copy(node)
        outputs = [copies[node] for node in results if not node.users or not all(map(is_kept, node.users))]
        graph.output(tuple(outputs))
        code, tensors = write_listing(Piece(graph, stored, outputs, self._program.graph_module))
        torch.save({"weights": tensors, "inputs": tuple(inputs)}, data := folder / "excerpt.pt")
        (path := folder / "excerpt.py").write_text(
            code + "\n" + _FACTORY.format(path=str(data)), encoding="utf-8"
        )
        return path
