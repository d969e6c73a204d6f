"""Finds the files and the code that a suite names."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

from etdrift.case import CodeRef, Source
from etdrift.registry.sources import SOURCES, code_source
from etdrift.suite.document import Location
from etdrift.suite.fields import EntryError
from etdrift.support.suggestions import closest

TOOLCHAIN_PLACEHOLDER = "{toolchain}"
# Path's own methods raise for a name that is too long.
is_file, is_folder = os.path.isfile, os.path.isdir


def absolute(folder: Path, text: str) -> Path:
    """Follows no link: a virtual environment's Python is one."""
    path = folder / os.path.expanduser(text)  # noqa: PTH111 (Path's raises for an unknown user)
    if ".." in path.parts:
        return Path(os.path.realpath(path.parent)) / path.name
    return path


def existing(folder: Path, text: str, at: Location, *, or_folder: bool = False) -> Path:
    # Editors and file systems disagree on whether an accent is a character of its own.
    for spelling in (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)):
        path = absolute(folder, spelling)
        if is_file(path) or (or_folder and is_folder(path)):
            return path
    path = absolute(folder, text)
    if is_folder(path):
        raise EntryError(at, f"{path} is a folder; name a file")
    hint = "separate folders with /" if "\\" in text else "paths are relative to the suite file"
    with suppress(OSError):
        close = closest(path.name, sorted(entry.name for entry in path.parent.iterdir()))
        if close and close != [path.name]:  # a broken link is listed under the very name
            hint = f"did you mean {close[0]!r}?"
    raise EntryError(at, f"{path} does not exist; {hint}")


def code_ref(folder: Path, text: str, at: Location) -> CodeRef:
    location, _, name = (part.strip() for part in text.rpartition(":"))
    if location.endswith(".py") and _is_dotted(name):
        return CodeRef(str(existing(folder, location, at)), name)
    if _is_dotted(location) and _is_dotted(name):
        return CodeRef(location, name)
    raise EntryError(at, f"{text!r} names no code; write file.py:name or package.module:name")


def recipe(folder: Path, text: str, at: Location) -> CodeRef | None:
    if text.lower() == "none":
        return None
    if ":" not in text:
        raise EntryError(at, f"{text!r} is no recipe; write file.py:function, or none")
    return code_ref(folder, text, at)


def prefix_of(text: str) -> str | None:
    prefix, colon, _ = text.partition(":")
    return prefix.strip().lower() if colon else None


def source(folder: Path, text: str, at: Location) -> Source:
    prefixed = {each.name.lower(): each for each in SOURCES if not each.suffix}
    prefix, name = prefix_of(text), text.partition(":")[2].strip()
    if prefix in prefixed:
        if not name:
            raise EntryError(at, f"the model's name must follow {prefix}:")
        if prefixed[prefix].takes_folders and name.startswith((".", "/", "~")):
            name = str(existing(folder, name, at, or_folder=True))
        return Source(prefixed[prefix].name, name)
    for each in SOURCES:
        if each.suffix and text.endswith(each.suffix):
            return Source(each.name, str(existing(folder, text, at)))
    if text.endswith(".pte"):
        raise EntryError(at, "a .pte file goes under `program`; `source` is the model that it was made from")
    if prefix is None or not (".py:" in text or _is_dotted(name)):
        raise EntryError(
            at,
            f"{text!r} is no source; write file.py:factory, package.module:factory, model.pt2, "
            f"or a name after {' or '.join(f'{each}:' for each in prefixed)}",
        )
    code = code_ref(folder, text, at)
    return Source(code_source().name, code.location, code.name)


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
