"""Cases and plans as JSON, without their secrets."""

import json
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import TypeVar

from etdrift.history.storage.redaction import redactor, restore

Value = TypeVar("Value")


def to_json(value: object) -> str:
    return json.dumps(_plain(value, redactor()), separators=(",", ":"))


def from_json(kind: type[Value], text: str) -> Value:
    from pydantic import TypeAdapter  # slow to import, and seldom needed

    return TypeAdapter(kind).validate_python(_restored(json.loads(text)))


def _plain(value: object, redact: Callable[[str], str]) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if is_dataclass(value):
        return _plain(vars(value), redact)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, redact) for key, item in value.items()}
    if isinstance(value, frozenset | set):
        return _plain(sorted(value), redact)
    if isinstance(value, list | tuple):
        return [_plain(item, redact) for item in value]
    return redact(str(value))


def _restored(value: object) -> object:
    if isinstance(value, dict):
        return {key: _restored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item) for item in value]
    return restore(value) if isinstance(value, str) else value
