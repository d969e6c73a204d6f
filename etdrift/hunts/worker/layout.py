"""Turns a sketch into the text of a factory, and executes each step to learn whether it is valid."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etdrift.hunts.sketch import Extra, Root, Size, Sketch, Specimen, Step
from etdrift.hunts.worker.operators import FAMILIES, OPERATORS

_MOST_ELEMENTS, _HIGHEST_RANK = 12_000, 5
# Outside this range, one layer's values drown or vanish beside another's, most of all in int8.
_LARGEST, _LEAST_SPREAD = 60.0, 0.02
# Eager itself must be this near to float64, or no backend's result could be judged.
_LEAST_SQNR_DB = {"float32": 105, "float16": 45, "bfloat16": 28}
_DYNAMIC_SIZES, _DYNAMIC_BOUND = (1, 0), 3  # added to the axis's size: for the samples, and for its bound
_SAMPLES, _CALIBRATION_SAMPLES = 2, 4
_INTEGERS = 12
_NAMES = {"torch": torch, "nn": nn, "F": functional}

_CALL = """class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)"""
_VARIED = '''def varied(norm):
    """Weights of 1 and biases of 0 would hide a kernel that ignores them."""
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return norm'''
exec(_VARIED, _NAMES)


class InvalidError(Exception):
    """Eager refuses the model, or computes nothing worth comparing."""


@dataclass(frozen=True)
class _Input:
    name: str
    shape: tuple[int, ...]
    code: str  # with {} in the place of its sizes


@dataclass(frozen=True)
class _Lines:
    init: tuple[str, ...] = ()
    forward: tuple[str, ...] = ()


class Layout:
    """A model that grows step by step. A step that raises `InvalidError` leaves it as it was."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.values: dict[str, Tensor] = {}
        self.inputs: list[_Input] = []
        self.stateful = False
        self._layers: dict[str, nn.Module] = {}
        self.lines = {"wrapped": _Lines(), "readable": _Lines()}

    @classmethod
    def of(cls, sketch: Sketch) -> "Layout":
        torch.manual_seed(sketch.seed)
        layout = cls(sketch.dtype)
        for root in sketch.roots:
            layout.add_root(root)
        for step in sketch.steps:
            layout.add_step(step)
        return layout

    def add_root(self, root: Root) -> None:
        code = self._drawing(root.values)
        code += ".to(memory_format=torch.channels_last)" if root.channels_last else ""
        self.values[root.name] = _evaluate(code.format(_sizes(root.shape)), {})
        self.inputs.append(_Input(root.name, root.shape, code))

    def add_step(self, step: Step) -> None:
        operator, first = OPERATORS[step.op], self.values[str(step.operands[0])]
        if first.dim() not in operator.ranks:
            raise InvalidError
        known: dict[str, Any] = {"s": tuple(first.shape)}
        chosen = {
            name: step.attributes.get(name, choices[0]) for name, choices in operator.attributes.items()
        }
        known |= {
            name: _evaluate(each, known) if isinstance(each, Size) else each for name, each in chosen.items()
        }
        inputs, init, names, tensors = self._operands(step, known)
        keywords = [
            f"{name}={known[name]!r}" for name in step.attributes if not _mentions(operator.code, name)
        ]

        def written(template: str, operands: Sequence[str], layer: str = "") -> str:
            return str(
                _evaluate(f'f"""{template}"""', known | dict(zip("xyz", operands, strict=False), m=layer))
            )

        def call(operands: Sequence[str], layer: str) -> str:
            if operator.call:
                return written(operator.call, operands, layer)
            return _with_keywords(written(operator.code, operands), keywords).replace("][::1]", "]")

        letters, owner = list("xyz"[: len(names)]), f"self.{step.shares or step.name}"
        layer = self._layers.get(step.shares or "")
        if operator.call and not layer:
            constructor = _with_keywords(written(operator.code, ()), keywords)
            constructor = f"varied({constructor})" if "Norm" in constructor else constructor
            layer = _evaluate(constructor, {}).eval().to(getattr(torch, self.dtype))
            init.append(f"{owner} = {constructor}")
        result = _evaluate(
            call(letters, "m"), {"m": layer, **dict(zip(letters, map(_copy, tensors), strict=True))}
        )
        _require_useful(result)
        self.values[step.name] = result
        self.inputs += inputs
        self.stateful |= any(each.values == "zeros" for each in operator.operands)
        readable = f"{step.name} = {call(names, owner)}"
        self._extend("readable", init, readable)
        if layer:
            self._layers[step.name] = layer
            self._extend("wrapped", init, readable)
        else:
            wrapper = f"{owner} = Call(lambda {', '.join(letters)}: {call(letters, '')})"
            self._extend("wrapped", [*init, wrapper], f"{step.name} = {owner}({', '.join(names)})")

    def _extend(self, style: str, init: Sequence[str], forward: str) -> None:
        lines = self.lines[style]
        self.lines[style] = _Lines((*lines.init, *init), (*lines.forward, forward))

    def _operands(
        self, step: Step, known: Mapping[str, Any]
    ) -> tuple[list[_Input], list[str], list[str], list[Tensor]]:
        """The inputs and the lines of `__init__` that the step adds, and its operands' names and values."""
        inputs, init, names, tensors = [], [], [], []
        for position, operand in enumerate(step.operands):
            if not isinstance(operand, Extra):
                names.append(operand)
                tensors.append(self.values[operand])
                continue
            wanted, name = OPERATORS[step.op].operands[position - 1], f"{step.name}_{'xyz'[position]}"
            shape = tuple(_evaluate(wanted.forms[operand.form], known))
            drawing = self._drawing(wanted.values, known)
            tensors.append(tensor := _evaluate(code := drawing.format(_sizes(shape)), {}))
            names.append(name if operand.holder == "input" else f"self.{name}")
            if operand.holder == "input":
                inputs.append(_Input(name, shape, drawing))
            elif operand.holder == "parameter" and tensor.is_floating_point():
                init.append(f"self.{name} = nn.Parameter({code})")
            else:
                init.append(f'self.register_buffer("{name}", {code})')
        return inputs, init, names, tensors

    def _drawing(self, values: str, known: Mapping[str, Any] | None = None) -> str:
        dtype = "" if self.dtype == "float32" else f", dtype=torch.{self.dtype}"
        usual = {
            "normal": f"torch.randn({{}}{dtype})",
            "positive": f"(torch.rand({{}}{dtype}) * 2 + 0.5)",
            "zeros": f"torch.zeros({{}}{dtype})",
            "mask": "(torch.randn({}) > 0)",
        }
        if values in usual:
            return usual[values]
        return f"torch.randint({_INTEGERS if values == 'integers' else _evaluate(values, known or {})}, {{}})"


