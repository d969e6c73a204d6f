"""Help with a name that was not found."""

import difflib
from collections.abc import Iterable

_LISTED_NAMES = 12  # more would bury the message


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, with its leading space."""
    names = sorted(known)
    if near := difflib.get_close_matches(name, names):
        return f" Did you mean {' or '.join(f'`{match}`' for match in near)}?"
    if not names:
        return ""
    return f" Known: {', '.join(names[:_LISTED_NAMES])}{', ...' if len(names) > _LISTED_NAMES else '.'}"
