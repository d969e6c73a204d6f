"""Decodes a command stream into operations, each with the registers as they stand when it starts."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from etdrift.ethos_u.blob import NpuFamily
from etdrift.ethos_u.errors import DamagedStream, FaultKind, StreamFault, StreamPosition, Unsupported

HAS_PAYLOAD = 0x4000  # in a code: a second word follows
_WITHOUT_EFFECT = ("OP_IRQ", "OP_PMU_MASK")
# An operation's copy of the registers takes a thousand times the bytes of its command. Vela sets some
# registers before each one, so a stream may have this many, and one more for every few of its bytes.
_MOST_OPERATIONS, _BYTES_PER_OPERATION = 1 << 15, 16


def _from(first: int, names: str) -> dict[int, str]:
    """Consecutive codes. A dash stands for one that is skipped."""
    return {code: name for code, name in enumerate(names.split(), first) if name != "-"}


def _feature_map(name: str, first: int, first_with_payload: int) -> dict[int, str]:
    layout = _from(first + 0x8, "ZERO_POINT - WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION")
    if name != "OFM":
        layout[first + 0x9] = layout.pop(first + 0x8)
    addresses = _from(first_with_payload, "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C")
    return {code: f"{name}_{register}" for code, register in (layout | addresses).items()}


# The commands' codes, under Arm's names without NPU_SET_. Operations keep their OP_.
_COMMON = {
    **_from(0x000, "OP_STOP OP_IRQ OP_CONV OP_DEPTHWISE - OP_POOL OP_ELEMENTWISE"),
    **_from(0x010, "OP_DMA_START OP_DMA_WAIT OP_KERNEL_WAIT OP_PMU_MASK"),
    **_from(0x100, "IFM_PAD_TOP IFM_PAD_LEFT IFM_PAD_RIGHT IFM_PAD_BOTTOM"),
    **_from(0x104, "IFM_DEPTH_M1 IFM_PRECISION - IFM_UPSCALE"),
    **_from(0x111, "OFM_WIDTH_M1 OFM_HEIGHT_M1 OFM_DEPTH_M1 OFM_PRECISION"),
    **_from(0x115, "OFM_BLK_WIDTH_M1 OFM_BLK_HEIGHT_M1 OFM_BLK_DEPTH_M1"),
    **_from(0x120, "KERNEL_WIDTH_M1 KERNEL_HEIGHT_M1 KERNEL_STRIDE - ACC_FORMAT"),
    **_from(0x125, "ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION"),
    **_from(0x12F, "BLOCKDEP DMA0_SRC_REGION DMA0_DST_REGION DMA0_SIZE0 DMA0_SIZE1"),
    **_from(0x180, "IFM2_BROADCAST - - - - IFM2_PRECISION"),
    **_from(0x4020, "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH OFM_SCALE"),
    **_from(0x4030, "DMA0_SRC DMA0_DST DMA0_LEN"),
    **_from(0x4090, "WEIGHT1_BASE WEIGHT1_LENGTH"),
    **_feature_map("IFM", 0x100, 0x4000),
    **_feature_map("OFM", 0x110, 0x4010),
    **_feature_map("IFM2", 0x180, 0x4080),
}
_U55_AND_U65 = {
    **_COMMON,
    0x10D: "IFM_IB_END",
    0x123: "PARALLEL_MODE",
    0x12D: "AB_START",
    0x181: "IFM2_SCALAR",
    0x18D: "IFM2_IB_START",
    **_from(0x4025, "OPA_SCALE OPB_SCALE"),
    **_from(0x4033, "DMA0_SKIP0 DMA0_SKIP1"),
    **_from(0x4092, "SCALE1_BASE SCALE1_LENGTH"),
}
_U85 = {
    **_COMMON,
    0x007: "OP_RESIZE",
    0x108: "IFM_BROADCAST",
    **_from(0x12A, "RESIZE_X_SCALE_N_M1 RESIZE_Y_SCALE_N_M1 RESIZE_X_OFFSET RESIZE_Y_OFFSET WEIGHT_FORMAT"),
    0x134: "DMA0_IDX_REGION",
    **_from(0x4025, "IFM_SCALE IFM2_SCALE SCALAR"),  # Arm's OP_SCALAR, which is no operation
    **_from(0x4033, "DMA0_SRC_STRIDE0 DMA0_SRC_STRIDE1 DMA0_DST_STRIDE0 DMA0_DST_STRIDE1"),
    **_from(0x4037, "DMA0_IDX DMA0_IDX_MAX DMA0_IDX_SKIP1"),
    **_from(0x4092, "WEIGHT2_BASE WEIGHT2_LENGTH WEIGHT3_BASE WEIGHT3_LENGTH RESIZE_X RESIZE_Y"),
    0x4100: "OP_BRANCH",
}
NAMES = {NpuFamily.U55: _U55_AND_U65, NpuFamily.U65: _U55_AND_U65, NpuFamily.U85: _U85}

# An operation's parameter selects its mode.
_POOLING = _from(0, "MAX AVERAGE REDUCE_SUM")
_ELEMENTWISE = _from(0, "MUL ADD SUB MIN MAX LRELU ABS CLZ SHR SHL")
_U55_AND_U65_MODES = {"POOL": _POOLING, "ELEMENTWISE": _ELEMENTWISE}
_U85_MODES = {
    "CONV": {0: "", 1: "MATMUL"},
    "POOL": _POOLING | _from(3, "SUM NONE MIN ARGMAX_X ARGMAX_Y"),
    "ELEMENTWISE": {
        **_ELEMENTWISE,
        **_from(10, "LSR DIV"),
        **_from(16, "CMP_EQ CMP_NE CMP_GE CMP_GT"),
        **_from(33, "AND OR XOR NOT"),
        42: "AND_NOT",
    },
    "RESIZE": _from(0, "BILINEAR REPLICATE NEAREST"),
}


@dataclass(frozen=True)
class Command:
    offset: int
    name: str
    parameter: int
    payload: int | None

    @property
    def size(self) -> int:
        return 4 if self.payload is None else 8


class Registers:
    """A register that is set with a payload holds that in bits 0-31, and the parameter in bits 32-47."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> int:
        try:
            return self._values[name]
        except KeyError:
            raise StreamFault(f"it needs {name}, which was never set", FaultKind.UNSET_REGISTER) from None

    def get(self, name: str) -> int:
        """0 if it was never set."""
        return self._values.get(name, 0)

    def field(self, name: str, low: int, bits: int = 1) -> int:
        return self[name] >> low & (1 << bits) - 1

    def number(self, name: str, bits: int, signed: bool = True) -> int:
        """The low bits, in two's complement if signed."""
        value = self.field(name, 0, bits)
        return value - (value >> bits - 1 << bits) if signed else value

    def size(self, name: str) -> int:
        """Sizes are stored minus one."""
        return self[f"{name}_M1"] + 1


