"""Help with a name that was not found. Workers use this too, so it needs only the standard library."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# More names than this would bury the message.
_MAX_LISTED = 12
# Longer text is no mistyped name, and comparing it takes quadratic time.
_MAX_COMPARED = 100


def closest(word: str, choices: Iterable[str], most: int = 1) -> list[str]:
    """The likeliest first, in any letter case."""
    by_folded = {choice.casefold(): choice for choice in choices}
    return [by_folded[match] for match in get_close_matches(word.casefold()[:_MAX_COMPARED], by_folded, most)]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The clause that ends a message, after a semicolon."""
    names = list(dict.fromkeys(choices))
    if close := closest(word, names):
        return f"did you mean {close[0]!r}?"
    return f"choose from {_listed(names)}" if names else "there are none"


def suggestion_sentence(word: str, choices: Iterable[str]) -> str:
    """To append to a whole sentence, with its leading space. A hub has many similar names, so up to three."""
    names = sorted(choices)
    if close := closest(word, names, most=3):
        return f" Did you mean {' or '.join(f'`{name}`' for name in close)}?"
    return f" Known: {_listed(names)}." if names else ""


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
