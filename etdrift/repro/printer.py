"""Makes a script stand alone, by printing the source of what it imports from etdrift. Nothing is executed."""

import ast
import importlib.util
import symtable
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from operator import attrgetter
from pathlib import Path

from etdrift.errors import EtdriftError

_LINE_LENGTH = 110
_IMPORT_GROUPS = ({"__future__"}, sys.stdlib_module_names, {"numpy", "torch"})  # and then all the others
_OF_ITS_OWN_MODULE = frozenset({"__file__", "__name__", "__package__"})


class UnprintableError(EtdriftError):
    """The code would mean something else in the script than in its module."""


class _Statement:
    """A top-level statement of a module. An import of several names is split into one for each."""

    def __init__(self, module: str, node: ast.stmt, text: str) -> None:
        self.module = module  # empty for the script
        self.node = node
        self.text = text  # with its comments
        table = symtable.symtable(text, module, "exec")
        self.defines = {each.get_name() for each in table.get_symbols() if each.is_local()}
        self.uses = set(_globals_read(table))
        self.imports_from = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        if isinstance(node, ast.Import):
            self.imports_from = node.names[0].name
        self.package = self.imports_from.partition(".")[0]


def standalone(script: str, also_printed: Collection[str] = ()) -> tuple[str, set[str]]:
    """Gives the new script, and the packages that the printed code imports.

    Each import from etdrift, or from a module in `also_printed`, is replaced by the definition that it names
    and by all that this needs. The other imports go to the top, and those that nothing uses are dropped.
    """
    head, *statements = _Printer(script, also_printed).statements()
    imports = [each for each in statements if each.imports_from]
    text, spaced = f"{head.text}\n\n{_import_block(imports)}\n", False
    for each in statements:
        if not each.imports_from:
            is_definition = isinstance(each.node, ast.FunctionDef | ast.ClassDef)
            text += ("\n\n\n" if spaced or is_definition else "\n") + each.text
            spaced = is_definition
    return text + "\n", {
        name.partition(".")[0] for each in statements if each.module for name in _imported(each)
    }


class _Printer:
    def __init__(self, script: str, also_printed: Collection[str]) -> None:
        self._also_printed = also_printed
        self._modules = {"": list(_parse(script, "", ""))}
        self._kept: set[_Statement] = set()
        self._origins: dict[str, str] = {}  # where each of the script's global names comes from
        for each in self._modules[""]:
            # `import a.b` may be there to register operators.
            if not each.imports_from or (isinstance(each.node, ast.Import) and "." in each.imports_from):
                self._keep(each)

    def statements(self, module: str = "") -> Iterator[_Statement]:
        """The statements that are kept, in the order in which Python would have run them."""
        for each in self._modules.pop(module, ()):
            if self._is_printed(each.imports_from):
                yield from self.statements(each.imports_from)
            elif each in self._kept:
                yield each

    def _is_printed(self, module: str) -> bool:
        return module.partition(".")[0] == "etdrift" or module in self._also_printed

    def _keep(self, statement: _Statement) -> None:
        if statement in self._kept:
            return
        self._kept.add(statement)
        node, source = statement.node, statement.imports_from
        if isinstance(node, ast.ImportFrom) and self._is_printed(source) and not node.names[0].asname:
            if not self._keep_name(source, node.names[0].name):
                raise UnprintableError(f"{source} does not define {node.names[0].name}")
            return
        if any(not name or self._is_printed(name) for name in _imported(statement)):
            raise UnprintableError(f"{statement.module} has an import that a script cannot follow")
        if statement.module and statement.uses & _OF_ITS_OWN_MODULE:
            raise UnprintableError(f"{statement.module} depends on its own name or place")
        for name in statement.defines:
            origin = statement.package if isinstance(node, ast.Import) else source or statement.module
            if self._origins.setdefault(name, origin) != origin:
                raise UnprintableError(f"the script would have two things called {name}")
        for name in statement.uses:
            self._keep_name(statement.module, name)

    def _keep_name(self, module: str, name: str) -> bool:
        if module not in self._modules:
            self._modules[module] = statements = _read(module)
            for each in _with_effects(statements) if module in self._also_printed else ():
                self._keep(each)
        defining = [each for each in self._modules[module] if name in each.defines]
        for each in defining:
            self._keep(each)
        return bool(defining)


def _read(module: str) -> list[_Statement]:
    spec = importlib.util.find_spec(module)
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise UnprintableError(f"{module} has no source")
    source = importlib.util.decode_source(Path(spec.origin).read_bytes())
    statements = list(_parse(source, module, spec.parent or ""))
    return statements[1:] if ast.get_docstring(ast.parse(source)) else statements


def _parse(source: str, module: str, package: str) -> Iterator[_Statement]:
    lines, done = source.split("\n"), 0
    for node in ast.parse(source).body:
        text, done = "\n".join(lines[done : node.end_lineno]).strip(), node.end_lineno or 0
        if isinstance(node, ast.ImportFrom):
            absolute = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                single = ast.ImportFrom(absolute, [alias], 0)
                yield _Statement(module, single, ast.unparse(single))
        elif isinstance(node, ast.Import) and node.names[1:]:
            for alias in node.names:
                yield _Statement(module, ast.Import([alias]), f"import {ast.unparse(alias)}")
        elif text:  # or it shares its line with the statement before it
            yield _Statement(module, node, text)


def _with_effects(statements: list[_Statement]) -> Iterator[_Statement]:
    """The statements that may matter though nothing uses them, like an import that registers a delegate."""
    used = {name for each in statements for name in each.uses}
    for each in statements:
        is_plain_function = isinstance(each.node, ast.FunctionDef) and not each.node.decorator_list
        if not (is_plain_function or each.defines & used):
            yield each


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    read = (each for each in table.get_symbols() if each.is_referenced())
    # A class body reads the global in `width = width`.
    yield from (each.get_name() for each in read if each.is_global() or isinstance(table, symtable.Class))
    for child in table.get_children():
        yield from _globals_read(child)


def _imported(statement: _Statement) -> Iterator[str]:
    """The modules that it imports, in its functions too. A relative import or one of `*` gives no name."""
    for node in ast.walk(statement.node):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "" if node.level or node.names[0].name == "*" else node.module or ""


def _import_block(imports: list[_Statement]) -> str:
    """As isort would write it, but a package's plain imports keep their order, which may matter."""
    plain = sorted((each for each in imports if isinstance(each.node, ast.Import)), key=attrgetter("package"))
    lines = {each.text: each.package for each in plain}
    names = defaultdict(set)
    for each in imports:
        if isinstance(each.node, ast.ImportFrom):
            names[each.imports_from].add(ast.unparse(each.node.names[0]))
    for module in sorted(names):
        listed = sorted(names[module])
        line = f"from {module} import {', '.join(listed)}"
        if len(line) > _LINE_LENGTH:
            line = f"from {module} import (\n" + "".join(f"    {name},\n" for name in listed) + ")"
        lines[line] = module.partition(".")[0]
    groups: list[list[str]] = [[] for _ in range(len(_IMPORT_GROUPS) + 1)]
    for line, package in lines.items():
        groups[next((at for at, group in enumerate(_IMPORT_GROUPS) if package in group), -1)].append(line)
    return "\n\n".join("\n".join(group) for group in groups if group)
