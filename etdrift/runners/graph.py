"""Runners that walk the lowered graph in Python, for kernels that the host runtime lacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.runners.base import Build, Runner
from etdrift.worker.graphs import as_declared, user_inputs
from etdrift.worker.reference.interpreter import Interpreter, Override


class GraphRunner(Runner):
    def __init__(self, build: Build, target: Target, folder: Path) -> None:
        super().__init__(build, target, folder)
        self._methods: dict[str, Interpreter] = {}
        # A program drops a mutated buffer's initial value unless told to keep it, and so must this runner.
        keeps = target.initialize_buffers or target.lower
        for name, graph in build.graphs.items():
            dropped = [] if keeps else list(graph.graph_signature.buffers_to_mutate.values())
            self._methods[name] = Interpreter(graph, self.overrides(graph), dropped)

    def overrides(self, graph: ExportedProgram) -> Mapping[Node, Override]:
        """How to run the graph's delegates. Calling one in Python would give torch's own result."""
        if self.build.delegated:
            raise ProgramError("this runner cannot execute delegates", "delegate")
        return {}

    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        interpreter = self._methods[method]
        declared = user_inputs(interpreter.program)
        outputs = interpreter.run(
            [as_declared(value, node) for value, node in zip(inputs, declared, strict=True)]
        )
        return [*interpreter.written_inputs.values(), *outputs]


class LoweredGraph(GraphRunner):
    """The lowered graph as torch computes it, delegates included. No target can name it: it tests nothing.

    It tells a fault of a pass, which shows here already, from a fault of a compiler or a kernel.
    """

    def overrides(self, graph: ExportedProgram) -> Mapping[Node, Override]:
        return {}


LOWERED_GRAPH = RunnerSpec(
    name="lowered graph",
    implementation="etdrift.runners.graph:LoweredGraph",
    capabilities=(Capability.STATE, Capability.WALKS_GRAPH),
)
