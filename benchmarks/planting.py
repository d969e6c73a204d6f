"""Plants a fault in a graph on its way to a backend, as a wrong kernel or a wrong pass would."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg
from torch.nn import functional

from etdrift.worker.graphs import (
    arguments_of,
    dequantize_params,
    first_input,
    layer_name,
    op_name,
    quantize_params,
)

_FUSED = ("batch_norm", "relu", "relu6", "hardtanh")
_SPECS = {"tosa-fp": "TOSA-1.0+FP", "tosa-int": "TOSA-1.0+INT"}


class Site:
    """An operator, with those that a backend fuses into it."""

    def __init__(self, module: GraphModule, node: Node, healthy: dict[Node, Any]) -> None:
        self.module, self.node, self.healthy, self.chain = module, node, healthy, [node]
        while followers := [each for each in self.chain[-1].users if op_name(each) in _FUSED]:
            self.chain.append(followers[0])
        self.quantizer = next(filter(quantize_params, self.chain[-1].users), None)
        self.result: Tensor = healthy[self.chain[-1]]

    @cached_property
    def step(self) -> float:
        grid = self.quantizer and quantize_params(self.quantizer)
        return grid.scale if grid else 0.0

    @property
    def has_bias(self) -> bool:
        return len(self.node.all_input_nodes) == 3

    def edit(self, position: int, change: Callable[[Tensor], Tensor]) -> None:
        """Changes the real values of a constant argument, and keeps its quantization."""
        argument = self.node.all_input_nodes[position]
        values = change(self.healthy[argument].clone())
        if argument.op != "get_attr":
            scale = torch.as_tensor(map_arg(argument.args[1], self.healthy.get))
            scale = scale.reshape(-1, *[1] * (values.dim() - 1))
            values, argument = (values / scale).round(), first_input(argument)
            values = values.clamp(-127, 127) if self.healthy[argument].dtype == torch.int8 else values
        self.store(argument, values)

    def store(self, constant: Node, values: Tensor) -> None:
        path, _, name = str(constant.target).rpartition(".")
        owner = self.module.get_submodule(path)
        stored = values.to(getattr(owner, name).dtype).contiguous()
        is_parameter = isinstance(getattr(owner, name), torch.nn.Parameter)
        setattr(owner, name, torch.nn.Parameter(stored, requires_grad=False) if is_parameter else stored)

    def rewrite(self, node: Node, function: Callable[..., Tensor]) -> None:
        """`function` takes the operator, and then its arguments."""
        operator = node.target

        def planted(*args: Any, **kwargs: Any) -> Tensor:
            return function(operator, *args, **kwargs)

        node.target = planted

    def spoil(self, change: Callable[[Tensor], Tensor]) -> None:
        """Changes the result. It is quantized first, so that the operator itself is still delegated."""
        self.rewrite(
            self.chain[-1], lambda op, *args, **kwargs: change(_on_grid(op(*args, **kwargs), self.quantizer))
        )


def _on_grid(values: Tensor, like: Node | None) -> Tensor:
    if like is None:
        return values
    quantized = torch.ops.quantized_decomposed
    integers = quantized.quantize_per_tensor.default(values, *like.args[1:6])
    result: Tensor = quantized.dequantize_per_tensor.default(integers, *like.args[1:6])
    return result


def _scale(site: Site, factor: float) -> None:
    weight = site.node.all_input_nodes[1]
    if weight.op == "get_attr":
        site.edit(1, lambda values: values * factor)
    else:
        scales = weight.all_input_nodes[1]
        site.store(scales, site.healthy[scales] * factor)


def _shift(site: Site, steps: float) -> None:
    site.edit(2, lambda bias: bias + steps * site.step)


def _saturate(site: Site, share: float) -> None:
    highest = share * float(site.result.max())
    site.spoil(lambda values: values.clamp(max=highest))


def _one_channel(site: Site, share: float) -> None:
    def raised(bias: Tensor) -> Tensor:
        bias[-1] += share * float(site.result.std())
        return bias

    site.edit(2, raised)


def _border(site: Site, gain: float) -> None:
    gains = torch.ones(site.result.shape)
    gains[..., -1] = gain
    site.spoil(lambda values: values * gains)


def _padding(site: Site, share: float) -> None:
    source, options = first_input(site.node), arguments_of(site.node)
    rows, columns = options["padding"]
    value = share * float(site.healthy[source].std())

    def padded(op: Any, image: Tensor, weight: Tensor, bias: Tensor | None = None, *_: Any) -> Tensor:
        image = functional.pad(image, (columns, columns, rows, rows), value=value)
        image = _on_grid(image, source if dequantize_params(source) else None)
        result: Tensor = op(
            image, weight, bias, options["stride"], [0, 0], options["dilation"], options["groups"]
        )
        return result

    site.rewrite(site.node, padded)


def _transpose(site: Site, channels: float) -> None:
    def transposed(weight: Tensor) -> Tensor:
        count = int(min(channels, len(weight)))
        block = weight[:count] if weight.dim() > 2 else weight[: count + 1, : count + 1]
        block.copy_(block.transpose(-1, -2).clone())
        return weight

    site.edit(1, transposed)


def _stale(site: Site, count: float) -> None:
    """The last values still hold the first, from when the buffer was last used."""
    stale = torch.arange(site.result.numel()) >= site.result.numel() - count
    where, old = stale.reshape(site.result.shape), site.result.flatten().flip(0).reshape(site.result.shape)
    site.spoil(lambda values: torch.where(where, old, values))


def _half_sum(site: Site, bits: float) -> None:
    dtype = torch.float16 if bits == 11 else torch.bfloat16

    def narrowed(op: Any, *args: Any) -> Tensor:
        result: Tensor = op(*(each.to(dtype) if isinstance(each, Tensor) else each for each in args))
        return result.float()

    # XNNPACK drops the casts around a linear, which would leave no fault.
    site.edit(1, lambda weight: weight.to(dtype).float())
    site.rewrite(site.node, narrowed)


def _approximate(site: Site, gain: float) -> None:
    """The curve is a little too steep, as with a short polynomial or a coarse table."""
    source = first_input(site.node)
    grid = source if dequantize_params(source) else None
    site.rewrite(site.node, lambda op, values, *args: op(_on_grid(values * gain, grid), *args))


def _swap(site: Site, rows: float) -> None:
    """In the first rows, the product of keys and queries stands for that of queries and keys."""
    where = (torch.arange(site.result.shape[-2]) < rows)[:, None].expand(site.result.shape).contiguous()
    site.spoil(lambda values: torch.where(where, values.transpose(-1, -2), values))


def _weighted(site: Site) -> bool:
    return op_name(site.node) in ("conv2d", "linear")


def _square(tensor: Tensor) -> bool:
    return tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] > 1


@dataclass(frozen=True)
class Kind:
    plant: Callable[[Site, float], None]
    sizes: tuple[float, ...]
    fits: Callable[[Site], bool] = _weighted
    precision: str = ""  # int or fp32, when it is of one alone


KINDS = {
    "scale": Kind(_scale, (1.002, 1.02, 1.2)),
    "zero point": Kind(_shift, (1, -1, 3), lambda site: _weighted(site) and site.has_bias, "int"),
    "rounding": Kind(_shift, (-0.5, 0.5, -0.25), lambda site: _weighted(site) and site.has_bias, "int"),
    "saturation": Kind(_saturate, (0.95, 0.8, 0.5)),
    "one channel": Kind(_one_channel, (0.02, 0.1, 0.5), lambda site: _weighted(site) and site.has_bias),
    "border": Kind(_border, (0.97, 0.8, 0)),
    "padding": Kind(
        _padding,
        (0.05, 0.25, 1),
        lambda site: op_name(site.node) == "conv2d" and any(arguments_of(site.node)["padding"]),
    ),
    "transposed weights": Kind(
        _transpose,
        (1, 4, 999),
        lambda site: _weighted(site) and _square(site.healthy[site.node.all_input_nodes[1]]),
    ),
    "stale buffer": Kind(_stale, (1, 4, 16)),
    "float16 sum": Kind(_half_sum, (11, 8), precision="fp32"),
    "approximation": Kind(
        _approximate, (1.002, 1.02, 1.1), lambda site: op_name(site.node) in ("silu", "gelu", "softmax")
    ),
    "swapped operands": Kind(
        _swap, (1, 2, 999), lambda site: op_name(site.node) in ("matmul", "bmm") and _square(site.result)
    ),
}


@dataclass(frozen=True)
class Fault:
    """A target's `lower`. It notes where it planted, and whether that changed the layer's tensor."""

    kind: str
    size: float
    target: str
    seed: int
    note: Path

    def __call__(self, program: ExportedProgram) -> Any:
        module, (args, kwargs) = program.module(check_guards=False), program.example_inputs
        healthy, kind = _values(module, args), KINDS[self.kind]
        sites = (Site(module, node, healthy) for node in module.graph.nodes if node.op == "call_function")
        site = random.Random(self.seed).choice([each for each in sites if kind.fits(each)])
        layers = [layer_name(node) for node in site.chain]
        kind.plant(site, self.size)
        module.recompile()
        if not self.note.exists():  # the plain build comes first
            watched, last = site.quantizer or site.chain[-1], first_input(module.graph.output_node())
            grid = dequantize_params(last)
            changed = not torch.equal(_values(module, args)[watched], healthy[watched])
            self.note.write_text(
                json.dumps({"layers": layers, "changed": changed, "step": grid.scale if grid else 0})
            )
        spec = _SPECS.get(self.target)
        return to_edge_transform_and_lower(
            torch.export.export(module, args, kwargs, strict=False),
            partitioner=[TOSAPartitioner(TosaCompileSpec(spec)) if spec else XnnpackPartitioner()],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )


@torch.no_grad()
def _values(module: GraphModule, args: tuple[Any, ...]) -> dict[Node, Any]:
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(*args)
    return interpreter.env
