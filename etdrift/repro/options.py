"""Options as a reproducer's code, which reads every secret from the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from etdrift.history.storage.redaction import NAMED_MARK, redactor
from etdrift.support.variables import REFERENCE

_VARIABLE = re.compile(f"{REFERENCE.pattern}|{NAMED_MARK.pattern}")


@dataclass(frozen=True)
class Expression:
    """Code that stands in a value's place."""

    code: str

    def __repr__(self) -> str:
        return self.code


def options_code(options: Mapping[str, object]) -> str:
    return literal(redactor().options(options))


def literal(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not repr(value)[-1].isdigit():
        return f'float("{value}")'
    if not isinstance(value, str) or not value:
        return repr(value)
    terms, done = [], 0
    for found in _VARIABLE.finditer(value):
        terms += [repr(value[done : found.start()]), f'os.environ["{found[1] or found[2]}"]']
        done = found.end()
    return " + ".join(term for term in (*terms, repr(value[done:])) if term != "''")
