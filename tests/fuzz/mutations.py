"""Damage that leaves a format's frame whole, and so gets past the first checks."""

from dataclasses import replace
from random import Random

from etdrift.ethos_u.commands import HAS_PAYLOAD, Command
from etdrift.ethos_u.errors import SimulationError
from tests.ethos_u.streams import Stream

# The registers that say where weights and scales lie, and in which order.
_OF_WEIGHTS = (
    "WEIGHT",
    "SCALE",
    "KERNEL",
    "ACC_FORMAT",
    "OFM_BLK_DEPTH",
    "IFM_DEPTH",
    "OFM_DEPTH",
    "IFM_PREC",
)


def _other(value: int, bits: int, draws: Random) -> int:
    bit = 1 << draws.randrange(bits)
    near = value + draws.randint(-4, 4)
    return draws.choice([0, -1, bit, bit - 1, value ^ bit, near, draws.randrange(64)]) % (1 << bits)


def other_bits(data: bytes, draws: Random) -> bytes:
    """Headers come first, so early bytes are favoured."""
    changed = bytearray(data or b"\0")
    for _ in range(draws.randint(1, 3)):
        at = int(len(changed) * draws.random() ** 3)
        changed[at] = _other(changed[at], 8, draws)
    return bytes(changed)


def other_words(data: bytes, draws: Random) -> bytes:
    """A flatbuffer's indices, sizes and offsets are aligned words."""
    words = memoryview(bytearray(data + bytes(4 - len(data) % 4))).cast("I")
    for _ in range(draws.randint(1, 3)):
        at, source = draws.randrange(len(words)), draws.randrange(len(words))
        same_target = (words[source] + 4 * (source - at)) % (1 << 32)
        words[at] = draws.choice(
            [_other(words[at], 32, draws), draws.randrange(32), words[source], same_target]
        )
    return words.tobytes()[: len(data)]


def other_commands(blob: bytes, draws: Random, names: tuple[str, ...] = ("",)) -> bytes:
    try:
        stream = Stream(blob)
    except SimulationError:
        return other_words(blob, draws)
    commands = stream.commands
    for _ in range(draws.randint(1, 4)):
        chosen = [at for at, command in enumerate(commands) if command.name.startswith(names)]
        if not chosen:
            break
        at, action = draws.choice(chosen), draws.randrange(12)
        if action == 0:
            del commands[at]
        elif action == 1:
            commands.insert(draws.randrange(len(commands)), commands[at])
        elif action == 2:
            name = draws.choice([name for name in stream.codes if name.startswith(names)])
            payload = 0 if stream.codes[name] & HAS_PAYLOAD else None
            commands.insert(at, _other_command(Command(0, name, 0, payload), draws))
        elif action == 3:
            stream.change(scratch_bytes=_other(stream.parts.scratch_bytes, 32, draws))
        else:
            commands[at] = _other_command(commands[at], draws)
    return stream.blob()


def _other_command(command: Command, draws: Random) -> Command:
    if command.payload is not None and draws.random() < 0.7:
        return replace(command, payload=_other(command.payload, 32, draws))
    return replace(command, parameter=_other(command.parameter, 16, draws))


def other_weights(blob: bytes, draws: Random) -> bytes:
    if draws.random() < 0.5:
        return other_commands(blob, draws, _OF_WEIGHTS)
    try:
        stream = Stream(blob)
    except SimulationError:
        return other_words(blob, draws)
    return stream.change(constants=other_bits(stream.parts.constants, draws)).blob()
