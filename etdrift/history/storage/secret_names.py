"""Tells by its name whether an option or an environment variable holds a secret."""

import re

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
LONG_SECRET = 8


def is_switch(value: object) -> bool:
    """`token: true` and USE_AUTH=1 say that there is a secret, and are none."""
    return str(value).strip().lower() in _SWITCHES


def is_secret_option(name: str, value: object) -> bool:
    words, text = _words(name), str(value)
    if words == "pin":  # fewer digits are the number of a pin on a board
        return text.isdigit() and len(text) >= 4
    if _is_other_token(words):
        return isinstance(value, str) and re.fullmatch(rf"[\w.~+/=:-]{{{LONG_SECRET},}}", text) is not None
    return words == "pwd" or bool(_SURE.search(words))


def is_secret_variable(name: str) -> bool:
    return bool(_SURE.search(words := _words(name))) or _is_other_token(words)


def may_be_secret_variable(name: str) -> bool:
    """True for DEPLOY_KEY, but also for SORT_KEY and TOKEN_LIMIT, so the caller counts only a long value."""
    return bool(_POSSIBLE.search(words := _words(name))) and not _VOCABULARY.search(words)


def _is_other_token(words: str) -> bool:
    return words.endswith(" token") and not _SURE.search(words) and not _VOCABULARY.search(words)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
