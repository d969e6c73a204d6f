"""Keeps secrets out of the store, and so out of everything that is made from it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from operator import eq
from urllib.parse import quote, quote_plus

from etdrift.support.text import as_utf8
from etdrift.support.variables import REFERENCE, variables_in

# Names are compared as lowercase words, so accessToken, ACCESS_TOKEN and access-token are one name.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SURE = re.compile(
    r"(^token|pass ?(word|wd|phrase|code)s?|secrets?"
    r"|\b(credentials?|creds|auth|authorization|bearer|cookie|jwt)"
    r"|\w pwd|\b(db|user|admin|login|smtp|ssh|proxy) ?pass"
    r"|\b(api|access|secret|private|licen[cs]e|signing|(en|de)cryption|ssh|auth|client|account|subscription)"
    r" ?keys?"
    r"|\b(api|access|auth|oauth|bearer|refresh|session|security|secret|private|hf|hub|github|gitlab|bot)"
    r" ?token"
    r")( (value|pem|json))?$"
)
# The tokens of a language model are no secrets, such as pad_token or MAX_TOKEN.
_VOCABULARY = re.compile(
    r"\b(pad|padding|eos|bos|eot|sos|unk|unknown|cls|class|sep|mask|blank|start|end|stop|first|last|next|new"
    r"|special|delimiter|prefix|suffix|image|video|audio|vision|text|lang|language|task|dist|reg|register"
    r"|query|input|prompt|target|max|min|num|n|per) token$"
)
_POSSIBLE = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|apikey|\b(key|auth|pass|pat|webhook))\b"
)
_SWITCHES = ("true", "false", "yes", "no", "on", "off", "none", "null", "0", "1", "")
# Shorter text may be an ordinary word or number.
_LONG_SECRET = 8
REDACTED = "[redacted"
NAMED_MARK = re.compile(r"\[redacted \$(\w+)\]")
_MARK = f"{REDACTED}]"
# A mark or a reference to a variable is no secret, whatever it resembles.
_KEPT = re.compile(r"(\[redacted(?: \$\w+)?\]|\$\{env:\w+\})")
_SHAPES = (
    # A password may hold an @. `git` is everybody's name in an SSH URL.
    re.compile(r"(://)(?!git@)[^/\s@]+(?:@[^/\s@'\",]+)*(?=@)"),
    re.compile(r"(\bBearer\s+|\bAuthorization['\"]?:\s*['\"]?(?:Basic|token)\s+)[\w.~+/=-]{8,}", re.I),
    re.compile(r"([?&][\w-]{0,30}(?:token|signature|sig|key|secret|password|credential)=)[^&\s'\"]+", re.I),
    re.compile(r"()\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|AKIA[0-9A-Z]{16})"),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:(?:\s|\\+[rn])+[A-Za-z0-9+/=]{4,})+"),
    # As the repr of a configuration shows one that only the user's code knows.
    re.compile(r"((?:password|api_?key|(?:access|auth)_?token)['\"]?(?:=|: )['\"])[^'\"\s]+(?=['\"])", re.I),
)
# A message may escape, indent or join a secret's lines.
_SPACE = r"(?:\s|\\+[rnt])+"
# Below this, a value counts only in quotes or after its name.
_WORD_SECRET = 4
_ELLIPSES = ("…", "...")
_PLAIN_WORD = re.compile(r"[\W_]*([A-Z]?[a-z]{,10}|[A-Z]{,11})[\W_]*")
_URL_HOST = re.compile(r"^\w+://([^/@]*(?=/|$))?")

_literals: set[tuple[str, str]] = set()  # each option's name and value
_variables: set[str] = set()


def _is_switch(value: object) -> bool:
    """`token: true` and USE_AUTH=1 say that there is a secret, and are none."""
    return str(value).strip().lower() in _SWITCHES


def _is_secret_option(name: str, value: object) -> bool:
    words, text = _words(name), str(value)
    if words == "pin":  # fewer digits are the number of a pin on a board
        return text.isdigit() and len(text) >= 4
    if _is_other_token(words):
        return isinstance(value, str) and re.fullmatch(rf"[\w.~+/=:-]{{{_LONG_SECRET},}}", text) is not None
    return words == "pwd" or bool(_SURE.search(words))


def _is_secret_variable(name: str) -> bool:
    return bool(_SURE.search(words := _words(name))) or _is_other_token(words)


def _may_be_secret_variable(name: str) -> bool:
    """True for DEPLOY_KEY, but also for SORT_KEY and TOKEN_LIMIT, so the caller counts only a long value."""
    return bool(_POSSIBLE.search(words := _words(name))) and not _VOCABULARY.search(words)


def _is_other_token(words: str) -> bool:
    return words.endswith(" token") and not _SURE.search(words) and not _VOCABULARY.search(words)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def register_secrets(options: object) -> None:
    """From now on, this process also removes a model's secret options, and the variables that they read."""
    _variables.update(variables_in(options))
    _literals.update(_secret_options(options))


