import functools
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules

from etdrift.checks.outputs.declared import check_declared_outputs
from etdrift.pte.flatbuffer import Flatbuffer
from tests.pte.programs import Function


def alike(x: torch.Tensor, y: torch.Tensor) -> Any:
    return x / y, x + y, x * y, x - y, y - x


def varied(x: torch.Tensor, y: torch.Tensor) -> Any:
    return torch.nn.functional.avg_pool2d(x, 2), x > y, x.sum(), (total := x + y), total.clone()


@functools.cache
def lowered(function: Callable[..., Any]) -> Any:
    exported = torch.export.export(Function(function), (torch.randn(1, 3, 4, 6), torch.randn(1, 3, 4, 6)))
    edge = to_edge_transform_and_lower(
        exported,
        partitioner=[TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    (module,) = get_lowered_backend_modules(edge.exported_program().graph_module)
    return module


def with_blob(module: Any, blob: bytes) -> Any:
    return SimpleNamespace(original_module=module.original_module, processed_bytes=blob)


def reordered(tosa: bytes, order: Sequence[int]) -> bytes:
    """Rewrites the block's list of outputs, whose entries are offsets from themselves to a name."""
    block = Flatbuffer(memoryview(tosa)).root().children(1)[0].children(1)[0]
    (start, _), steps = block._vector(4, 4), block.numbers(4, "I")
    data = bytearray(tosa)
    moved = [steps[old] + 4 * (old - new) for new, old in enumerate(order)]
    struct.pack_into(f"<{1 + len(order)}I", data, start - 4, len(order), *moved)
    return bytes(data)


def vela_stream(outputs: Sequence[tuple[tuple[int, ...], int]]) -> bytes:
    table = struct.pack("<i", len(outputs))
    for shape, item_bytes in outputs:
        table += struct.pack("<9i", *(1,) * (6 - len(shape)), *shape, item_bytes, 0, 1)
    blocks = {b"vela_bin_stream": b"", b"cmd_data": b"outputs", b"outputs": table}
    return b"".join(
        struct.pack("<16sI12x", name, len(data)) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


@pytest.mark.parametrize("function", [alike, varied])
def test_a_healthy_blob_passes(function: Callable[..., Any]) -> None:
    assert check_declared_outputs(lowered(function), None) is None


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [(alike, 0, 1), (alike, 1, 2), (alike, 3, 4), (varied, 0, 2), (varied, 1, 3)],
)
def test_exchanged_outputs_are_mapped(function: Callable[..., Any], first: int, second: int) -> None:
    module, order = lowered(function), list(range(5))
    order[first], order[second] = second, first
    message = check_declared_outputs(with_blob(module, reordered(module.processed_bytes, order)), None)
    assert message == (
        f"in its TOSA, output {first} holds what should be output {second}, "
        f"and output {second} holds what should be output {first}"
    )


def test_a_missing_output_and_one_of_another_size() -> None:
    module = lowered(varied)
    messages = [
        check_declared_outputs(with_blob(module, reordered(module.processed_bytes, order)), None)
        for order in ([0, 1, 2, 3], [0, 1, 0, 3, 4])
    ]
    assert messages == [
        "in its TOSA, there are 4 outputs, where the partition has 5",
        "in its TOSA, output 2 has shape (1, 3, 2, 3), where the partition's has ()",
    ]


def test_vela_and_the_tosa_that_it_was_given_are_both_checked() -> None:
    module = lowered(varied)
    outputs = [((3, 2, 3), 4), ((3, 4, 6), 1), ((), 4), ((3, 4, 6), 4), ((3, 4, 6), 4)]
    right, wrong = (with_blob(module, vela_stream(o)) for o in (outputs, [*outputs[1::-1], *outputs[2:]]))
    tosa = module.processed_bytes
    assert check_declared_outputs(right, tosa) is None
    assert str(check_declared_outputs(wrong, tosa)).startswith("in Vela's command stream, output 0 holds")
    assert str(check_declared_outputs(right, reordered(tosa, [1, 0, 2, 3, 4]))).startswith("in its TOSA")


def test_another_backends_blob_is_left_alone() -> None:
    assert check_declared_outputs(with_blob(lowered(alike), b"\0\0\0\0XH00"), None) is None
