"""Executes a blob: places the inputs, runs the operations in order, and collects the outputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from etdrift.ethos_u.allowance import Allowance
from etdrift.ethos_u.blob import BlobTensor, read_blob
from etdrift.ethos_u.commands import Operation, Registers, Wait, decode
from etdrift.ethos_u.errors import Region, StreamFault, Unsupported, at
from etdrift.ethos_u.memory import Array, Box, NpuMemory, Queues
from etdrift.ethos_u.npu import ElementFormat, Npu, StorageMode, Window
from etdrift.ethos_u.operations import convolution, dma, elementwise, output

_KERNELS: Mapping[str, Callable[[Npu, str], None]] = {
    "CONV": convolution.convolve,
    "DEPTHWISE": partial(convolution.convolve, depthwise=True),
    "POOL": convolution.pool,
    "ELEMENTWISE": elementwise.elementwise,
    "RESIZE": elementwise.resize,
}
# Hardware needs these for every kernel operation, though they change no result.
_SCHEDULING = ("OFM_BLK_HEIGHT_M1", "OFM_BLK_WIDTH_M1", "OFM_BLK_DEPTH_M1", "BLOCKDEP")
_MOST_CHAINED_MAPS = 16  # Vela chains up to four operations
_LARGEST_REGION = 1 << 30  # also stands in for a fast scratch region of unknown size


class Simulator:
    """One partition of an Ethos-U program.

    The blob does not say how large the fast scratch region of a Dedicated_Sram mode is. Without
    `fast_scratch_bytes`, accesses to it are not held to a size. With 0, there is no such region.

    The constructor decodes the commands and no weights, so it is the cheap way to learn whether a blob
    is supported: it raises `Unsupported` or `DamagedStream`. `run` and `check` raise `StreamFault` too.
    """

    def __init__(self, blob: bytes, fast_scratch_bytes: int | None = None) -> None:
        if fast_scratch_bytes is not None and fast_scratch_bytes < 0:
            raise ValueError(f"fast_scratch_bytes is {fast_scratch_bytes}, and cannot be negative")
        self.blob = read_blob(bytes(blob))
        self._blob_bytes = len(blob)
        self.accelerator = self.blob.accelerator.name  # as Vela spells it, such as ethos-u55-128
        self.inputs, self.outputs = self.blob.inputs, self.blob.outputs
        if self.blob.scratch_bytes > _LARGEST_REGION:
            raise Unsupported(f"a scratch region of more than {_LARGEST_REGION} bytes")
        self._steps = decode(self.blob.commands, self.blob.accelerator.family)
        for step in self._steps:
            if isinstance(step, Operation):
                with at(step.place), suppress(StreamFault):  # an unset register, which a run reports
                    if feature := next(_unsupported_features(step, self.blob.accelerator.is_u85), None):
                        raise Unsupported(feature)
        if fast_scratch_bytes is None or fast_scratch_bytes > _LARGEST_REGION:
            fast_scratch_bytes = _LARGEST_REGION
        self._sizes = {
            Region.SCRATCH: self.blob.scratch_bytes,
            **({Region.FAST_SCRATCH: fast_scratch_bytes} if fast_scratch_bytes else {}),
            Region.SHRAM: self.blob.accelerator.shram_bytes,
        }
        self._decoded_weights: dict[object, Array] = {}

    def run(self, inputs: Sequence[Array | bytes]) -> list[Array]:
        """Takes arrays of any shape, read in C order, or bytes. Gives signed integers in declared shapes."""
        if len(inputs) != len(self.inputs):
            raise ValueError(f"the program takes {len(self.inputs)} inputs, and was given {len(inputs)}")
        given = [_input_bytes(number, inputs[number], tensor) for number, tensor in enumerate(self.inputs)]
        return self._execute(given, values_matter=True)

    def check(self) -> None:
        """Makes the checks of a run, none of which depends on the inputs' values."""
        self._execute([np.zeros(1, np.int8)] * len(self.inputs), values_matter=False)

    def _execute(self, inputs: Sequence[Array], values_matter: bool) -> list[Array]:
        accelerator = self.blob.accelerator
        memory = NpuMemory(self.blob.constants, self._sizes)
        queues, allowance = Queues(accelerator.outstanding_dmas), Allowance(self._blob_bytes)
        npu = Npu(accelerator, memory, queues, self._decoded_weights, values_matter, allowance)
        for tensors in (self.inputs, self.outputs):
            # One that lies outside the region is a fault, which its access reports.
            inside = [each for each in tensors if 0 <= each.offset <= self.blob.scratch_bytes - each.nbytes]
            allowance.hold(sum(math.prod(each.shape) for each in inside), "inputs or outputs")
            for tensor in inside:
                allowance.touch(_box(tensor))
        for number, (tensor, data) in enumerate(zip(self.inputs, inputs, strict=True)):
            memory.write(_box(tensor), data, f"input {number}")
        for step in self._steps:
            if isinstance(step, Wait):
                npu.queues.wait(step)
                continue
            with at(step.place):
                _operate(npu, step)
        return [
            memory.read(_box(tensor), f"output {number}")
            .copy()
            .view(f"<i{tensor.item_bytes}")
            .reshape(tensor.shape)
            for number, tensor in enumerate(self.outputs)
        ]


