"""What a team would write for its own build: recipes, lowerings and models that come quantized."""

import copy

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e


def per_tensor(module, calibration):
    return _quantized(module, calibration, is_per_channel=False)


def per_channel(module, calibration):
    return _quantized(module, calibration, is_per_channel=True)


def _quantized(module, calibration, is_per_channel):
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=is_per_channel)
    prepared = prepare_pt2e(module, xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    for arguments in calibration:
        prepared(*arguments)
    return convert_pt2e(prepared)


def four_bit_weights(module, calibration):
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

    quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int4, weight_granularity=PerGroup(32)))
    return module


def nothing(module, calibration):
    return module


def lower_per_operator(program):
    return to_edge_transform_and_lower(
        program, partitioner=[XnnpackPartitioner(per_op_mode=True)]
    ).to_executorch()


def lower_a_copy(program):
    return to_edge_transform_and_lower(
        copy.deepcopy(program), partitioner=[XnnpackPartitioner()]
    ).to_executorch()


def lower_with_weights_apart(program):
    return to_edge(program).to_executorch(ExecutorchBackendConfig(external_constants=True))


def lower_with_overlap(program):
    """Plans every intermediate tensor at one address."""
    from executorch.exir.passes import MemoryPlanningPass

    class Overlapping(MemoryPlanningPass):
        def run(self, graph_module, graph_signature=None):
            result = super().run(graph_module, graph_signature)
            for node in graph_module.graph.nodes:
                if node.op == "call_function" and hasattr(node.meta.get("spec"), "mem_offset"):
                    node.meta["spec"].mem_offset = 0
            return result

    return to_edge(program).to_executorch(ExecutorchBackendConfig(memory_planning_pass=Overlapping()))


def classifier():
    module = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    inputs = [(torch.randn(1, 16),) for _ in range(8)]
    return {"module": module, "inputs": inputs, "labels": [int(module(*x).argmax()) for x in inputs]}


def retrained_classifier():
    made = classifier()
    made["module"][2].weight.data *= 1.5
    return made


def trained_with_quantization():
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config

    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 4)
    module, images = nn.Sequential(*layers), torch.randn(16, 2, 3, 8, 8)
    quantizer = EthosUQuantizer(EthosUCompileSpec("ethos-u55-128"))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    graph = torch.export.export(copy.deepcopy(module), (images[0],)).module(check_guards=False)
    prepared = prepare_qat_pt2e(graph, quantizer)
    optimizer = torch.optim.SGD(prepared.parameters(), lr=1e-3)
    for batch in images:
        optimizer.zero_grad()
        prepared(batch).square().mean().backward()
        optimizer.step()
    converted = move_exported_model_to_eval(convert_pt2e(prepared))
    return {"module": converted, "inputs": [(images[0],), (images[1],)], "reference": module}


class Logits(nn.Module):
    def __init__(self, language_model):
        super().__init__()
        self.lm = language_model

    def forward(self, ids):
        return self.lm(ids, use_cache=False).logits


def small_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}
    module = Logits(LlamaForCausalLM(LlamaConfig(vocab_size=96, **sizes)))
    return {"module": module, "inputs": [(torch.randint(96, (1, 8)),) for _ in range(2)], "scores_output": 0}


class Window(nn.Module):
    """Reads a position from a tensor, as a KV cache does, which makes a symbol that no input has."""

    def __init__(self):
        super().__init__()
        self.project, self.table = nn.Linear(8, 8), nn.Parameter(torch.randn(16, 8))

    def forward(self, rows, position):
        start = position[0].item()
        torch._check(start >= 0)
        torch._check(start + rows.shape[0] <= 16)
        return (self.project(rows) + self.table.narrow(0, start, rows.shape[0])).tanh()


def window():
    inputs = [(torch.randn(count, 8), torch.tensor([start])) for count, start in ((3, 0), (2, 3))]
    shapes = ({0: torch.export.Dim("rows", max=8)}, None)
    return {"module": Window(), "inputs": inputs, "dynamic_shapes": shapes}


def static_cache_wrapper():
    from transformers import GenerationConfig, TorchExportableModuleWithStaticCache

    language_model = small_llama()["module"].lm.eval()
    language_model.generation_config = GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": 8}
    )
    steps = [{"input_ids": torch.tensor([[5 + at]]), "cache_position": torch.tensor([at])} for at in range(3)]
    return {"module": TorchExportableModuleWithStaticCache(language_model), "inputs": steps, "sequence": True}


def four_bit_mlp():
    module = nn.Sequential(nn.Linear(64, 64), nn.Sigmoid(), nn.Linear(64, 8))
    quantized = four_bit_weights(copy.deepcopy(module), [])
    return {"module": quantized, "inputs": [(torch.randn(4, 64),)], "reference": module}
