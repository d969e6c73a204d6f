"""What a name may be, and how names are looked up: by glob, in any letter case."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase

# Names become parts of file names, which have 255 bytes.
MAX_NAME_BYTES = 100


def check_name(name: str) -> str:
    """No separator, space or quote, and no leading dot or dash: a name cannot steer a path or command."""
    name = unicodedata.normalize("NFC", name)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"a name has at most {MAX_NAME_BYTES} characters")
    if name != as_name(name):
        raise ValueError(
            f"{name!r} cannot be a name, which has letters, digits and _ . + - only; try {as_name(name)!r}"
        )
    return name


def as_name(text: str) -> str:
    name = re.sub(r"[^\w.+-]+|\.{2,}", "-", unicodedata.normalize("NFC", text)).lstrip(".+-").rstrip("-")
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "unnamed"


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    # Names are in NFC, and macOS types an accent as a character of its own.
    folded = unicodedata.normalize("NFC", pattern).casefold()
    return [name for name in names if fnmatchcase(name.casefold(), folded)]
