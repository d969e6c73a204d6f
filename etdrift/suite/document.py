"""Reads YAML within limits, and remembers the line of every key."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from etdrift.errors import UserError

# A suite of 150 models has 20 KB, 2,000 values and 5 levels. These only stop a wrong or runaway file.
MAX_BYTES = 2 * 2**20
MAX_VALUES = 200_000  # with every alias expanded
MAX_CHARACTERS = 16_000_000  # likewise
MAX_DEPTH = 32

Location = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    _TAG + tag for tag in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value")
}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_HINTS = {
    rb"\t": "indent with spaces, not tabs",
    rb"\xc2\xa0": "replace the no-break spaces here with plain ones",
    rb"```": "remove the ``` around the YAML",
    rb"\n---": "a file holds one suite",
    rb"[\s\[,][*@]|\{[\w:]+\}": "put quotes around a value that starts with * or @, or holds { }",
    rb"\w: [^\n\"'{]*\w: ": "put quotes around a value that holds ': '",
}


class Unquoted(str):
    """Text whose type the schema decides. YAML itself would read `1.10` as 1.1, and `010` as 8."""

    def typed(self) -> str | bool | int | float:
        """For the keys whose values no schema describes."""
        if self.lower() in yaml.SafeLoader.bool_values:
            return yaml.SafeLoader.bool_values[self.lower()]
        if _INTEGER.fullmatch(self):
            return int(self)
        if re.fullmatch(r"[-+]?\.(inf|nan)", self, re.I):
            return float(self.replace(".", ""))
        return float(self) if _DECIMAL.fullmatch(self) else str(self)


class Problem(NamedTuple):
    line: int
    message: str


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: Mapping[Location, int]

    def describe(self, location: Location, problem: str, key: str | None = None) -> Problem:
        """A part of the location that the file lacks is skipped: one value may stand for a list."""
        found: Location = ()
        for part in location:
            if (*found, part) in self.lines:
                found = (*found, part)
        if key is None:
            key = next((part for part in reversed(found) if isinstance(part, str)), "")
        line = self.lines.get(found, 1)
        return Problem(line, f"{self.path}:{line}: {key and f'{key}: '}{problem}")


def map_values(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies the function to each value in nested data. Containers become YAML's: dicts and lists."""
    if isinstance(value, Mapping):
        return {key: map_values(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [map_values(function, item) for item in value]
    return function(value)


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot read the suite: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path}: a suite is a YAML file of at most {MAX_BYTES // 2**20} MiB; this is larger")
    reader = _Reader(path)
    try:
        reader.check_depth(content)
        root = yaml.compose(content, _LOADER)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, content, error) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UserError(f"{path}:{line}: not UTF-8 text ({error.reason}); save the file as UTF-8") from None
    except UnicodeError:
        raise UserError(f"{path}: not UTF-8 text; save the file as UTF-8") from None
    return Document(path, None if root is None else reader.value(root, (), 0), reader.lines)


def _syntax_error(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> UserError:
    line = error.problem_mark.line if error.problem_mark else 0
    # A slip often shows only on the line after it.
    near = b"\n".join(content.splitlines()[max(0, line - 1) : line + 1])
    hints = (hint for sign, hint in _HINTS.items() if re.search(sign, near))
    hint = next(hints, "check the indentation, brackets and quotes")
    if error.problem and "undefined alias" in error.problem:
        hint = "an alias needs its &anchor above it; put quotes around a glob that starts with *"
    context = f"{error.context}, " if error.context else ""
    if error.context_mark and error.context_mark.line != line:
        context = f"{error.context} from line {error.context_mark.line + 1}, "
    return UserError(f"{path}:{line + 1}: not valid YAML: {context}{error.problem}; {hint}")


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Location, int] = {}
        self.values = 0
        self.characters = 0

    def check_depth(self, content: bytes) -> None:
        # Comes before composing, which recurses in C and would overflow the stack.
        depth = 0
        for event in yaml.parse(content, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")

    def value(self, node: yaml.Node, location: Location, depth: int) -> Any:
        self._count(node, depth)
        self.lines.setdefault(location, node.start_mark.line + 1)
        if node.tag not in _PLAIN_TAGS:
            raise self._error(node, f"the tag {node.tag} has no meaning in a suite; quote the value")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*location, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            if node.tag == _TAG + "null":
                return None
            return node.value if node.style else Unquoted(node.value)
        mapping = {}
        for name, (key, item) in self._pairs(node, depth).items():
            self.lines[*location, name] = key.start_mark.line + 1
            mapping[name] = self.value(item, (*location, name), depth + 1)
        return mapping

    def _pairs(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "<< takes a mapping, or a list of mappings")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self._count(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be text; put quotes around a value that holds { }")
            if key.tag == _TAG + "merge":
                for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    self._count(source, depth + 1)
                    merged = self._pairs(source, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self._error(
                    key, f"the key {key.value!r} is already on line {first}; keep one of the two"
                )
            else:
                own[key.value] = (key, item)
        return merged | own

    def _count(self, node: yaml.Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested more than {MAX_DEPTH} levels deep; does an anchor hold itself?")
        if self.values > MAX_VALUES:
            raise self._error(node, f"more than {MAX_VALUES:,} values with aliases expanded; split the suite")
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.characters > MAX_CHARACTERS:
            problem = f"more than {MAX_CHARACTERS:,} characters with aliases expanded; keep data in files"
            raise self._error(node, problem)

    def _error(self, place: Any, problem: str) -> UserError:
        return UserError(f"{self.path}:{place.start_mark.line + 1}: {problem}")
