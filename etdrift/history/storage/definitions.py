"""Cases and plans as JSON, without their secrets."""

import json
import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from typing import TypeVar

from etdrift.case import Case, Expected, ModelSpec, Target
from etdrift.history.storage.redaction import NAMED_MARK, Redactor, redactor
from etdrift.history.storage.upgrades import upgraded_object

Value = TypeVar("Value")


def to_json(value: object) -> str:
    return json.dumps(_plain(value, redactor()), separators=(",", ":"))


def from_json(kind: type[Value], text: str) -> Value:
    from pydantic import TypeAdapter  # slow to import, and seldom needed

    # A variable that is set now gets its value back, so that a stored case can run again.
    text = NAMED_MARK.sub(lambda mark: json.dumps(os.environ.get(mark[1], mark[0]).strip())[1:-1], text)
    return TypeAdapter(kind).validate_python(json.loads(text, object_hook=upgraded_object))


def _plain(value: object, secrets: Redactor) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Enum):
        return str(value)
    if is_dataclass(value):
        return _plain(vars(value) | _free_text(value, secrets), secrets)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, secrets) for key, item in value.items()}
    if isinstance(value, frozenset | set):
        return _plain(sorted(value), secrets)
    if isinstance(value, list | tuple):
        return [_plain(item, secrets) for item in value]
    return secrets.name(str(value))


def _free_text(value: object, secrets: Redactor) -> dict[str, object]:
    """The fields in which a user may have written a short secret."""
    match value:
        case ModelSpec() | Target():
            return {"options": secrets.options(value.options, words_too=isinstance(value, Target))}
        case Case():
            return {"check_options": secrets.options(value.check_options)}
        case Expected():
            return {"reason": secrets.setting(value.reason)}
    return {}
