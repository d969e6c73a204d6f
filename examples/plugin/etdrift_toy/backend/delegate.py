"""An ordinary ExecuTorch delegate, which knows nothing of etdrift."""

import json

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from executorch.exir.dialects._ops import ops
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

COMMANDS = {
    ops.edge.aten.addmm.default: "addmm",
    ops.edge.aten.permute_copy.default: "permute",
    ops.edge.aten.relu.default: "relu",
    ops.edge.aten.sigmoid.default: "sigmoid",
}


class ToyBackend(BackendDetails):
    @staticmethod
    def preprocess(program: ExportedProgram, compile_specs: list[CompileSpec]) -> PreprocessResult:
        """The blob is a line of JSON with the commands, followed by the weights."""
        signature, tensors = program.graph_signature, program.state_dict | program.constants
        stored = {each.arg.name: tensors[each.target] for each in signature.input_specs if each.target}
        renamed = {"sigmoid": "fast_sigmoid"} if compile_specs else {}
        commands = [
            (node.name, renamed.get(name, name), torch.fx.map_arg(node.args, lambda each: each.name))
            for node in program.graph.nodes
            if (name := COMMANDS.get(node.target))
        ]
        header = {
            "inputs": signature.user_inputs,
            "weights": {name: list(tensor.shape) for name, tensor in stored.items()},
            "commands": commands,
            "outputs": signature.user_outputs,
        }
        weights = b"".join(tensor.detach().numpy().tobytes() for tensor in stored.values())
        return PreprocessResult(json.dumps(header).encode() + b"\n" + weights)


class ToyPartitioner(Partitioner):
    def __init__(self, fast_sigmoid: bool) -> None:
        super().__init__()
        specs = [CompileSpec("fast_sigmoid", b"1")] if fast_sigmoid else []
        self.delegation = DelegationSpec(ToyBackend.__name__, specs)

    def partition(self, program: ExportedProgram) -> PartitionResult:
        support = create_op_support(lambda _, node: _is_supported(node))
        finder = CapabilityBasedPartitioner(program.graph_module, support, allows_single_node_partition=True)
        tags = {}
        for partition in finder.propose_partitions():
            tags[tag := f"toy{partition.id}"] = self.delegation
            for node in partition.nodes:
                node.meta["delegation_tag"] = tag
        tag_constant_data(program)
        return PartitionResult(program, tags)


def _is_supported(node: Node) -> bool:
    return node.target in COMMANDS and not node.kwargs and node.meta["val"].dtype == torch.float32
