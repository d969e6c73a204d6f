"""Decodes a command stream into operations, each with the registers as they stand when it starts."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from etdrift.ethos_u.accelerators import NpuFamily
from etdrift.ethos_u.errors import DamagedStream, FaultKind, StreamFault, StreamPosition, Unsupported
from etdrift.ethos_u.opcodes import HAS_PAYLOAD, MODES, NAMES

_WITHOUT_EFFECT = ("OP_IRQ", "OP_PMU_MASK")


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

    def require(self, *names: str) -> None:
        for name in names:
            self[name]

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
    operations = 0
    for command in read_commands(stream, family):
        name, parameter = command.name, command.parameter
        if not name.startswith("OP_"):
            values[name] = parameter if command.payload is None else parameter << 32 | command.payload
        elif name.endswith("_WAIT"):
            steps.append(Wait(name == "OP_DMA_WAIT", parameter & 3))
        elif name not in _WITHOUT_EFFECT:
            steps.append(_operation(command, family, operations, Registers(values.copy())))
            operations += 1
    return steps


def _operation(command: Command, family: NpuFamily, index: int, registers: Registers) -> Operation:
    unit = command.name.removeprefix("OP_").removesuffix("_START")
    mode = MODES[family].get(unit, {0: ""}).get(command.parameter)
    if mode is None:
        raise DamagedStream(f"{unit} at offset {command.offset:#x} has the unknown mode {command.parameter}")
    return Operation(
        unit, mode, StreamPosition(command.offset, f"{unit}.{mode}" if mode else unit, index), registers
    )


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
