"""Executes small .pte programs with NumPy and the Ethos-U simulator, so that a run imports no torch."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from etdrift.ethos_u import Simulator
from etdrift.pte.flatbuffer import Table
from etdrift.pte.reader import Storage

DTYPES = {0: "u1", 1: "i1", 2: "<i2", 3: "<i4", 4: "<i8", 5: "<f2", 6: "<f4", 7: "<f8", 11: "?"}
INT, BOOL, DOUBLE, TENSOR = 2, 3, 4, 5
KERNEL_CALL = 1


def _quantize(x: Any, scale: float, zero: int, low: int, high: int, *_: Any) -> Any:
    return np.clip(np.rint(x * (np.float32(1) / np.float32(scale))) + zero, low, high)


def _dequantize(x: Any, scale: float, zero: int, *_: Any) -> Any:
    return (x.astype(np.float32) - zero) * np.float32(scale)


KERNELS: dict[str, Callable[..., Any]] = {
    "quantized_decomposed::quantize_per_tensor.out": _quantize,
    "quantized_decomposed::dequantize_per_tensor.out": _dequantize,
    "aten::add.out": lambda x, y, alpha, *_: x + alpha * y,
    "aten::gt.Scalar_out": lambda x, bound, *_: x > bound,
}


class Tensor:
    def __init__(self, table: Table) -> None:
        sizes, self.order = table.numbers(2, "i"), table.numbers(3, "B")
        self.memory = np.zeros([sizes[dim] for dim in self.order], DTYPES[table.number(0, "b")])
        self.logical = self.memory.transpose(np.argsort(self.order).astype(int))

    def load(self, data: bytes) -> None:
        self.memory[...] = np.frombuffer(data, self.memory.dtype).reshape(self.memory.shape)


class FirstMethod:
    def __init__(self, program: bytes) -> None:
        storage = Storage(memoryview(program))
        plan = storage.root.children(1)[0]
        self.values = [_value(table) for table in plan.children(2)]
        self.inputs = [self.values[index] for index in plan.numbers(3, "i")]
        self.outputs = [self.values[index] for index in plan.numbers(4, "i")]
        self.kernels = [f"{op.text(0)}.{op.text(1)}" for op in plan.children(6)]
        self.backends = [table.text(0) for table in plan.children(7)]
        self.blobs = [bytes(storage.blob(_child(table), "a delegate")) for table in plan.children(7)]
        self._instructions = plan.children(5)[0].children(2)

    def execute(self, npu_error: int = 0) -> None:
        for instruction in self._instructions:
            call = _child(instruction)
            arguments = [self.values[index] for index in call.numbers(1, "i")]
            if instruction.number(0, "B") == KERNEL_CALL:
                plain = [value.logical if isinstance(value, Tensor) else value for value in arguments]
                plain[-1][...] = KERNELS[self.kernels[call.number(0, "i")]](*plain)
            else:
                _run_npu(self.blobs[call.number(0, "i")], arguments, npu_error)


def compiled_macs_log2(blob: bytes) -> int:
    """From the driver's configuration word, the third of the command stream."""
    return int(struct.unpack_from("<I", _block(blob, b"cmd_data"), 8)[0] & 0xF)


def _run_npu(blob: bytes, tensors: list[Tensor], error: int) -> None:
    simulator = Simulator(blob)
    count, kept = len(simulator.inputs), len(simulator.outputs)
    if count + kept != len(tensors):
        raise SystemExit(f"E: the command stream has {kept} outputs, and the delegate {len(tensors) - count}")
    results = simulator.run([each.memory.tobytes() for each in tensors[:count]])
    for tensor, result in zip(tensors[count:], results, strict=True):
        tensor.load((result + error).tobytes())


def _block(blob: bytes, wanted: bytes) -> bytes:
    start = 0
    while True:
        name, size = struct.unpack_from("<16sI", blob, start)
        if name.rstrip(b"\0") == wanted:
            return blob[start + 32 : start + 32 + size]
        start += 32 + -(-size // 16) * 16


def _value(table: Table) -> Any:
    kind, body = table.number(0, "B"), _child(table)
    if kind == TENSOR:
        return Tensor(body)
    if kind == DOUBLE:
        return struct.unpack("<d", struct.pack("<Q", body.number(0, "Q")))[0]
    return body.number(0, "q" if kind == INT else "B") if kind in (INT, BOOL) else None


def _child(table: Table) -> Table:
    child = table.child(1)
    assert child is not None
    return child