def redact(text: str) -> str:
    """For messages and logs: removes secrets whole, escaped or in part."""
    return redactor().message(text)


def redactor() -> "Redactor":
    """Reads the environment once, for a caller that has many texts to redact."""
    found = []
    for name, is_sure in _secret_variables(tuple(os.environ), frozenset(_variables)):
        value = os.environ.get(name, "").strip()
        if (is_sure or len(value) >= _LONG_SECRET) and _could_be_secret(value):
            found.append(_Secret(name, value, f"{REDACTED} ${name}]"))
    # A variable's mark comes first, since that one can be restored.
    return _redactor((*found, *(_Secret(name, value, _MARK) for name, value in sorted(_literals.copy()))))


@dataclass(frozen=True)
class _Secret:
    name: str
    value: str
    mark: str

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the value as the group `secret`. A short value counts only as a word, or after its name."""
        texts = (_SPACE.join(map(re.escape, each.split())) for each in _spellings(self.value))
        whole = f"(?P<secret>{'|'.join(texts)})"
        is_number = re.fullmatch(r"[-+.\d]+", self.value)
        if is_number:  # and no part of another figure or of a digest
            whole = rf"(?<![^\W_])(?<!\d\.){whole}(?![^\W_]|\.\d)"
        elif len(self.value) < _LONG_SECRET:
            whole = rf"(?:(?<![^\W_])|(?<=\\[nrt])){whole}(?![^\W_])"
        if len(self.value) >= _WORD_SECRET or re.search(r"\d[^\W\d]|[^\W\d]\d", self.value):
            return re.compile(whole)
        return re.compile(rf"(?:(?i:{re.escape(self.name)})['\"]?[\s:=]+|['\"](?=\S+['\"])){whole}")

    @cached_property
    def lines(self) -> list[str]:
        """The texts whose fragments give the secret away. A URL's host is public, and is left out."""
        spellings = _spellings(_URL_HOST.sub("", self.value))
        return [line.strip() for each in spellings for line in each.splitlines()]


