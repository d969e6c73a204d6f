"""Makes text from file names and other programs safe to store and to show."""

import re

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# Controls, marks that reorder a line, and what XML cannot hold. Tabs and newlines stay.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def as_utf8(text: str) -> str:
    """Bytes that were not UTF-8, as in a file's name, arrive as lone surrogates. These are spelled out."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Drops colours, and spells out the other controls as Python would."""
    plain = _COLOURS.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], plain)
