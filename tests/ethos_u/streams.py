"""Takes a blob apart and puts it together again, to plant faults in Vela's streams."""

import struct
from dataclasses import replace

from etdrift.ethos_u.blob import read_blob
from etdrift.ethos_u.commands import HAS_PAYLOAD, NAMES, Command, read_commands


def block(name, data=b"", external=False):
    return struct.pack("<16sIB11x", name.encode(), len(data), external) + data + bytes(-len(data) % 16)


class Stream:
    def __init__(self, blob):
        self.parts = read_blob(blob)
        family = self.parts.accelerator.family
        self.codes = {name: code for code, name in NAMES[family].items()}
        self.commands = [*read_commands(self.parts.commands, family), Command(0, "OP_STOP", 0xFFFF, None)]

    def find(self, name, occurrence=0):
        return [index for index, command in enumerate(self.commands) if command.name == name][occurrence]

    def offset(self, name, occurrence=0):
        return sum(command.size for command in self.commands[: self.find(name, occurrence)])

    def register(self, name, before):
        """As it stands at the first command that is called `before`."""
        last = [command for command in self.commands[: self.find(before)] if command.name == name][-1]
        return last.parameter if last.payload is None else last.parameter << 32 | last.payload

    def insert(self, before, **values):
        for name, value in values.items():
            wide = self.codes[name] & HAS_PAYLOAD
            fields = (value >> 32 & 0xFFFF, value & 0xFFFFFFFF) if wide else (value, None)
            self.commands.insert(self.find(before), Command(0, name, *fields))
        return self

    def set_bits(self, before, name, bits):
        return self.insert(before, **{name: self.register(name, before) | bits})

    def set_mode(self, name, mode):
        self.commands[self.find(name)] = Command(0, name, mode, None)
        return self

    def remove(self, name):
        self.find(name)  # which fails if there is none
        self.commands = [command for command in self.commands if command.name != name]
        return self

    def change(self, **parts):
        self.parts = replace(self.parts, **parts)
        return self

    def blob(self, extra=b""):
        parts, words = self.parts, b""
        for command in self.commands:
            words += struct.pack("<HH", self.codes[command.name], command.parameter)
            words += b"" if command.payload is None else struct.pack("<I", command.payload)
        config = parts.accelerator.family << 28 | parts.accelerator.macs.bit_length() - 1
        driver = b"COP1" + struct.pack("<4I", 1, config, 0, len(words) // 4 << 16 | 2)
        return b"".join(
            [
                block("vela_bin_stream"),
                block("cmd_data", driver + words),
                block("weight_data", parts.constants),
                block("scratch_size", struct.pack("<I", parts.scratch_bytes)),
                block("inputs", _tensors(parts.inputs)),
                block("outputs", _tensors(parts.outputs)),
                extra,
                block("vela_end_stream"),
            ]
        )


def _tensors(tensors):
    rows = (struct.pack("<9i", *tensor.shape, tensor.item_bytes, tensor.offset, 1) for tensor in tensors)
    return struct.pack("<i", len(tensors)) + b"".join(rows)
