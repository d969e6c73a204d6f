"""The pieces of Markdown.

Names and messages go only into code spans and fences, where no renderer finds markup, a link or a mention.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence

from etdrift.report.printable import printable

MESSAGE_LINES = 18
LISTED = 25
_NAME_LENGTH = 300
# A fence does not wrap, and this is what fits the page of an artifact in Prefect.
_WIDTH = 64


def folded(title: str, body: str) -> str:
    return f"<details>\n<summary>{title}</summary>\n\n{body}\n\n</details>"


def bullets(items: Sequence[str]) -> str:
    more = [f"and {len(items) - LISTED:,} more"] if len(items) > LISTED else []
    return "\n".join(f"- {item}" for item in (*items[:LISTED], *more))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    rule = ["--:" if index in right else "---" for index in range(len(header))]
    # A pipe ends a cell even inside a code span, unless an odd number of backslashes comes before it.
    escaped = ([re.sub(r"(\\*)\|", r"\1\1\\|", cell) for cell in row] for row in (header, rule, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def code(text: str) -> str:
    line = " ".join(printable(text[: 2 * _NAME_LENGTH]).split())
    line = f"{line[:_NAME_LENGTH]}..." if len(line) > _NAME_LENGTH else line
    ticks = "`" * (_longest_ticks(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def wrapped(text: str) -> list[str]:
    lines = printable(text[: 2 * MESSAGE_LINES * _WIDTH]).split("\n")
    return [part for line in lines for part in textwrap.wrap(line, _WIDTH, break_on_hyphens=False)]


def fence(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    ticks = "`" * max(3, _longest_ticks(body) + 1)
    return f"{ticks}text\n{body}\n{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