def _input_bytes(number: int, value: Array | bytes, tensor: BlobTensor) -> Array:
    if not isinstance(value, bytes):
        value = np.asarray(value)
        if value.dtype.kind not in "iub" or value.itemsize != tensor.item_bytes:
            raise ValueError(
                f"input {number} is {value.dtype}, and the program takes {8 * tensor.item_bytes}-bit integers"
            )
        value = value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()
    if len(value) != tensor.nbytes:
        raise ValueError(
            f"input {number} has {len(value)} bytes, and the program takes {tensor.nbytes} ({tensor.shape})"
        )
    return np.frombuffer(value, np.int8)


def _box(tensor: BlobTensor) -> Box:
    return Box.of_bytes(Region.SCRATCH, tensor.offset, tensor.nbytes)


def _operate(npu: Npu, operation: Operation) -> None:
    npu.registers = operation.registers
    npu.queues.start(operation, npu.in_chain)
    if operation.unit == "DMA":
        dma.transfer(npu)
        return
    for name in _SCHEDULING:
        npu.registers[name]  # raises if it was never set
    if not npu.in_chain:
        npu.inputs_in_use.clear()
        npu.chain_buffers.clear()
    elif len(npu.inputs_in_use) + len(npu.chain_buffers) > _MOST_CHAINED_MAPS:
        raise Unsupported(f"a chain of operations with more than {_MOST_CHAINED_MAPS} feature maps")
    npu.allowance.hold(math.prod(npu.ofm_shape()))
    _KERNELS[operation.unit](npu, operation.mode)
    npu.in_chain = npu.precision("OFM").storage is StorageMode.CHAINED


def _unsupported_features(operation: Operation, is_u85: bool) -> Iterator[str]:
    """No stream that we have seen Vela make of a TOSA graph uses these, so a simulation would be a guess."""
    registers, mode = operation.registers, operation.mode
    if operation.unit == "DMA":
        yield from _of_dma(registers, is_u85)
        return
    yield from _of_output(registers, is_u85)
    if (
        operation.unit in ("CONV", "DEPTHWISE", "POOL")
        and convolution.accumulator_bits(registers, is_u85) == 16
    ):
        yield "floating-point accumulators"
    if operation.unit == "ELEMENTWISE":
        yield from _of_elementwise(registers, mode, is_u85)
    elif operation.unit == "POOL":
        yield from _of_pooling(registers, mode, is_u85)
    elif operation.unit == "RESIZE":
        if mode == "REPLICATE" and (registers["KERNEL_HEIGHT_M1"] or registers["KERNEL_WIDTH_M1"]):
            yield "a RESIZE that replicates more than one pixel"
    else:
        if registers.field("KERNEL_STRIDE", 5):
            yield "4x4 kernel decomposition"
        if ElementFormat.of("IFM", registers, is_u85).bits > 16:
            yield "a convolution of an IFM with more than 16 bits"


def _of_dma(registers: Registers, is_u85: bool) -> Iterator[str]:
    if not is_u85:
        if dma.dimensions(registers, "SRC") or dma.dimensions(registers, "DST"):
            yield "a DMA with two or three dimensions on a U55 or U65"
        return
    indexed = [dma.is_indexed(registers, end) for end in ("SRC", "DST")]
    if all(indexed):
        yield "a DMA that is indexed at both ends"
    if any(indexed) and dma.dimensions(registers, "SRC") > 1 and registers["DMA0_IDX_SKIP1"]:
        yield "a DMA with 64-bit indices"


def _of_output(registers: Registers, is_u85: bool) -> Iterator[str]:
    if registers.field("ACTIVATION", 0, 5) in (output.U85_BUILT_IN if is_u85 else output.U55_BUILT_IN):
        yield "the built-in tanh and sigmoid"
    if not is_u85:
        return
    if registers.field("OFM_PRECISION", 9, 2) and registers.field("OFM_PRECISION", 11, 3):
        yield "an OFM that is both reversed and transposed"
    if (rounding := output.u85_scale(registers, "OFM_SCALE").rounding) not in output.IMPLEMENTED_ROUNDINGS:
        yield f"{rounding.name} rounding"
    if any(
        ElementFormat.of(name, registers, is_u85).storage is StorageMode.TILE3X1 for name in ("IFM", "OFM")
    ):
        yield "TILE3X1 storage"


def _of_elementwise(registers: Registers, mode: str, is_u85: bool) -> Iterator[str]:
    if mode == "LRELU":
        yield "the built-in leaky ReLU"
    if is_u85 or ElementFormat.of("IFM", registers, is_u85).bits <= 16:
        return
    if mode != "MUL" and output.has_global_scale(registers) and registers.field("OFM_SCALE", 0, 32) != 1:
        yield "a multiplier in OFM_SCALE for 32-bit operands of anything but a product"
    if mode in ("ADD", "SUB") and (
        registers.field("IFM_PRECISION", 8, 2) or elementwise.u55_multipliers(registers) != (1, 1)
    ):
        yield "scales on the operands of a 32-bit sum"


def _of_pooling(registers: Registers, mode: str, is_u85: bool) -> Iterator[str]:
    continues = is_u85 and not convolution.starts_afresh(registers)
    if mode == "AVERAGE" and continues:
        yield "an average that continues from earlier accumulators"
    if mode in ("ARGMAX_X", "ARGMAX_Y"):
        window, axis = Window.of(registers), int(mode == "ARGMAX_X")
        if window.size[1 - axis] != 1 or window.positions[axis] != 1 or window.is_padded or continues:
            yield "an ARGMAX over anything but one whole axis"
        if registers.field("OFM_SCALE", 32, 6) != convolution.ARGMAX_INDEX_SHIFT:
            yield "an ARGMAX that keeps the value beside the index"
