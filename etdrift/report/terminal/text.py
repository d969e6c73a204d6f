"""Lines and columns for a terminal. Nothing is wrapped or cut, so piped output can be searched and copied."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from etdrift.support.text import printable

Cell = str | Text
GAP = "  "
OUTCOME_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold red",
    "skipped": "yellow",
    "expected": "dim",
    "accepted": "green",
}


def stdout_console() -> Console:
    return Console(soft_wrap=True, highlight=False, markup=False, emoji=False)


def text(content: str, style: str = "") -> Text:
    """Spells out controls, with which a name or a message could move the cursor or retitle the window."""
    return Text(printable(content), style)


def columns(header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Collection[int] = ()) -> list[Text]:
    """`right` has the indexes of the columns that are aligned to the right."""
    table = [[text(name, "bold") for name in header]]
    table += [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        line = Text()
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell.plain))
            line.append(
                Text.assemble(padding, cell, GAP) if index in right else Text.assemble(cell, padding, GAP)
            )
        line.rstrip()
        lines.append(line)
    return lines


def print_sections(sections: Sequence[Sequence[Text]], console: Console | None = None) -> None:
    """Prints the sections that are not empty, with an empty line between them."""
    console = console or stdout_console()
    joined = Text("\n\n").join(Text("\n").join(section) for section in sections if section)
    if not console.encoding.startswith("utf"):
        joined = Text(joined.plain.encode(console.encoding, "replace").decode(console.encoding))
    console.print(joined)
