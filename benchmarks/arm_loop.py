"""The baseline on Arm: a plain script of ExecuTorch's calls, which builds zoo models and runs none.

It takes targets and models, each joined by commas, and a file for the programs' digests.
"""

import hashlib
import sys
from pathlib import Path

import executorch.runtime  # noqa: F401 (must come before the quantized kernels)
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.zoo import catalog

MEMORY = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}


def build(name: str, target: str) -> bytes:
    torch.manual_seed(0)
    factory = catalog.find(name)
    assert factory is not None
    made = factory()
    spec = EthosUCompileSpec(target, *MEMORY[target.split("-")[1]])
    # First, as in etdrift: quantizing adds its settings to the spec, and they would be copied into the file.
    partitioner = EthosUPartitioner(spec)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    with torch.no_grad():
        program = torch.export.export(made["module"].eval(), made["inputs"][0], strict=False)
        prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
        for sample in made["calibration"]:
            prepared(*sample)
        program = torch.export.export(convert_pt2e(prepared), made["inputs"][0], strict=False)
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[partitioner],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return bytes(edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False)).buffer)


if __name__ == "__main__":
    __import__("executorch.kernels.quantized")
    targets, models = (argument.split(",") for argument in sys.argv[1:3])
    digests = [hashlib.sha256(build(model, target)).hexdigest() for model in models for target in targets]
    Path(sys.argv[3]).write_text("\n".join(digests))
