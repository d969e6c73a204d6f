"""The state in memory of the code that an object reaches: its functions, its classes and their globals.

A worker imports the user's modules, which registers their operators and output types. It then sets each
attribute that is found here, so that it runs what the caller would run, whatever the files now say. Installed
packages are taken from their files, with what the user has patched into them.
"""

import dis
import enum
import functools
import importlib.util
import inspect
import marshal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from etdrift.support import memory_image
from etdrift.support.installed import TOOLCHAIN_PACKAGES, is_installed

_SCALARS = (bool, int, float, str, type(None))
_METHODS = (FunctionType, staticmethod, classmethod, property, functools.partialmethod)


@dataclass(frozen=True)
class DeferredCall:
    """Unpickling it makes the call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class CodeSnapshot:
    def __init__(
        self, try_pickling: Callable[[object], bool], importable: Callable[[ModuleType], bool]
    ) -> None:
        """`try_pickling` must show each function, class and module that it meets to `reduce`."""
        self._try_pickling, self._importable = try_pickling, importable
        self._met: dict[int, tuple[object, Any]] = {}  # by id, each with its reduction
        self._modules: dict[str, ModuleType] = {}  # the user's, which the worker imports
        self._names: set[str] = set()  # that the user's code uses
        self._packages = set(TOOLCHAIN_PACKAGES - {"etdrift"})  # in which to look for patches
        self._slots: set[tuple[int, str]] = set()
        self._waiting: deque[tuple[object, str, object, str]] = deque()

    def reduce(self, value: FunctionType | type | ModuleType) -> Any:
        """Its reduction for pickle, or None if it is pickled as usual."""
        if id(value) not in self._met:
            self._met[id(value)] = value, None
            if isinstance(value, ModuleType):
                reduction = self._module(value)
            else:
                reduction = self._class(value) if isinstance(value, type) else self._function(value)
            self._met[id(value)] = value, reduction
        return self._met[id(value)][1]

    def assignments(self) -> list[DeferredCall]:
        """Calls that restore what was found so far. Functions come first, since the rest may call them."""
        found: list[tuple[bool, DeferredCall]] = []
        searched: set[str] = set()
        while self._waiting or self._add_globals() or self._add_patches(searched):
            owner, name, value, label = self._waiting.popleft()
            if isinstance(value, _SCALARS) or self._try_pickling(value):
                call = DeferredCall(setattr, (owner, name, value))
            else:
                call = DeferredCall(memory_image.keep_own, (owner, name, type(value).__name__, label))
            found.append((isinstance(owner, ModuleType | type), call))
        return [call for _, call in sorted(found, key=lambda pair: pair[0])]

    def _add(self, owner: Any, name: str, value: object) -> None:
        if (id(owner), name) not in self._slots:
            self._slots.add((id(owner), name))
            self._waiting.append((owner, name, value, f"{owner.__name__}.{name}"))
            # A cached function or a custom operator is found by its name, and still reads globals.
            inner = getattr(value, "__dict__", {}) if callable(value) and not inspect.isclass(value) else {}
            for function in filter(_is_users_function, list(inner.values())):
                self._read_names(function)

    def _is_own(self, module: ModuleType | None) -> bool:
        return module is not None and _is_users(module) and self._importable(module)

    def _module(self, module: ModuleType) -> Any:
        if not self._is_own(module):
            return None
        self._modules[module.__name__] = module
        return memory_image.module, (module.__name__,)

    def _class(self, kind: type) -> Any:
        for base in kind.__mro__[1:]:
            self.reduce(base)
        home = _home(kind)
        if home is None or _package(home) in sys.stdlib_module_names:
            return None
        if not _is_users(home):
            self._add_settings(kind, home)
        if not self._is_own(home):
            return None
        self.reduce(home)
        for name, value in vars(kind).items():
            is_data = not (_is_dunder(name) or name == "_abc_impl" or isinstance(kind, enum.EnumType))
            if isinstance(value, _METHODS) or (is_data and not inspect.ismemberdescriptor(value)):
                self._add(kind, name, value)
        bases = kind.__bases__ if all(map(_home, kind.__bases__)) else None
        return memory_image.class_, (home, kind.__qualname__, bases, list(vars(kind)))

    def _function(self, function: FunctionType) -> Any:
        scope, home = _scope(function), _home(function)
        if _is_users_function(function):
            self._read_names(function)
        # One with no name, such as a test's lambda, is no reason to import its module.
        if not (scope and (self._is_own(home) or (not home and scope.__name__ in self._modules))):
            return None
        if _is_users(scope) and not self._is_own(scope):
            return None
        self.reduce(scope)
        for name in ("__defaults__", "__kwdefaults__", *vars(function)):
            self._add(function, name, getattr(function, name))
        for position, cell in enumerate(function.__closure__ or ()):
            with suppress(ValueError):  # it is empty
                place = DeferredCall(memory_image.cell, (function, position))
                label = f"{function.__code__.co_freevars[position]} of {function.__name__}"
                self._waiting.append((place, "cell_contents", cell.cell_contents, label))
        if home:
            self.reduce(home)
            if "." not in function.__qualname__:
                self._add(home, function.__qualname__, function)
        return memory_image.function, (scope, marshal.dumps(function.__code__), home, function.__qualname__)

    def _read_names(self, function: FunctionType) -> None:
        for code in _codes(function.__code__):
            self._names.update(code.co_names)
            for name in _imports(code, function.__globals__.get("__package__")):
                if module := sys.modules.get(name):
                    self.reduce(module)

    def _add_globals(self) -> bool:
        """Adds the globals that any of the code names, and all scalars, which `getattr` may read."""
        for module in list(self._modules.values()):
            for name, value in list(vars(module).items()):
                if not _is_dunder(name) and (name in self._names or isinstance(value, _SCALARS)):
                    self._add(module, name, value)
        return bool(self._waiting)

    def _add_settings(self, kind: type, home: ModuleType) -> None:
        """Adds the scalars and swapped functions of an installed class and its module: users set these."""
        self._packages.add(_package(home))
        for owner in (kind,) if _package(home) in TOOLCHAIN_PACKAGES else (kind, home):
            for name, value in list(vars(owner).items()):
                renamed = inspect.isroutine(value) and getattr(value, "__name__", name) != name
                is_swapped = renamed and (inspect.isbuiltin(value) or _home(value))
                is_setting = isinstance(value, _SCALARS) and not isinstance(kind, enum.EnumType)
                if not _is_dunder(name) and (is_setting or is_swapped) and _can_be_set(owner):
                    self._add(owner, name, value)

    def _add_patches(self, searched: set[str]) -> bool:
        packages = self._packages - searched - {"etdrift"}
        searched |= packages
        for module_name, module in list(sys.modules.items()) if packages else ():
            if module_name.partition(".")[0] in packages and type(module) is ModuleType:
                values = list(vars(module).values())
                classes = [each for each in values if issubclass(type(each), type) and _home(each) is module]
                for owner in (module, *classes):
                    for name, value in list(vars(owner).items()):
                        if _is_patch(value):
                            self._add(owner, name, value)
        return bool(self._waiting)


def _is_patch(value: Any) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return _is_users_function(value) or _is_users_function(vars(value).get("__wrapped__"))
    if kind in (staticmethod, classmethod):
        return _is_patch(value.__func__)
    if kind is property:
        return _is_patch(value.fget)
    if kind in (functools.partial, functools.partialmethod):
        return _is_patch(value.func)
    module = (value if issubclass(kind, type) else kind).__module__
    return isinstance(module, str) and (module == "unittest.mock" or _is_users(sys.modules.get(module)))


def _is_users_function(value: object) -> bool:
    return type(value) is FunctionType and _is_users(_scope(value))


def _is_users(module: ModuleType | None) -> bool:
    known = getattr(module, "__dict__", {})  # a lazy module would import more if it were asked
    return _is_users_file(known.get("__name__"), known.get("__file__"))


@functools.cache
def _is_users_file(name: str | None, file: str | None) -> bool:
    if name == "__main__":
        return not (file and is_installed(Path(file)))
    if not (name and file and file.endswith(".py") and Path(file).is_absolute()):
        return False
    return name.partition(".")[0] not in TOOLCHAIN_PACKAGES and not is_installed(Path(file))


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _home(value: Any) -> ModuleType | None:
    """The module in which a class or function is found by its name."""
    name = getattr(value, "__module__", None)
    module = sys.modules.get(name) if isinstance(name, str) else None
    return (
        module if module and memory_image.find(module, getattr(value, "__qualname__", "")) is value else None
    )


def _scope(function: FunctionType) -> ModuleType | None:
    """The module whose globals it reads. Generated code has none."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is function.__globals__ else None


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _can_be_set(owner: object) -> bool:
    """A class that is written in C has no attributes that anybody could have changed."""
    return not isinstance(owner, type) or any(type(each) is FunctionType for each in vars(owner).values())


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules that it may import as it runs."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, names, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if statement.opname == "IMPORT_NAME":
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * level.argval + statement.argval, package)
                yield from (module, *(f"{module}.{name}" for name in names.argval or ()))
