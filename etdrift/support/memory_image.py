"""What a pickled `library.code_snapshot` calls in a worker, to give imported code the state it had."""

import importlib
import marshal
import sys
import traceback
import types
from collections.abc import Collection
from typing import Any, NoReturn

from etdrift.errors import UserError

_ABSENT = object()


def find(owner: object, qualname: str) -> Any:
    """None if there is no such name."""
    for name in qualname.split("."):
        owner = getattr(owner, name, None)
    return owner


def module(name: str) -> types.ModuleType:
    """Imports it, which registers its operators. If its file is now broken or gone, it starts empty."""
    try:
        return importlib.import_module(name)
    except Exception:
        print(f"{name} cannot be imported, so it has only what was in memory:\n{traceback.format_exc()}")
        return sys.modules.setdefault(name, types.ModuleType(name))


def class_(
    home: types.ModuleType, qualname: str, bases: tuple[type, ...] | None, names: Collection[str]
) -> type:
    """The imported class, without the methods that only its file has."""
    found = find(home, qualname)
    if not isinstance(found, type):
        outer, _, name = qualname.rpartition(".")
        found = types.new_class(name, bases or ())
        found.__module__, found.__qualname__ = home.__name__, qualname
        if owner := find(home, outer) if outer else home:
            setattr(owner, name, found)
    if bases and found.__bases__ != bases:
        found.__bases__ = bases
    for name, value in list(vars(found).items()):
        if name not in names and isinstance(
            value, types.FunctionType | staticmethod | classmethod | property
        ):
            delattr(found, name)
    return found


def function(
    scope: types.ModuleType, compiled: bytes, home: types.ModuleType | None, qualname: str
) -> types.FunctionType:
    """The imported function is changed in place, since a registry may hold it. `scope` has its globals."""
    code, found = marshal.loads(compiled), home and find(home, qualname)
    if (
        isinstance(found, types.FunctionType)
        and found.__globals__ is vars(scope)
        and (found.__qualname__, found.__code__.co_freevars) == (qualname, code.co_freevars)
    ):
        found.__code__ = code
        return found
    cells = tuple(types.CellType() for _ in code.co_freevars)
    made = types.FunctionType(code, vars(scope), qualname.rpartition(".")[2], None, cells)
    made.__qualname__, made.__module__ = qualname, (home or scope).__name__
    return made


def cell(owner: types.FunctionType, position: int) -> types.CellType:
    return (owner.__closure__ or ())[position]


def initialized_as(kind: Any, base: Any) -> Any:
    base.__init__(made := kind.__new__(kind))
    return made


def keep_own(owner: object, name: str, kind: str, label: str) -> None:
    """For a value that cannot be pickled: keeps the imported one if that has the same type, or is None."""
    try:
        own = getattr(owner, name) if isinstance(owner, types.CellType) else vars(owner).get(name, _ABSENT)
    except (TypeError, ValueError):  # an empty cell
        own = _ABSENT
    if own is not None and type(own).__name__ != kind:
        setattr(owner, name, _Unsent(f"`{label}`, a {kind}"))


class _Unsent:
    """Fails only if it is used, since most of what a module holds has no part in the model."""

    def __init__(self, what: str) -> None:
        self.__what = what

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self()

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise UserError(
            f"verify cannot send {self.__what}, to its worker process, and importing does not make it. "
            "Replace it with something that can be pickled, such as a function"
        )

    __bool__ = __enter__ = __exit__ = __getitem__ = __iter__ = __len__ = __next__ = __call__
