"""Healthy inputs for each target, as ExecuTorch and Vela write them."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
from executorch.exir.backend.compile_spec_schema import CompileSpec

from etdrift.ethos_u import Simulator, weights
from etdrift.pte.streams import ETHOS_U
from tests.ethos_u import programs
from tests.ethos_u.programs import compiled, one_convolution, one_sum, one_table
from tests.pte.programs import HEALTHY, healthy

_NPUS = ("u55-64", "u65-512", "u85-256", "u85-1024")


def _programs() -> Iterator[bytes]:
    yield from (bytes(healthy(name).buffer) for name in HEALTHY)
    yield _with_delegate(compiled(one_sum))


def _with_delegate(blob: bytes) -> bytes:
    """A program in which every delegate is this Ethos-U blob."""
    file = deserialize_pte_binary(healthy("delegated_views").buffer)
    for delegate in file.program.execution_plan[0].delegates:
        delegate.id, delegate.processed.index = ETHOS_U, 0
        delegate.compile_specs = [CompileSpec("compile_flags", b"--memory-mode=Dedicated_Sram_512KB")]
    file.program.backend_delegate_data[0].data = blob
    return bytes(serialize_pte_binary(file))


def _blobs() -> Iterator[bytes]:
    everywhere = (
        programs.pooling,
        programs.arithmetic,
        programs.integers,
        programs.tables,
        programs.movement,
    )
    for npu in _NPUS[:3]:
        yield from (compiled(program, npu) for program in (one_convolution, one_sum, one_table, *everywhere))
    yield from (compiled(program, "u85-256") for program in programs.U85_ONLY)
    yield compiled(one_convolution, "u65-256", "Dedicated_Sram")
    yield compiled(programs.network, "u55-128", "Shared_Sram", "--optimise=Size")


def _convolution(g, depth, kernel, edit=None, dtype="int8", channels=16):
    return g.conv(g.input(1, 3, 3, channels, dtype=dtype), depth, kernel, edit=edit)


_CONVOLUTIONS = (
    one_convolution,
    partial(_convolution, depth=None, kernel=(3, 2)),
    partial(_convolution, depth=5, kernel=(2, 2), dtype="int16"),
    *(
        partial(_convolution, depth=32, kernel=(1, 1), edit=edit, channels=128)
        for edit in (np.sign, lambda w: w // 20, lambda w: w * (abs(w) > 120), programs.two_of_four)
    ),
)


def _weighted_blobs() -> Iterator[bytes]:
    yield from (compiled(program, npu) for program in _CONVOLUTIONS for npu in _NPUS)
    yield compiled(programs.compressible_weights, "u85-256")


def _weight_streams() -> Iterator[bytes]:
    return weight_streams(list(_weighted_blobs()))


def weight_streams(blobs: list[bytes]) -> Iterator[bytes]:
    for name in ("decode_standard", "decode_fast"):
        with mock.patch.object(weights, name, wraps=getattr(weights, name)) as decode:
            for blob in blobs:
                Simulator(blob).check()
        assert decode.called, f"no seed reaches {name}"
        yield from (call.args[1].to_bytes(3, "little") + call.args[0] for call in decode.call_args_list)


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "pte": _programs,
    "commands": _blobs,
    "weights": _weighted_blobs,
    "codecs": _weight_streams,
}
