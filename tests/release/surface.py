"""Lists what users' programs, deployments and stores depend on, one line for each thing."""

import dataclasses
import inspect
import json
import tempfile
from pathlib import Path
from typing import get_args, get_type_hints

import typer.main

import etdrift
from etdrift import vocabulary
from etdrift.cli.main import create_app
from etdrift.findings import Kind
from etdrift.flows import served
from etdrift.history.queries.user_sql import ask
from etdrift.history.recording import RunRequest
from etdrift.history.storage import schema
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.registry.backends import BACKENDS
from etdrift.registry.runners import RUNNERS
from etdrift.report.notification import Notification
from etdrift.report.terminal.rows import RowFormat
from etdrift.suite.json_schema import schema_text
from etdrift.suite.targets import built_in_targets
from etdrift.support.digests import digest

LISTING = Path(__file__).with_name("surface.txt")


def surface(store):
    parts = (
        commands(typer.main.get_command(create_app()), "etdrift"),
        suite_keys(),
        views(store),
        flows(),
        stored(),
        (f"python etdrift.{name}" for name in etdrift.__all__),
    )
    return sorted({line for part in parts for line in part})


def commands(command, path):
    yield f"command {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        yield f"command {path} argument {position}{'' if argument.required else ' optional'}"
    for option in command.params:
        if option not in arguments:
            for flag in option.opts:
                yield f"command {path} {flag} required"  # an optional flag serves those who had to give it
                if not option.required:
                    yield f"command {path} {flag}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def suite_keys():
    document = json.loads(schema_text())

    def keys(node, path):
        node = document["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        for name, inner in node.get("properties", {}).items():
            yield f"key {path}{name}"
            yield from keys(inner, f"{path}{name}.")
        for inner in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from keys(inner, path)

    yield from keys(document, "")
    yield from (f"target {name}" for name in built_in_targets())


def views(store):
    with reading(store) as database:
        for (view,) in list(ask(database, "SHOW TABLES").rows):
            for position, (column, kind, *_) in enumerate(list(ask(database, f"DESCRIBE {view}").rows)):
                yield f"view {view} {position:02} {column} {kind}"


def contents(store, lines):
    """The count and a digest of each view's rows, in the columns that `lines` name."""
    columns = {}
    for _, view, _, column, *_ in (line.split() for line in lines if line.startswith("view ")):
        if not column.endswith("_path"):  # these follow the store
            columns.setdefault(view, []).append(f'"{column}"::VARCHAR')
    with reading(store) as database:
        rows = {
            view: sorted(map(repr, ask(database, f"SELECT {', '.join(names)} FROM {view}").rows))
            for view, names in columns.items()
        }
    return {view: f"{len(each)} rows, {digest(*each)[:16]}" for view, each in rows.items()}


def flows():
    for name in ("regression", "backfill", "bisect", "hunt"):
        flow = getattr(served, name)
        for parameter in inspect.signature(flow.fn).parameters:
            yield f"flow {flow.fn.__module__}.{flow.name} {parameter}"
    yield from (f"webhook {line}" for line in fields(Notification, ""))


def stored():
    for table in schema.TABLES:
        yield from (f"table {table} {name} {kind.__name__}" for name, kind in schema.columns(table).items())
    yield from (f"plan {line}" for line in fields(RunRequest, ""))
    yield from (f"word RunnerName {runner.name}" for runner in RUNNERS)
    yield from (f"word Backend {backend.name}" for backend in BACKENDS)
    yield from (f"word Kind {word}" for word in Kind)
    yield from (f"word RowFormat {word}" for word in RowFormat)
    for name, words in vars(vocabulary).items():
        if inspect.isclass(words) and words.__module__ == vocabulary.__name__:
            yield from (f"word {name} {word}" for word in words)


def fields(kind, path):
    if dataclasses.is_dataclass(kind):
        for name, annotation in get_type_hints(kind).items():
            yield f"{path}{name}"
            yield from fields(annotation, f"{path}{name}.")
    for inner in get_args(kind):
        yield from fields(inner, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lines = {*LISTING.read_text().splitlines(), *surface(Store.create(Path(folder)))}
    LISTING.write_text("".join(f"{line}\n" for line in sorted(lines)))
