"""Finds the top-level statements of the user's own files that a name depends on, by reading their source."""

import ast
import importlib.util
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from etdrift.support.installed import TOOLCHAIN_PACKAGES, is_installed

_STAR = "*"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_Dotted = tuple[str, ...]


@dataclass(frozen=True)
class _File:
    path: Path
    package: str  # what its relative imports start from


def reached_code(roots: Iterable[tuple[ModuleType, str]]) -> set[str]:
    """Each statement, in a form that comments, docstrings, layout and Python's version do not change."""
    search = _Search()
    for module, name in roots:
        if file := _own_file(getattr(module, "__spec__", None)):
            search.follow(file, (name,))
    return search.code


class _Search:
    def __init__(self) -> None:
        self.code: set[str] = set()
        self._followed: set[tuple[_File, _Dotted]] = set()
        self._bindings: dict[_File, dict[str, list[ast.stmt]]] = {}

    def follow(self, file: _File, dotted: _Dotted) -> None:
        """An empty name stands for a module that is used as a whole."""
        if (file, dotted) in self._followed:
            return
        self._followed.add((file, dotted))
        if file not in self._bindings:
            self._bindings[file] = _bindings(ast.parse(file.path.read_bytes()))
        bindings = self._bindings[file]
        if not dotted:
            for name in bindings:
                self.follow(file, (name,))
            return
        for statement in bindings.get(dotted[0]) or bindings.get(_STAR, []):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._follow_import(file, statement, dotted)
            else:
                self._add(file, statement)

    def _add(self, file: _File, statement: ast.stmt) -> None:
        self.code.add(_canonical(statement))
        global_names = set(_global_names(_scope(statement)))
        imports = [node for node in ast.walk(statement) if isinstance(node, ast.Import | ast.ImportFrom)]
        for dotted in set(_dotted_names(statement)):
            if dotted[0] in global_names:
                self.follow(file, dotted)
            for inner in imports:
                self._follow_import(file, inner, dotted)
        # What a conditional import binds is used elsewhere, so all of it counts.
        if not isinstance(statement, _DEFINITIONS):
            for inner in imports:
                for alias in inner.names:
                    self._follow_import(file, inner, (_bound_name(alias),))

    def _follow_import(self, file: _File, statement: ast.Import | ast.ImportFrom, dotted: _Dotted) -> None:
        for alias in statement.names:
            if _bound_name(alias) not in (dotted[0], _STAR):
                continue
            if isinstance(statement, ast.Import):
                origin = alias.name if alias.asname else dotted[0]
            else:
                base = file.package.rsplit(".", statement.level - 1)[0] if statement.level else ""
                name = dotted[0] if alias.name == _STAR else alias.name
                origin = ".".join(filter(None, (base, statement.module, name)))
            if found := _locate((*origin.split("."), *dotted[1:])):
                self.follow(*found)
            elif alias.name != _STAR:
                self.code.add(f"{dotted[0]} is {origin}")


def _locate(dotted: _Dotted) -> tuple[_File, _Dotted] | None:
    """Splits a name into the user's file and the name inside it, importing nothing."""
    try:
        spec = importlib.util.find_spec(dotted[0])
    except (ImportError, ValueError):
        return None
    name, rest = dotted[0], dotted[1:]
    while spec and rest and spec.submodule_search_locations:
        inner = PathFinder.find_spec(rest[0], list(spec.submodule_search_locations))
        if not inner:
            break
        spec, name, rest = inner, f"{name}.{rest[0]}", rest[1:]
    file = _own_file(spec, name)
    return (file, rest) if file else None


def _own_file(spec: ModuleSpec | None, name: str = "") -> _File | None:
    if spec is None or spec.origin is None:
        return None
    name, path = name or spec.name, Path(spec.origin)
    if is_installed(path) or name.partition(".")[0] in TOOLCHAIN_PACKAGES or path.suffix != ".py":
        return None
    return _File(path, name if spec.submodule_search_locations else name.rpartition(".")[0])


def _bindings(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """For each top-level name, the statements that bind it or change it in place."""
    bindings: dict[str, list[ast.stmt]] = defaultdict(list)
    imported: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            names = {_bound_name(alias) for alias in statement.names}
            imported |= names
        elif isinstance(statement, _DEFINITIONS):
            names = {statement.name}
        elif isinstance(statement, ast.If) and ("__name__",) in _dotted_names(statement.test):
            continue
        else:
            symbols = _scope(statement).get_symbols()
            names = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
            names -= _comprehension_variables(statement)
            names |= set(_changed_names(statement)) - imported
        for name in names:
            bindings[name].append(statement)
    return dict(bindings)


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _changed_names(statement: ast.stmt) -> Iterator[str]:
    """`name` in `name[key] = value`, `name.field = value` and `name.update(...)`."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target: ast.expr = node.value.func
            if isinstance(target, ast.Name):
                continue
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            target = node
        else:
            continue
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id


def _comprehension_variables(statement: ast.stmt) -> set[str]:
    """From Python 3.12 on, `symtable` lists these in the enclosing scope."""
    loops = (node for node in ast.walk(statement) if isinstance(node, ast.comprehension))
    return {dotted[0] for loop in loops for dotted in _dotted_names(loop.target)}


def _scope(statement: ast.stmt) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(statement), "<statement>", "exec")


def _global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        # A class body reads the global in `width = width`.
        if symbol.is_referenced() and (symbol.is_global() or isinstance(scope, symtable.Class)):
            yield symbol.get_name()
    for child in scope.get_children():
        yield from _global_names(child)


def _dotted_names(node: ast.AST) -> Iterator[_Dotted]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names(child)


def _canonical(node: object) -> str:
    """Unlike `ast.dump`, leaves out empty fields, which newer Pythons add."""
    if isinstance(node, list):
        return f"[{','.join(_canonical(item) for item in node if not _is_docstring(item))}]"
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):  # some parsers leave empty pieces in an f-string
        return "f" + _canonical([part for part in node.values if getattr(part, "value", None) != ""])
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (f"{name}={_canonical(value)}" for name, value in sorted(ast.iter_fields(node)) if value)
    return f"{type(node).__name__}({','.join(fields)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
