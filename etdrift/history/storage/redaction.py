"""Keeps secrets out of the store, and so out of everything that is made from it."""

import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from etdrift.support.text import as_utf8

REDACTED = "[redacted"
# Shorter values are words like "true", which would blank out ordinary text.
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|AUTH|PASS|PAT|WEBHOOK))(_|$)",
    re.I,
)
# Stricter than for variables: `pad_token` and `key` are a model's ordinary arguments.
_SECRET_OPTION = re.compile(
    r"^token$|(^|[_-])(password|passwd|passphrase|secret|credentials?|(api|access|secret)[_-]?key"
    r"|(api|access|auth|hf|hub)[_-]token)$",
    re.I,
)
_SECRET_SHAPES = (
    # A password may hold an @. `git` is everybody's name in an SSH URL.
    re.compile(r"(://)(?!git@)[^/\s@]+(?:@[^/\s@'\",]+)*(?=@)"),
    re.compile(r"(\bBearer\s+|\bAuthorization['\"]?:\s*['\"]?(?:Basic|token)\s+)[\w.~+/=-]{8,}", re.I),
    re.compile(r"([?&][\w-]{0,30}(?:token|signature|sig|key|secret|password|credential)=)[^&\s'\"]+", re.I),
    re.compile(r"()\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|AKIA[0-9A-Z]{16})"),
)
_NAMED_MARK = re.compile(r"\[redacted \$(\w+)\]")
_registered: set[str] = set()


def register_secrets(options: object, key: str = "") -> None:
    """From now on, this process also removes the values that a model's options name as secrets."""
    if isinstance(options, Mapping):
        for name, value in options.items():
            register_secrets(value, str(name))
    elif isinstance(options, list | tuple):
        for value in options:
            register_secrets(value, key)
    elif isinstance(options, str) and _SECRET_OPTION.search(key):
        _registered.add(options)


def redact(text: str) -> str:
    """Removes the values of secret-looking environment variables, credentials in URLs, and tokens."""
    return _redact(_secrets(), text)


def redactor() -> Callable[[str], str]:
    """`redact` for many texts: it reads the environment once."""
    return partial(_redact, _secrets())


def _redact(secrets: list[tuple[str, str]], text: str) -> str:
    for mark, value in secrets:
        text = text.replace(value, mark)
    for shape in _SECRET_SHAPES:
        text = shape.sub(rf"\g<1>{REDACTED}]", text)
    return as_utf8(text)


def restore(text: str) -> str:
    """Puts back the values of the variables that are set now, so that a stored case can run again."""
    return _NAMED_MARK.sub(lambda mark: os.environ.get(mark[1], mark[0]), text)


def _secrets() -> list[tuple[str, str]]:
    """Each with its mark. A variable's comes first, since that one can be restored."""
    found = [(f"{REDACTED} ${name}]", os.environ[name].strip()) for name in _secret_names(tuple(os.environ))]
    found += [(f"{REDACTED}]", value) for value in tuple(_registered)]
    secrets = [
        (mark, value) for mark, value in found if len(value) >= _SHORTEST_SECRET and not _is_path(value)
    ]
    # One secret may hold another.
    return sorted(secrets, key=lambda secret: -len(secret[1]))


@lru_cache(maxsize=1)
def _secret_names(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if _SECRET_NAME.search(name)]


def _is_path(value: str) -> bool:
    """SSH_AUTH_SOCK and the like say where a secret is."""
    return value.startswith("/") and os.access(value, os.F_OK)