@dataclass(frozen=True)
class Operation:
    unit: str  # CONV, DEPTHWISE, POOL, ELEMENTWISE, RESIZE or DMA
    mode: str  # empty if the unit has only one
    place: StreamPosition
    registers: Registers


@dataclass(frozen=True)
class Wait:
    for_dma: bool  # or else for kernel operations
    may_remain: int


def read_commands(stream: bytes, family: NpuFamily) -> Iterator[Command]:
    """In the order of execution, up to and without the stop."""
    offset = 0
    branches_taken: set[int] = set()
    while (command := _command_at(stream, offset, family)).name != "OP_STOP":
        if command.name != "OP_BRANCH":
            yield command
            offset += command.size
        elif command.parameter & 1:
            raise Unsupported("conditional branches (cond and while_loop)")
        elif offset in branches_taken:
            raise DamagedStream(f"the commands never stop: the branch at offset {offset:#x} closes a loop")
        else:
            branches_taken.add(offset)
            offset = command.payload or 0


def decode(stream: bytes, family: NpuFamily) -> list[Operation | Wait]:
    steps: list[Operation | Wait] = []
    values: dict[str, int] = {}
    modes = _U85_MODES if family is NpuFamily.U85 else _U55_AND_U65_MODES
    operations, most = 0, _MOST_OPERATIONS + len(stream) // _BYTES_PER_OPERATION
    for command in read_commands(stream, family):
        name, parameter = command.name, command.parameter
        if not name.startswith("OP_"):
            values[name] = parameter if command.payload is None else parameter << 32 | command.payload
        elif name.endswith("_WAIT"):
            steps.append(Wait(name == "OP_DMA_WAIT", parameter & 3))
        elif name not in _WITHOUT_EFFECT:
            unit = name.removeprefix("OP_").removesuffix("_START")
            if (mode := modes.get(unit, {0: ""}).get(parameter)) is None:
                raise DamagedStream(f"{unit} at offset {command.offset:#x} has the unknown mode {parameter}")
            if operations == most:
                raise Unsupported(f"more than {most:,} operations in {len(stream):,} bytes of commands")
            place = StreamPosition(command.offset, f"{unit}.{mode}" if mode else unit, operations)
            steps.append(Operation(unit, mode, place, Registers(values.copy())))
            operations += 1
    return steps


def _command_at(stream: bytes, offset: int, family: NpuFamily) -> Command:
    if offset % 4:
        raise DamagedStream(f"a branch leads into the middle of a word, to offset {offset:#x}")
    try:
        code, parameter = struct.unpack_from("<HH", stream, offset)
        payload = struct.unpack_from("<I", stream, offset + 4)[0] if code & HAS_PAYLOAD else None
    except struct.error:
        raise DamagedStream("the commands run past their end without a stop") from None
    if code not in NAMES[family]:
        raise DamagedStream(f"{code:#06x} at offset {offset:#x} is no command of an Ethos-{family.name}")
    return Command(offset, NAMES[family][code], parameter, payload)
