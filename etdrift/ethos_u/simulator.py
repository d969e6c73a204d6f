"""Executes a blob: places the inputs, runs the operations in order, and collects the outputs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from etdrift.ethos_u.blob import BlobTensor, read_blob
from etdrift.ethos_u.commands import Operation, Wait, decode
from etdrift.ethos_u.errors import Region, Unsupported, at
from etdrift.ethos_u.feature_maps import StorageMode
from etdrift.ethos_u.memory import Array, Box, NpuMemory
from etdrift.ethos_u.npu import Npu
from etdrift.ethos_u.operations.convolution import convolve, convolve_depthwise
from etdrift.ethos_u.operations.dma import transfer
from etdrift.ethos_u.operations.elementwise import elementwise
from etdrift.ethos_u.operations.pooling import pool
from etdrift.ethos_u.operations.resize import resize
from etdrift.ethos_u.queues import Queues
from etdrift.ethos_u.support import require_support

_KERNELS: Mapping[str, Callable[[Npu, str], None]] = {
    "CONV": convolve,
    "DEPTHWISE": convolve_depthwise,
    "POOL": pool,
    "ELEMENTWISE": elementwise,
    "RESIZE": resize,
}
# Hardware needs these for every kernel operation, though they change no result.
_SCHEDULING = ("OFM_BLK_HEIGHT_M1", "OFM_BLK_WIDTH_M1", "OFM_BLK_DEPTH_M1", "BLOCKDEP")
_LARGEST_REGION = 1 << 30  # also stands in for a fast scratch region of unknown size


class Simulator:
    """One partition of an Ethos-U program.

    The blob does not say how large the fast scratch region of a Dedicated_Sram mode is. Without
    `fast_scratch_bytes` (Vela's arena_cache_size), accesses to it are not held to a size.

    The constructor decodes the commands and no weights, so it is the cheap way to learn whether a blob
    is supported: it raises `Unsupported` or `DamagedStream`. `run` and `check` raise `StreamFault` too.
    """

    def __init__(self, blob: bytes, fast_scratch_bytes: int | None = None) -> None:
        if fast_scratch_bytes is not None and fast_scratch_bytes < 0:
            raise ValueError(f"fast_scratch_bytes is {fast_scratch_bytes}, and cannot be negative")
        self._blob = read_blob(bytes(blob))
        if self._blob.scratch_bytes > _LARGEST_REGION:
            raise Unsupported(f"a scratch region of more than {_LARGEST_REGION} bytes")
        self._steps = decode(self._blob.commands, self._blob.accelerator.family)
        for step in self._steps:
            if isinstance(step, Operation):
                with at(step.place):
                    require_support(step, self._blob.accelerator.is_u85)
        if fast_scratch_bytes is None or fast_scratch_bytes > _LARGEST_REGION:
            fast_scratch_bytes = _LARGEST_REGION
        self._sizes = {
            Region.SCRATCH: self._blob.scratch_bytes,
            Region.FAST_SCRATCH: fast_scratch_bytes,
            Region.SHRAM: self._blob.accelerator.shram_bytes,
        }
        self._decoded_weights: dict[object, Array] = {}

    @property
    def accelerator(self) -> str:
        """As Vela spells it, such as ethos-u55-128."""
        return self._blob.accelerator.name

    @property
    def inputs(self) -> tuple[BlobTensor, ...]:
        return self._blob.inputs

    @property
    def outputs(self) -> tuple[BlobTensor, ...]:
        return self._blob.outputs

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
        accelerator = self._blob.accelerator
        memory = NpuMemory(self._blob.constants, self._sizes)
        npu = Npu(
            accelerator, memory, Queues(accelerator.outstanding_dmas), self._decoded_weights, values_matter
        )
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
    if operation.unit == "DMA":
        npu.queues.start_dma(operation.place)
        transfer(npu)
        return
    npu.registers.require(*_SCHEDULING)
    npu.queues.start_kernel(operation.place, npu.in_chain)
    if not npu.in_chain:
        npu.inputs_in_use.clear()
        npu.chain_buffers.clear()
    _KERNELS[operation.unit](npu, operation.mode)
    npu.in_chain = npu.precision("OFM").storage is StorageMode.CHAINED