class Redactor:
    def __init__(self, secrets: tuple[_Secret, ...]) -> None:
        self._secrets = sorted(secrets, key=lambda secret: -len(secret.value))  # one may hold another

    def message(self, text: str) -> str:
        return self._without(text, self._secrets, in_part=True)

    def setting(self, text: str) -> str:
        """For what must work when it is restored, such as a command's argument."""
        return self._without(text, [each for each in self._secrets if len(each.value) >= _WORD_SECRET])

    def name(self, text: str) -> str:
        """For names, paths and code, in which a short secret would be a coincidence."""
        return self._without(text, [each for each in self._secrets if len(each.value) >= _LONG_SECRET])

    def options(self, options: object, names: tuple[str, ...] = (), *, words_too: bool = False) -> object:
        """A secret option is replaced whole. `words_too` is for a command, which may take a password bare."""
        if isinstance(options, Mapping):
            return {
                key: self.options(value, (*names, str(key)), words_too=words_too)
                for key, value in options.items()
            }
        if isinstance(options, list | tuple):
            return [self.options(value, names, words_too=words_too) for value in options]
        if _is_literal_secret(names, options):
            return next((each.mark for each in self._secrets if each.value == options), _MARK)
        if not isinstance(options, str):
            return options
        # Another option may hold the secret, as a URL does. If it is the same short word, that is chance.
        return self.name(options) if options.isalpha() and not words_too else self.setting(options)

    def _without(self, text: str, secrets: list[_Secret], *, in_part: bool = False) -> str:
        pieces = _KEPT.split(text)
        pieces[::2] = [self._piece_without(piece, secrets, in_part) for piece in pieces[::2]]
        return as_utf8("".join(pieces))

    def _piece_without(self, text: str, secrets: list[_Secret], in_part: bool) -> str:
        spans = [
            (*found.span("secret"), each.mark) for each in secrets for found in each.pattern.finditer(text)
        ]
        spans += self._parts(text) if in_part else ()
        spans += [(found.end(1), found.end(), _MARK) for shape in _SHAPES for found in shape.finditer(text)]
        kept, done = [], 0
        for start, end, mark in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                kept += [text[done:start], mark]
            done = max(done, end)
        return "".join([*kept, text[done:]])

    @cached_property
    def _places(self) -> dict[str, list[tuple[_Secret, str, int]]]:
        """Where each run of a few characters is in the secrets."""
        places: dict[str, list[tuple[_Secret, str, int]]] = {}
        for secret in self._secrets:
            for line in dict.fromkeys(secret.lines):
                for at in range(len(line) - _WORD_SECRET + 1):
                    places.setdefault(line[at : at + _WORD_SECRET], []).append((secret, line, at))
        return places

    def _parts(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Finds the fragments of secrets: what is left of one that was cut short, or one of its lines."""
        places = self._places
        for start in range(len(text) if places else 0):
            for secret, line, at in places.get(text[start : start + _WORD_SECRET], ()):
                if start and at and text[start - 1] == line[at - 1]:
                    continue  # it was seen from an earlier start
                rest = line[at:]
                length = sum(takewhile(bool, map(eq, text[start : start + len(rest)], rest)))
                if _gives_away(text, start, start + length, is_head=not at, is_tail=length == len(rest)):
                    yield start, start + length, secret.mark


def _gives_away(text: str, start: int, end: int, *, is_head: bool, is_tail: bool) -> bool:
    """Whether a stretch that matches a secret comes from it, and is not just a common word or number."""
    part, around = text[start:end], text[max(start - 1, 0) : start] + text[end : end + 1]
    if (is_head and text.startswith(_ELLIPSES, end)) or (is_tail and text.endswith(_ELLIPSES, 0, start)):
        return True
    if len(part) < _LONG_SECRET or _PLAIN_WORD.fullmatch(part):
        return False
    if re.fullmatch(r"[\d.]+", part) and re.search(r"[\d.]", around):
        return False
    return is_head or is_tail or len(part) >= 2 * _LONG_SECRET or bool(re.search(r"\d|[a-z][A-Z]", part))


_redactor = lru_cache(maxsize=1)(Redactor)


def _spellings(value: str) -> list[str]:
    """As repr, JSON and URLs show it, longest first. An exception's repr escapes once more."""
    escaped, raw = {value}, os.fsencode(value)
    for _ in range(2):
        escaped |= {each for text in escaped for each in _escapes(text)}
    return sorted({*escaped, quote(raw), quote(raw, safe=""), quote_plus(raw)}, key=len, reverse=True)


def _escapes(text: str) -> Iterator[str]:
    # With a " in it, repr escapes each ' too.
    yield from (repr(text)[1:-1], repr(f'{text}"')[1:-2], ascii(text)[1:-1], repr(os.fsencode(text))[2:-1])
    yield from (json.dumps(text, ensure_ascii=plain)[1:-1] for plain in (True, False))


def _secret_options(options: object, names: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if isinstance(options, Mapping):
        for name, value in options.items():
            yield from _secret_options(value, (*names, str(name)))
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _secret_options(value, names)
    elif _is_literal_secret(names, options):
        yield names[-1], str(options).strip()


def _is_literal_secret(names: tuple[str, ...], value: object) -> bool:
    """`names` are the keys that lead to it: all that is under `credentials` is secret."""
    text = str(value).strip()
    return (
        any(_is_secret_option(name, value) for name in names)
        and _could_be_secret(text)
        and not REFERENCE.search(text)
    )


@lru_cache(maxsize=1)
def _secret_variables(names: tuple[str, ...], read: frozenset[str]) -> list[tuple[str, bool]]:
    """The variables that may hold a secret, each with whether that is certain."""
    sure = {name: name in read or _is_secret_variable(name) for name in names}
    return [(name, is_sure) for name, is_sure in sure.items() if is_sure or _may_be_secret_variable(name)]


def _could_be_secret(value: str) -> bool:
    """A switch is no secret. Nor is a path, such as SSH_AUTH_SOCK, which only says where one is."""
    return not _is_switch(value) and not (value.startswith("/") and os.access(value, os.F_OK))