def specimen(sketch: Sketch) -> Specimen:
    """Raises `InvalidError` unless the finished factory is valid too, with the very samples that it draws."""
    layout = Layout.of(sketch)
    varying = _varying_axes(sketch, layout)
    code, readable = ("\n".join(_factory(sketch, layout, varying, style)) + "\n" for style in layout.lines)
    _require_sound(code, sketch)
    return Specimen(sketch, code, readable, FAMILIES)


def _varying_axes(sketch: Sketch, layout: Layout) -> dict[str, list[int]]:
    """The inputs' axes that follow the dynamic one. Nothing else of the model may depend on its size."""
    if (axis := sketch.dynamic_axis) is None:
        return {}
    first, *others = sketch.roots
    if axis >= len(first.shape) or (size := first.shape[axis]) < 2:
        raise InvalidError
    grown = tuple(each + (at == axis) for at, each in enumerate(first.shape))
    other = Layout.of(replace(sketch, roots=(replace(first, shape=grown), *others)))
    if other.lines != layout.lines or [each.code for each in other.inputs] != [
        each.code for each in layout.inputs
    ]:
        raise InvalidError
    varying = {}
    for ours, theirs in zip(layout.inputs, other.inputs, strict=True):
        sizes = list(zip(ours.shape, theirs.shape, strict=False))
        if any(small != large and (small, large) != (size, size + 1) for small, large in sizes):
            raise InvalidError
        varying[ours.name] = [at for at, (small, large) in enumerate(sizes) if small != large]
    return varying


