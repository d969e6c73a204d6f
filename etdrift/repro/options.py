"""A model's options as a reproducer's code, which reads every secret from the environment."""

import re
from collections.abc import Mapping

from etdrift.history.storage.redaction import NAMED_MARK, redactor
from etdrift.support.variables import REFERENCE

_VARIABLE = re.compile(f"{REFERENCE.pattern}|{NAMED_MARK.pattern}")


def options_code(options: Mapping[str, object]) -> str:
    return _code(redactor().options(options))


def _code(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_code(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_code, value))}]"
    if isinstance(value, float) and not repr(value)[-1].isdigit():
        return f'float("{value}")'
    if not isinstance(value, str) or not value:
        return repr(value)
    terms, done = [], 0
    for found in _VARIABLE.finditer(value):
        terms += [repr(value[done : found.start()]), f'os.environ["{found[1] or found[2]}"]']
        done = found.end()
    return " + ".join(term for term in (*terms, repr(value[done:])) if term != "''")
