"""Calls a factory and reads its result: etdrift's forms, ExecuTorch's conventions, or an exported program."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from etdrift.case import CodeRef
from etdrift.errors import UserError
from etdrift.support.digests import digest
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker import compat
from etdrift.worker.models.model import Model, ModelMethod, Sample
from etdrift.worker.models.samples import as_sample, as_samples, describe
from etdrift.worker.models.user_code import resolve

_METHOD_KEYS = ("inputs", "calibration", "dynamic_shapes")
_CALL_KEYS = ("methods", "calls", "sequence", "feedback")
_KEYS = ("module", *_METHOD_KEYS, *_CALL_KEYS, "reference", "labels", "scores_output")


def users_factory(ref: CodeRef, folder: Path) -> Any:
    """A file alone follows the convention of ExecuTorch's Arm compiler script."""
    found = resolve(ref, folder)
    if ref.name:
        return found
    if not hasattr(found, "ModelUnderTest"):
        raise UserError(f"{ref} has no `ModelUnderTest`. Define it, or name a factory: {ref}:name.")
    module = found.ModelUnderTest() if inspect.isclass(found.ModelUnderTest) else found.ModelUnderTest
    return (module, found.ModelInputs) if hasattr(found, "ModelInputs") else module


def call_factory(factory: Any, options: Mapping[str, Any], origin: str) -> Any:
    """A module, or a module with its inputs, needs no call and is returned as it is."""
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        if options:
            raise UserError(f"{origin} is not a function or a class, so it takes no `options`.")
        return factory
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        takes = ", ".join(inspect.signature(factory).parameters) or "none"
        raise UserError(
            f"{origin}: {error}. The model's `options` are its arguments; it takes: {takes}."
        ) from None
    return factory(**options)


def from_result(result: Any, origin: str) -> Model:
    if isinstance(result, Model):
        return result
    if isinstance(result, torch.export.ExportedProgram):
        return from_program(result)
    if hasattr(result, "get_eager_model"):
        result = _from_eager_model_base(result)
    elif isinstance(result, torch.nn.Module):
        result = {"module": result}
    elif isinstance(result, tuple | list) and len(result) in (2, 3):
        result = {"module": result[0], "inputs": [example_of(*result[1:], origin=origin)]}
    if not isinstance(result, Mapping):
        raise UserError(
            f"{origin} gave {describe(result)}. Return (module, args), (module, args, kwargs), "
            "or a dict with `module` and `inputs`."
        )
    return _from_dict(result, origin)


def _from_eager_model_base(source: Any) -> dict[str, Any]:
    def optional(getter: str) -> Any:
        return getattr(source, getter)() if hasattr(source, getter) else None

    # In the order of ExecuTorch's own loader, so that the weights and inputs are the ones it would draw.
    kwargs, dynamic_shapes = optional("get_example_kwarg_inputs"), optional("get_dynamic_shapes")
    module = source.get_eager_model()
    example = example_of(source.get_example_inputs(), kwargs, origin=type(source).__name__)
    return {"module": module, "inputs": [example], "dynamic_shapes": dynamic_shapes}


def example_of(args: Any, kwargs: Any = None, *, origin: str) -> Sample:
    if not isinstance(kwargs, Mapping | None):
        raise UserError(f"{origin} gave {describe(kwargs)} as keyword arguments, where a dict belongs.")
    if isinstance(args, Mapping):
        return Sample((), {**args, **(kwargs or {})})
    positional = tuple(args) if isinstance(args, tuple | list) else () if args is None else (args,)
    return Sample(positional, kwargs or {})


def _from_dict(result: Mapping[str, Any], origin: str) -> Model:
    _check_keys(result, _KEYS, origin)
    module, reference = result.get("module"), result.get("reference")
    if isinstance(module, torch.export.ExportedProgram):
        model = from_program(module)
        own = model.methods[0]
        result = {"inputs": list(own.samples), "dynamic_shapes": own.dynamic_shapes, **result}
    else:
        model = Model(_in_eval_mode(module, "module", origin), ())
    calls = _calls(model.module, result.get("calls"), origin)
    if calls and result.get("methods") is None and result.get("inputs") is None:
        called = {name: [sample for each, sample in calls if each == name] for name, _ in calls}
        result = {**result, "methods": list(called), "inputs": called}
    return replace(
        model,
        calls=calls,
        methods=_methods(model.module, result, origin),
        sequence=bool(result.get("sequence")),
        feedback=_feedback(result.get("feedback") or {}, origin),
        reference=None if reference is None else _in_eval_mode(reference, "reference", origin),
        scores_output=result.get("scores_output"),
        labels=result.get("labels"),
    )


def _feedback(given: Any, origin: str) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise UserError(
            f"{origin} gave {describe(given)} as `feedback`, which is a dict from an input's name to the "
            'output that it gets, such as {"state": 1}.'
        )
    return {str(name): str(output) for name, output in given.items()}


