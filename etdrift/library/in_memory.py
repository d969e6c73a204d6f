"""Turns the arguments of `verify` into a suite, whose code is a module that unpickles them."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from etdrift.case import IN_MEMORY, Case
from etdrift.errors import UserError
from etdrift.library.pickling import configuration_digest, pickle_to
from etdrift.suite.document import Document, Location, Problem, map_values
from etdrift.suite.fields import as_name
from etdrift.suite.loading import Suite, suite_of
from etdrift.suite.schema import TargetEntry
from etdrift.suite.settings import Settings
from etdrift.support.digests import digest
from etdrift.support.suggestions import suggestion

_SUITE_NAME = "verify"


class _FactoryKeys(TypedDict, total=False):
    inputs: Iterable[Any]
    calibration: Iterable[Any]
    dynamic_shapes: Any
    methods: Sequence[str] | Mapping[str, Any]
    calls: Sequence[tuple[str, Any]]
    sequence: bool
    feedback: Mapping[str, str | int]
    reference: Any
    labels: Any
    scores_output: int


class VerifyOptions(_FactoryKeys, total=False):
    metric: Callable[..., float]
    expected: Sequence[Mapping[str, Any]]
    # For every target. A target that is a mapping takes these and all its other keys, and its own win.
    passes: Sequence[Any]
    quantize: Callable[..., Any] | str
    lower: Callable[..., Any] | str
    quantization: Mapping[str, Any]
    partitioner: Mapping[str, Any]
    half: bool
    io: str
    initialize_buffers: bool
    runner: str
    # Settings.
    checks: Sequence[str]
    tolerances: Mapping[str, Any]
    limits: Mapping[str, Any]
    drift: Mapping[str, Any]
    determinism: Mapping[str, int]
    timeout: float
    tap_budget_bytes: int
    shortcuts: bool
    allow_idle_target: bool


class _Arguments(Document):
    def describe(self, location: Location, problem: str, key: str | None = None) -> Problem:
        key = key or next((part for part in reversed(location) if isinstance(part, str)), "")
        return Problem(0, f"verify: {key and f'{key}: '}{problem}")


def in_memory_suite(
    module: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    targets: Any,
    name: str | None,
    options: Mapping[str, Any],
    folder: Path,
) -> tuple[Suite, list[Case]]:
    target_keys = TargetEntry.model_fields.keys() - Settings.model_fields.keys() - {"name", "extends"}
    known = sorted({*VerifyOptions.__annotations__, *target_keys})
    for key in options.keys() - known:
        raise UserError(f"verify has no argument `{key}`; {suggestion(key, known)}")
    is_model = hasattr(module, "named_modules") or hasattr(module, "graph_signature")
    if not is_model or inspect.isclass(module):
        raise UserError(f"verify takes a torch.nn.Module or an ExportedProgram, not {module!r:.80}")

    def given(keys: Iterable[str]) -> dict[str, Any]:
        return {key: options[key] for key in keys if options.get(key) is not None}

    held = _PickledObjects(folder)
    factory = _replayable(given(_FactoryKeys.__annotations__))
    positional = tuple(args) if isinstance(args, tuple | list) else () if args is None else (args,)
    if resolve_shapes := getattr(factory.get("dynamic_shapes"), "dynamic_shapes", None):
        # A ShapesCollection knows tensors by their addresses, which no other process shares.
        factory["dynamic_shapes"] = resolve_shapes(module, positional, kwargs)
    name = name or as_name(type(module).__name__)
    torch = sys.modules["torch"]
    if isinstance(module, torch.fx.GraphModule) and (positional or kwargs):
        # As `convert_pt2e` returns it. Pickling would trace it again, and lose its layers' names.
        shapes = factory.get("dynamic_shapes")
        module = torch.export.export(module, positional, kwargs, dynamic_shapes=shapes, strict=False)
    source = held.add("model", (args, kwargs, {"module": module, **factory}), configuration_digest(module))
    model = {"name": name, "source": source}
    if options.get("metric"):
        model["metric"] = held.add(getattr(options["metric"], "__name__", "metric"), options["metric"])
    listed = [targets] if isinstance(targets, str | Mapping) else list(targets)
    data = {
        "name": _SUITE_NAME,
        "models": [model],
        "targets": [held.target(each, given(target_keys)) for each in listed],
        **given([*Settings.model_fields, "expected"]),
    }
    as_yaml = map_values(lambda each: os.fspath(each) if isinstance(each, os.PathLike) else each, data)
    suite = suite_of(_Arguments(Path.cwd() / _SUITE_NAME, as_yaml, {}))
    held.write()
    return suite, [replace(case, folder=folder) for case in suite.cases()]


class _PickledObjects:
    """Writes a module that loads each object. It holds a digest of each, so that history sees an edit."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._statements: dict[str, str] = {}
        self._names: dict[int, tuple[str, Any]] = {}  # by id, with the object so that the id stays taken

    def add(self, name: str, value: Any, configuration: str = "") -> str:
        if id(value) not in self._names:
            name = name if name.isidentifier() and name != "held" else "function"
            while name in self._statements:
                name += "_"
            code = pickle_to(self._folder / f"{name}.pickle", value, name)
            loader = "model" if configuration else "load"
            self._statements[name] = f"{name} = held.{loader}({name!r}, {digest(code, configuration)!r})"
            self._names[id(value)] = name, value
        return f"{IN_MEMORY}:{self._names[id(value)][0]}"

    def target(self, target: Any, shared: Mapping[str, Any]) -> Any:
        if not isinstance(target, str | Mapping):
            raise UserError(f"verify: a target is a name or a dict, not {target!r:.80}")
        entry = {**shared, **({"name": target} if isinstance(target, str) else target)}
        for key in entry.keys() & {"quantize", "lower"}:
            entry[key] = self._reference(entry[key])
        if "passes" in entry:
            passes = entry["passes"] if isinstance(entry["passes"], list | tuple) else [entry["passes"]]
            entry["passes"] = [self._reference(each) for each in passes]
        return entry

    def _reference(self, value: Any) -> Any:
        if not callable(value):
            return value
        value = value() if inspect.isclass(value) else value
        return self.add(getattr(value, "__name__", type(value).__name__), value)

    def write(self) -> None:
        (self._folder / "path.txt").write_bytes(
            b"\0".join(os.fsencode(Path(each).absolute()) for each in sys.path)
        )
        lines = ["from etdrift.worker.models import in_memory as held", *self._statements.values()]
        (self._folder / f"{IN_MEMORY}.py").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _replayable(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A generator or a DataLoader is read here, once, so that every build gets the same samples."""

    def read(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key != "dynamic_shapes":
            return _replayable(value)
        return list(value) if isinstance(value, Iterator) or hasattr(value, "collate_fn") else value

    return {key: read(key, value) for key, value in keys.items()}
