"""Writes the parts of the manual that come from the code. Run it with `make docs`.

A page marks such a part with `<!-- generated: keys Limits -->`, and ends it with `<!-- end -->`.
"""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import typer

from etdrift.cli.main import create_app
from etdrift.history.queries.user_sql import ask
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.history.storage.views import script
from etdrift.suite.json_schema import SCHEMA_FILE, schema_text
from etdrift.suite.settings import Settings

DOCS = Path(__file__).parent
_PART = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_MEBIBYTE = 2**20
_CASE_COLUMNS = {"run_id", "model", "target", "toolchain"}
_SCHEMA = schema_text()


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(" ".join(cell.split()) for cell in line) + " |\n" for line in lines)


def keys(section: str) -> str:
    """The keys of one class in the suite's schema. `Settings` has those that several classes share."""
    schema = json.loads(_SCHEMA)
    classes = {name: each.get("anyOf", [each])[-1] for name, each in schema["$defs"].items()}
    found = (classes | {"SuiteFile": schema, "Settings": schema})[section]
    names = list(found["properties"])
    if Settings.shared_keys <= set(names):
        names = [name for name in names if (name in Settings.shared_keys) == (section == "Settings")]

    def row(name: str) -> list[str]:
        key = found["properties"][name]
        inner = re.search(r"#/\$defs/(\w+)", json.dumps(key))
        meaning = key.get("description") or (inner and classes[inner[1]].get("description"))
        if not meaning:
            raise ValueError(f"{section}.{name} needs a docstring")
        required = name in found.get("required", ())
        return [f"`{name}`", "required" if required else _default(key.get("default")), meaning]

    return table(["Key", "Default", "Meaning"], map(row, names))


def _default(value: Any) -> str:
    match value:
        case None | list() | dict():
            return ""
        case bool():
            return f"`{json.dumps(value)}`"
        case int() | float():
            return f"{value / _MEBIBYTE:g} MiB" if value >= _MEBIBYTE else f"{value:g}"
    return f"`{value}`"


def commands() -> str:
    def described(name: str, command: Any) -> Iterator[str]:
        for each, inner in getattr(command, "commands", {}).items():
            yield from described(f"{name} {each}".strip(), inner)
        if hasattr(command, "commands"):
            return
        own = [each for each in command.params if each.opts != ["--store"]]
        yield f"### `{name}`\n\n{command.help}\n"
        if own:
            yield table(["Argument", "Default", "Meaning"], (_parameter(command, each) for each in own))

    return "\n".join(described("", typer.main.get_command(create_app())))


def _parameter(command: Any, parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        written = parameter.metavar or parameter.name.upper()
    else:
        written = parameter.get_help_record(typer.Context(command))[0].replace("|", "\\|")
    default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    return [f"`{written}`", "required" if parameter.required else _default(default or None), parameter.help]


def views() -> str:
    """From the comment above each view in views.sql. It must describe just the columns that the view has."""
    commented = re.findall(r"((?:^--.*\n)+)CREATE VIEW (\w+) AS", script("views"), re.MULTILINE)
    comments = {
        name: re.sub(r"^-- +", "", text, flags=re.MULTILINE).split("\n* ") for text, name in commented
    }
    with tempfile.TemporaryDirectory() as folder, reading(Store.create(Path(folder))) as database:
        names = [name for (name,) in ask(database, "SHOW TABLES").rows]
        columns = {name: set(ask(database, f"FROM {name} LIMIT 0").columns) for name in names}
    sections = []
    for name in names:
        summary, *entries = comments[name]
        rows = [entry.split(": ", 1) for entry in entries]
        described = {column for listed, _ in rows for column in listed.split(", ")}
        if like := re.search(r"the columns of `(\w+)`", " ".join(summary.split())):
            described = columns[like[1]]
        if columns[name] not in (described, described | _CASE_COLUMNS):
            raise ValueError(f"the comment on the view {name} is wrong about {columns[name] ^ described}")
        cells = ([re.sub(r"\w+", r"`\g<0>`", listed), meaning] for listed, meaning in rows)
        body = f"\n{table(['Column', 'Meaning'], cells)}" if rows else ""
        sections.append(f"## `{name}`\n\n{' '.join(summary.split())}\n{body}")
    return "\n".join([", ".join(f"[`{name}`](#{name})" for name in names) + "\n", *sections])


def current(page: Path) -> str:
    def filled(part: re.Match[str]) -> str:
        function, *arguments = part[2].split()
        return f"{part[1]}\n{_PARTS[function](*arguments)}\n{part[3]}"

    return _PART.sub(filled, page.read_text(encoding="utf-8"))


_PARTS: dict[str, Any] = {"keys": keys, "commands": commands, "views": views}

if __name__ == "__main__":
    SCHEMA_FILE.write_text(_SCHEMA)
    for page in DOCS.glob("*.md"):
        if (text := current(page)) != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
