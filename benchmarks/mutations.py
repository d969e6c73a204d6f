"""How many faults the Ethos-U simulation shows: changes one thing in a real stream, and runs it.

A mutation is caught if the run ends in a fault or as damaged, or if an output differs from the original's.
"""

import argparse
import contextlib
import io
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from etdrift.ethos_u import Simulator
from etdrift.ethos_u.blob import Blob, read_blob
from etdrift.ethos_u.commands import Operation, decode, read_commands
from etdrift.ethos_u.errors import DamagedStream, Region, StreamFault, Unsupported
from etdrift.zoo.catalog import ARCHITECTURES

MODELS = ("inverted_residual", "keyword_spotter", "gated_ffn")
TARGETS = (
    ("ethos-u55-128", "Shared_Sram"),
    ("ethos-u65-256", "Dedicated_Sram_384KB"),
    ("ethos-u85-256", "Shared_Sram"),
)
KINDS = ("addresses", "scales", "biases", "weights", "tables", "waits", "BLOCKDEP")
OUTCOMES = ("fault", "damaged", "wrong output", "unsupported", "missed")
ADDRESSES = ("IFM_BASE0", "IFM2_BASE0", "OFM_BASE0", "WEIGHT_BASE", "SCALE_BASE", "DMA0_SRC", "DMA0_DST")
FAST_SCRATCH_BYTES = 384 * 1024
INPUTS = 4
PMU_MASK = 0x13  # a command without effect, to put in place of a wait
RECORD_BYTES = 10


@dataclass(frozen=True)
class Site:
    """Bits of the blob. A mutation inverts one of them, or with `mask`, all of those at once."""

    kind: str
    offset: int
    bits: range = range(0)
    mask: int = 0

    def mutate(self, blob: bytes, draws: random.Random) -> bytes:
        byte, mask = 0, self.mask
        if not mask:
            byte, bit = divmod(draws.choice(self.bits), 8)
            mask = 1 << bit
        changed = bytearray(blob)
        changed[self.offset + byte] ^= mask
        return bytes(changed)


def compile_model(name: str, accelerator: str, memory_mode: str) -> list[bytes]:
    model = ARCHITECTURES[name]()
    example, spec = tuple(model["inputs"][0]), EthosUCompileSpec(accelerator, memory_mode=memory_mode)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(
        torch.export.export(model["module"].eval(), example).module(check_guards=False), quantizer
    )
    for sample in model["inputs"]:
        prepared(*sample)
    program = torch.export.export(convert_pt2e(prepared), example)
    with contextlib.redirect_stdout(io.StringIO()):
        edge = to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(spec)])
    lowered = get_lowered_submodules(edge.exported_program().graph_module)
    return [bytes(module.processed_bytes) for _, module, _ in lowered]


def command_sites(blob: Blob, origin: int) -> Iterator[Site]:
    for command in read_commands(blob.commands, blob.accelerator.family):
        offset = origin + command.offset
        if command.name in ADDRESSES:
            yield Site("addresses", offset + 4, range(16))
        elif command.name in ("OFM_SCALE", "IFM_SCALE", "IFM2_SCALE", "OPA_SCALE") and command.payload != 1:
            top = (command.payload or 1).bit_length()
            yield Site("scales", offset + 4, range(max(0, top - 8), top))
        elif command.name.endswith("_WAIT"):
            yield Site("waits", offset, mask=blob.commands[command.offset] ^ PMU_MASK)
        elif command.name == "BLOCKDEP" and command.parameter < 3:
            yield Site("BLOCKDEP", offset + 2, mask=command.parameter ^ 3)


def constant_sites(blob: Blob, origin: int) -> Iterator[Site]:
    dmas: list[Operation] = []

    def source(operation: Operation, name: str) -> int:
        """Where the blob has it, though the operation may read a copy."""
        region, address = operation.registers[f"{name}_REGION"], operation.registers[f"{name}_BASE"]
        if region == Region.CONSTANTS:
            return origin + address
        return next(
            origin + dma["DMA0_SRC"] + address - dma["DMA0_DST"]
            for dma in (earlier.registers for earlier in reversed(dmas))
            if dma["DMA0_DST_REGION"] == region and 0 <= address - dma["DMA0_DST"] < dma["DMA0_LEN"]
        )

    multiplier_top = 64 if blob.accelerator.is_u85 else 72  # in a record
    for step in decode(blob.commands, blob.accelerator.family):
        if not isinstance(step, Operation):
            continue
        registers = step.registers
        if step.unit == "DMA":
            dmas.append(step)
            if registers["DMA0_DST_REGION"] & Region.SHRAM:
                yield Site("tables", origin + registers["DMA0_SRC"], range(8 * registers["DMA0_LEN"]))
        elif step.unit in ("CONV", "DEPTHWISE") and step.mode != "MATMUL":
            yield Site("weights", source(step, "WEIGHT"), range(8 * registers["WEIGHT_LENGTH"]))
            for channel in range(registers.size("OFM_DEPTH")):
                record = source(step, "SCALE") + channel * RECORD_BYTES
                yield Site("biases", record, range(8, 16))
                yield Site("scales", record, range(multiplier_top - 9, multiplier_top - 1))


def outputs(blob: bytes, samples: list[list[bytes]]) -> list[bytes]:
    simulator = Simulator(blob, FAST_SCRATCH_BYTES)
    return [output.tobytes() for inputs in samples for output in simulator.run(inputs)]


def outcome(blob: bytes, samples: list[list[bytes]], expected: list[bytes]) -> str:
    try:
        return "missed" if outputs(blob, samples) == expected else "wrong output"
    except StreamFault:
        return "fault"
    except DamagedStream:
        return "damaged"
    except Unsupported:
        return "unsupported"


def mutations(data: bytes, count: int, draws: random.Random) -> Iterator[tuple[str, str]]:
    blob = read_blob(data)
    values = np.random.default_rng(0)
    samples = [[values.bytes(tensor.nbytes) for tensor in blob.inputs] for _ in range(INPUTS)]
    expected = outputs(data, samples)
    sites = [*command_sites(blob, data.find(blob.commands)), *constant_sites(blob, data.find(blob.constants))]
    for kind in KINDS:
        own = [site for site in sites if site.kind == kind]
        if kind in ("waits", "BLOCKDEP"):  # these have one mutation each, which counts once
            chosen = draws.sample(own, min(count, len(own)))
        else:
            chosen = draws.choices(own, k=count) if own else []
        for site in chosen:
            yield kind, outcome(site.mutate(data, draws), samples, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=25, help="mutations of each kind in each stream")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draws = random.Random(options.seed)
    blobs = [blob for model in MODELS for target in TARGETS for blob in compile_model(model, *target)]
    tally = Counter(result for blob in blobs for result in mutations(blob, options.count, draws))
    print(f"{len(blobs)} streams")
    print(f"{'':10}", *(f"{title:>12}" for title in ("mutations", *OUTCOMES, "caught")))
    for kind in KINDS:
        counts = [tally[kind, result] for result in OUTCOMES]
        share = sum(counts[:3]) / max(1, sum(counts))
        print(f"{kind:10}", *(f"{number:12}" for number in (sum(counts), *counts)), f"{share:12.1%}")


if __name__ == "__main__":
    main()