def _factory(sketch: Sketch, layout: Layout, varying: Mapping[str, list[int]], style: str) -> Iterator[str]:
    lines = layout.lines[style]
    body = "\n".join((*lines.init, *lines.forward))
    yield "import torch"
    yield from (
        line
        for line, use in (("import torch.nn.functional as F", "F."), ("from torch import nn", ""))
        if use in body
    )
    for helper, use in ((_CALL, "Call("), (_VARIED, "varied(")):
        yield from ("", "", helper) if use in body else ()
    yield from ("", "", "class Model(nn.Module):")
    if lines.init:
        yield from ("    def __init__(self):", "        super().__init__()")
        yield from (*(f"        {line}" for line in lines.init), "")
    yield f"    def forward(self, {', '.join(each.name for each in layout.inputs)}):"
    yield from (f"        {line}" for line in (*lines.forward, f"return {', '.join(sketch.outputs)}"))

    def drawn(given: _Input) -> str:
        sizes = ["n" if at in varying.get(given.name, ()) else size for at, size in enumerate(given.shape)]
        return given.code.format(_sizes(sizes))

    samples = ", ".join(map(drawn, layout.inputs)) + "," * (len(layout.inputs) == 1)
    yield from (
        "",
        "",
        f"def sample({'n' if varying else ''}):",
        f"    return ({samples})",
        "",
        "",
        "def model():",
    )
    yield f"    torch.manual_seed({sketch.seed})"
    entries = {"module": "Model()" + ("" if sketch.dtype == "float32" else f".to(torch.{sketch.dtype})")}
    if varying:
        size = sketch.roots[0].shape[sketch.dynamic_axis or 0]
        sizes = tuple(size + each for each in _DYNAMIC_SIZES)
        yield f'    n = torch.export.Dim("n", min={size}, max={size + _DYNAMIC_BOUND})'
        axes = (
            "{" + ", ".join(f"{at}: n" for at in each) + "}" if each else "None" for each in varying.values()
        )
        entries |= {"inputs": f"[sample(size) for size in {sizes}]", "dynamic_shapes": f"[{', '.join(axes)}]"}
        entries["calibration"] = f"[sample(size) for size in {sizes * 2}]"
    else:
        entries["inputs"] = f"[sample() for _ in range({_SAMPLES})]"
        entries["calibration"] = f"[sample() for _ in range({_CALIBRATION_SAMPLES})]"
    entries |= {"sequence": "True"} if layout.stateful else {}
    yield from ("    return {", *(f'        "{key}": {value},' for key, value in entries.items()), "    }")


def _require_sound(code: str, sketch: Sketch) -> None:
    namespace: dict[str, Any] = {"__name__": "generated"}
    exec(code, namespace)
    made, precise = (_evaluate("model()", namespace) for _ in range(2))
    module, in_float64 = made["module"].eval(), precise["module"].eval().double()
    for part in module.children():
        part.register_forward_hook(_check_layer)
    for sample in (*made["inputs"], *made["calibration"]):
        given = [_copy(each) for each in sample]
        wide = [each.double() if each.is_floating_point() else _copy(each) for each in sample]
        results = _evaluate(
            "ours(*given), theirs(*wide)",
            {"ours": module, "theirs": in_float64, "given": given, "wide": wide},
        )
        if not all(map(torch.equal, given, sample)):  # a layer that works in place wrote to an input
            raise InvalidError
        for ours, theirs in zip(
            *(each if isinstance(each, tuple) else (each,) for each in results), strict=True
        ):
            noise, signal = (ours.double() - theirs.double()).square().sum(), theirs.double().square().sum()
            if not noise <= signal * 10 ** (-_LEAST_SQNR_DB[sketch.dtype] / 10):
                raise InvalidError
    if shapes := made.get("dynamic_shapes"):  # export refuses a graph that is special for some of the sizes
        fresh = {
            "module": _evaluate("model()", namespace)["module"].eval(),
            "sample": made["inputs"][0],
            "shapes": shapes,
        }
        _evaluate("torch.export.export(module, sample, dynamic_shapes=shapes)", fresh)


def _check_layer(_: nn.Module, __: Any, result: Any) -> None:
    if isinstance(result, Tensor) and result.is_floating_point() and not result.abs().max() <= 4 * _LARGEST:
        raise InvalidError


def _require_useful(result: Any) -> None:
    if not (
        isinstance(result, Tensor) and 0 < result.numel() <= _MOST_ELEMENTS and result.dim() <= _HIGHEST_RANK
    ):
        raise InvalidError
    values = result.double()
    spread = values.max() - values.min() if values.numel() > 1 else values.abs().max()
    if not (values.abs().max() <= _LARGEST and spread >= _LEAST_SPREAD):
        raise InvalidError


def _evaluate(code: str, names: Mapping[str, Any]) -> Any:
    """Whatever torch raises, the step is no valid one."""
    try:
        with torch.no_grad():
            return eval(code, {**_NAMES, **names})
    except Exception as error:
        raise InvalidError from error


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _sizes(shape: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def _mentions(template: str, name: str) -> bool:
    return any(re.search(rf"\b{name}\b", each) for each in re.findall(r"{[^{}]*}", template))


def _with_keywords(call: str, keywords: Sequence[str]) -> str:
    """Adds them to the last call in the text."""
    if not keywords:
        return call
    head, _, tail = call.rpartition(")")
    return f"{head}{'' if head.endswith('(') else ', '}{', '.join(keywords)}){tail}"