def _calls(module: torch.nn.Module, calls: Any, origin: str) -> tuple[tuple[str, Sample], ...]:
    found = []
    for call in calls if isinstance(calls, list | tuple) else [] if calls is None else [calls]:
        if not (isinstance(call, list | tuple) and len(call) == 2 and isinstance(call[0], str)):
            raise UserError(
                f"{origin} gave {describe(call)} in `calls`, which is a list of pairs of a method's name "
                'and its inputs, such as [("prefill", (tokens,)), ("decode", (token,))].'
            )
        found.append((call[0], as_sample(call[1], _function(module, call[0], origin))))
    return tuple(found)


def _check_keys(given: Mapping[str, Any], known: tuple[str, ...], origin: str) -> None:
    for key in given:
        if key not in known:
            raise UserError(f"{origin} gave the unknown key `{key}`.{suggestion_sentence(str(key), known)}")


def _in_eval_mode(module: Any, key: str, origin: str) -> torch.nn.Module:
    if not isinstance(module, torch.nn.Module):
        raise UserError(f"{origin} gave {describe(module)} as its `{key}`, where a torch.nn.Module belongs.")
    try:
        module.eval()
    except NotImplementedError:
        # An exported or quantized graph refuses, also as a child. Its mode was fixed when it was captured.
        for part in module.modules():
            part.training = False
    return module


def _methods(module: torch.nn.Module, result: Mapping[str, Any], origin: str) -> tuple[ModelMethod, ...]:
    shared = {key: result.get(key) for key in _METHOD_KEYS}
    declared = result.get("methods") or ["forward"]
    if isinstance(declared, Mapping):
        entries = dict(declared)
        if shared["inputs"] is not None and "forward" not in entries and None not in entries.values():
            entries = {"forward": None, **entries}
        unused = [key for key, value in shared.items() if value is not None]
        if unused and None not in entries.values():
            raise UserError(
                f"{origin} gave `{unused[0]}` beside a dict of `methods`, none of which takes it. "
                'Move it into the method\'s own dict, as in {"forward": {"inputs": ..., "calibration": ...}}.'
            )
    else:
        entries = dict.fromkeys([declared] if isinstance(declared, str) else declared)
        # `inputs` and its companions may themselves be keyed by method.
        for name in entries:
            entries[name] = {
                key: value.get(name) if isinstance(value, Mapping) and set(value) <= set(entries) else value
                for key, value in shared.items()
            }
    return tuple(
        _method(module, name, shared if entry is None else entry, origin) for name, entry in entries.items()
    )


def _function(module: torch.nn.Module, name: Any, origin: str) -> Any:
    function = getattr(module, name, None) if isinstance(name, str) else None
    if not callable(function):
        own = [key for key, value in vars(type(module)).items() if callable(value) and key[0] != "_"]
        raise UserError(f"{origin}: the module has no method `{name}`.{suggestion_sentence(str(name), own)}")
    return function


def _method(module: torch.nn.Module, name: Any, entry: Any, origin: str) -> ModelMethod:
    function = _function(module, name, origin)
    if isinstance(entry, Mapping) and "inputs" in entry:
        _check_keys(entry, _METHOD_KEYS, f"{origin}, for the method `{name}`,")
    else:
        entry = {"inputs": entry}
    samples, calibration = (as_samples(entry.get(key), function) for key in ("inputs", "calibration"))
    return ModelMethod(name, samples, calibration, entry.get("dynamic_shapes"))


def from_program(program: ExportedProgram) -> Model:
    samples = (Sample(*program.example_inputs),) if program.example_inputs else ()
    method = ModelMethod("forward", samples, (), _dynamic_shapes(program))
    module = program.module(check_guards=False)
    return Model(module, (method,), exported=program, code_digest=_graph_digest(program))


def _graph_digest(program: ExportedProgram) -> str:
    """The graph stands for the user's code. The file's bytes would change each time that it is saved."""
    positions = {node: position for position, node in enumerate(program.graph.nodes)}
    return digest(
        *(
            f"{node.target}{torch.fx.map_arg((node.args, dict(node.kwargs)), lambda n: f'%{positions[n]}')}"
            for node in positions
            if compat.is_operator(node.target) or node.op == "output"
        )
    )


def _dynamic_shapes(program: ExportedProgram) -> tuple[Any, ...] | None:
    """As they were given to export, so that the graph can be exported again once it is quantized."""
    if not program.range_constraints:
        return None
    dims: dict[Any, Any] = {}

    def dim(expression: Any) -> Any:
        if not expression.is_Symbol:
            return Dim.AUTO
        if expression not in dims:
            bounds = program.range_constraints[expression]
            upper = int(bounds.upper) if bounds.upper.is_Integer else None
            dims[expression] = Dim(str(expression), min=int(bounds.lower), max=upper)
        return dims[expression]

    def axes(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return Dim.DYNAMIC if isinstance(value, torch.SymInt) else None
        sizes: Any = enumerate(value.shape)
        return {axis: dim(size.node.expr) for axis, size in sizes if isinstance(size, torch.SymInt)} or None

    placeholders = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    specs = [axes(node.meta.get("val")) for node, spec in placeholders if spec.kind.name == "USER_INPUT"]
    args, kwargs = pytree.tree_unflatten(specs, program.call_spec.in_spec)
    return (*args, *kwargs.values())
