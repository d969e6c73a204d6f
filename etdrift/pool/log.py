"""A case's log, bounded however much a model prints."""

from etdrift.support.text import as_utf8

# The start says what ran and the end how it failed. Real logs are a few kilobytes.
KEPT_BYTES_AT_EACH_END = 2 * 2**20


class Log:
    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def write(self, data: bytes) -> None:
        room = KEPT_BYTES_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = len(self._tail) - KEPT_BYTES_AT_EACH_END
        if excess > 0:
            del self._tail[:excess]
            self._dropped += excess

    def heading(self, text: str) -> None:
        self.write(f"== {as_utf8(text)}\n".encode())

    def content(self) -> bytes:
        gap = f"\n== {self._dropped} bytes left out\n".encode() if self._dropped else b""
        return bytes(self._head + gap + self._tail)
