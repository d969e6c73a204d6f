"""The team's own export script. It knows nothing of etdrift."""

import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import to_edge_transform_and_lower
from model import reader
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

made = reader()
example = made["inputs"][0]
program = torch.export.export(made["module"], example)
if "--float" not in sys.argv:
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    prepared = prepare_pt2e(program.module(), xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    for sample in made["calibration"]:
        prepared(*sample)
    program = torch.export.export(convert_pt2e(prepared), example)
lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
Path(__file__).with_name("reader.pte").write_bytes(lowered.to_executorch().buffer)
