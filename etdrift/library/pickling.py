"""Carries a caller's objects to a worker: with their code as it is in memory."""

import io
import pickle
import pkgutil
import re
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from etdrift.errors import UserError
from etdrift.library.code_snapshot import CodeSnapshot
from etdrift.support import memory_image
from etdrift.support.digests import digest

_PLAIN = (bool, int, float, str, tuple, type(None))
_EDGE_OPS = "executorch.exir.dialects._ops:ops"


def pickle_to(path: Path, value: Any, name: str) -> str:
    """Returns a digest of the code that no file has. The worker digests the rest."""

    def try_pickling(held: object) -> bool:
        try:
            _Pickler(registrations, snapshot).dump(held)
        except Exception:
            return False
        return True

    with path.open("wb") as file, ExitStack() as registrations:
        snapshot = CodeSnapshot(try_pickling, _is_importable)
        try:
            (by_name := _Pickler(registrations, None)).dump(value)
            _Pickler(registrations, snapshot).dump(value)
            _Pickler(registrations, snapshot, file).dump((snapshot.assignments(), value))
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise UserError(
                f"verify cannot send `{name}` to its worker process: {error}. Remove what cannot be pickled "
                "from it, or return it from a factory in a suite's file"
            ) from error
    return digest(*sorted(by_name.code))


def configuration_digest(module: Any) -> str:
    """A digest of the layers and their settings, such as strides, which the weights do not show."""
    if hasattr(module, "graph_signature"):
        return digest(type(module).__name__)  # the worker digests its graph
    parts = []
    for path, each in module.named_modules():
        keys = {key: value for key, value in vars(each).items() if key[0] != "_" and key != "training"}
        parts += [path, type(each).__name__, *_plain_values(keys)]
    return digest(*parts)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, registrations: ExitStack, snapshot: CodeSnapshot | None, file: Any = None) -> None:
        """With no file it is a dry run, which visits all the code that pickling would, and no weights."""
        super().__init__(file or SimpleNamespace(write=id))
        self.code: set[str] = set()
        self._registrations, self._snapshot, self._is_dry = registrations, snapshot, file is None

    def reducer_override(self, value: Any) -> Any:
        if self._is_dry and type(value).__name__ in ("ExportedProgram", "TypedStorage", "UntypedStorage"):
            return tuple, ()
        if name := _operator_name(value):
            return pkgutil.resolve_name, (name,)
        if type(value).__name__ == "ExportedProgram":
            export, saved = sys.modules["torch"].export, io.BytesIO()
            export.save(value, saved)
            return export.load, (io.BytesIO(saved.getvalue()),)
        base = getattr(sys.modules.get("executorch.exir.pass_base"), "ExportPass", None)
        if base and isinstance(value, base):  # its tracer cannot be pickled, and is made anew
            made = vars(base())
            own = {name: each for name, each in vars(value).items() if name not in made}
            return memory_image.initialized_as, (type(value), base), own
        if isinstance(value, ModuleType | FunctionType | type):
            if self._snapshot and (reduced := self._snapshot.reduce(value)):
                return reduced
            self._by_value_if_needed(
                value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
            )
        elif self._snapshot and (name := _singleton_name(value)):
            return pkgutil.resolve_name, (name,)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            self.code.add(_function_digest(value))
        return reduced

    def _by_value_if_needed(self, module: ModuleType | None) -> None:
        file = getattr(module, "__file__", None)
        if not module or not file or module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return
        if sys.modules.get(module.__name__) is module and not _is_importable(module):
            cloudpickle.register_pickle_by_value(module)
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)


def _singleton_name(value: Any) -> str | None:
    """The name of a singleton such as `dataclasses.MISSING`, which must not be copied."""
    module = type(value).__module__
    names = _names_by_id(module) if isinstance(module, str) and module in sys.stdlib_module_names else {}
    name = names.get(id(value))
    return f"{module}:{name}" if name and vars(sys.modules[module]).get(name) is value else None


@cache
def _names_by_id(module: str) -> dict[int, str]:
    held = getattr(sys.modules.get(module), "__dict__", {})
    return {id(value): name for name, value in held.items() if not callable(value) and name != "_"}


def _is_importable(module: ModuleType) -> bool:
    name, file = module.__name__, getattr(module, "__file__", None)
    return name != "__main__" and bool(file) and _importable(name, file or "", tuple(sys.path))


@cache
def _importable(name: str, file: str, _path: tuple[str, ...]) -> bool:
    """pytest, for one, imports files that are on no path."""
    top = name.partition(".")[0]
    specs = (
        finder.find_spec(top, None) for finder in sys.meta_path if "pytest" not in type(finder).__module__
    )
    spec = next(filter(None, specs), None)
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return spec is not None  # built in or frozen
    roots = spec.submodule_search_locations or [spec.origin or ""]
    return not Path(file).is_absolute() or any(
        Path(file).resolve().is_relative_to(Path(root).resolve()) for root in roots
    )


def _operator_name(value: Any) -> str | None:
    """A pass refers to operators and their namespaces, which pickle cannot find by itself."""
    kind = type(value)
    match kind.__module__, kind.__name__:
        case "torch._ops", "_OpNamespace":
            return f"torch:ops.{value.name}"
        case "torch._ops", "OpOverload" | "OpOverloadPacket":
            return f"torch:ops.{value}"
        case "executorch.exir.dialects._ops", "_Ops":
            return _EDGE_OPS
        case "executorch.exir.dialects._ops", "_DialectNamespace":
            return f"{_EDGE_OPS}.{value._dialect_name}"
        case "executorch.exir.dialects._ops", "_OpNamespace":
            return f"{_EDGE_OPS}.{value._dialect}.{value._name}"
        case "executorch.exir.dialects.edge._ops", "EdgeOpOverload" | "EdgeOpOverloadPacket":
            return f"{_EDGE_OPS}.edge.{value.__name__}"
    return None


def _function_digest(function: FunctionType) -> str:
    """Neither its file nor its line counts, so a notebook's cell can move."""

    def parts(code: CodeType) -> list[str]:
        used = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
        found = [code.co_code.hex(), *code.co_names, *_plain_values(used)]
        for constant in code.co_consts:
            unordered = sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
            found += parts(constant) if isinstance(constant, CodeType) else [repr(unordered)]
        return found

    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closed = {name: cell.cell_contents for name, cell in cells.items() if "empty" not in repr(cell)}
    return digest(*parts(function.__code__), *_plain_values({**closed, "": function.__defaults__}))


def _plain_values(values: dict[str, Any]) -> list[str]:
    plain = (f"{key}={value!r}" for key, value in sorted(values.items()) if isinstance(value, _PLAIN))
    return [re.sub(r" at 0x[0-9a-f]+", "", each) for each in plain]
