"""Files that made a reader fail obscurely, or that ask for far more work than their size explains."""

import struct
from collections.abc import Callable
from typing import Any

import pytest
from executorch.exir import schema

from etdrift.errors import NotSimulatedError
from etdrift.pte import streams
from etdrift.pte.flatbuffer import CorruptProgramError
from etdrift.pte.reader import Storage, parse_program
from etdrift.pte.staging import stage_method
from tests.pte.programs import edited, healthy

Edit = Callable[[Any], object]


def stage(data: bytes) -> None:
    stage_method(data, parse_program(data).methods["forward"])


def long_list(plan: Any) -> int:
    plan.values.append(schema.EValue(schema.TensorList([plan.inputs[0]] * 1000)))
    return len(plan.values) - 1


def add_often(plan: Any, call: Any) -> None:
    plan.chains[0].instructions += [schema.Instruction(call)] * 200


def doubling_moves(plan: Any) -> None:
    add_often(plan, schema.MoveCall(plan.inputs[0], plan.inputs[0]))


@pytest.mark.parametrize(
    "edit",
    [
        lambda plan: plan.outputs.extend([long_list(plan)] * 1000),
        lambda plan: add_often(plan, schema.FreeCall(long_list(plan))),
        lambda plan: add_often(plan, schema.KernelCall(0, [long_list(plan)])),
        doubling_moves,
    ],
)
def test_work_that_multiplies_is_refused(edit: Edit) -> None:
    with pytest.raises(CorruptProgramError, match="repeat one another"):
        parse_program(edited("views", edit))


def test_a_name_that_would_fill_every_message() -> None:
    with pytest.raises(CorruptProgramError, match="has 5,000 characters"):
        parse_program(edited("views", lambda plan: setattr(plan.operators[0], "name", "x" * 5000)))


def test_segments_that_overlap() -> None:
    data = bytearray(healthy("delegated_views").buffer) + bytes(10_000)
    storage = Storage(memoryview(bytes(data)))
    for segment in storage.root.children(4):
        if at := segment._field(1):
            struct.pack_into("<Q", data, at, 10_000)
    with pytest.raises(CorruptProgramError, match="segments and blobs overlap"):
        parse_program(bytes(data))


def test_a_blob_is_checked_once_however_often_it_is_called(monkeypatch: pytest.MonkeyPatch) -> None:
    def edit(plan: Any) -> None:
        plan.delegates[0].id = streams.ETHOS_U
        add_often(plan, schema.DelegateCall(0, []))

    loaded, load = [], streams.Simulator
    monkeypatch.setattr(streams, "Simulator", lambda blob, *rest: loaded.append(blob) or load(blob, *rest))
    errors = list(streams.check_streams(parse_program(edited("delegated_views", edit))))
    assert "no Ethos-U blob" in str(errors[0])
    assert len(loaded) == 1


@pytest.mark.parametrize("args", [lambda plan: [], lambda plan: [long_list(plan), plan.inputs[0]]])
def test_a_view_of_no_tensor(args: Edit) -> None:
    def edit(plan: Any) -> None:
        plan.operators.append(schema.Operator("executorch_prim::et_view", "default"))
        call = schema.KernelCall(len(plan.operators) - 1, args(plan))
        plan.chains[0].instructions.append(schema.Instruction(call))

    with pytest.raises(CorruptProgramError, match="is a view, and does not take and return a tensor"):
        stage(edited("views", edit))


@pytest.mark.parametrize(
    "edit",
    [
        lambda plan: plan.non_const_buffer_sizes.append(1 << 31),
        lambda plan: setattr(plan.values[plan.inputs[0]].val, "sizes", [1 << 30, 1 << 30]),
    ],
)
def test_an_arena_too_large_to_stage(edit: Edit) -> None:
    with pytest.raises(NotSimulatedError, match="2 GiB"):
        stage(edited("unplanned_io", edit))


def test_a_field_that_only_staging_follows() -> None:
    """It copies the fields that a later release adds, without knowing them."""
    data = bytearray(healthy("views").buffer)
    root = Storage(memoryview(bytes(data))).root
    fields = [(root._field(field) or root.position) - root.position for field in range(root.fields)]
    fields += [0] * (20 - len(fields)) + [len(data) - root.position]
    data += struct.pack("<I", 1 << 30)
    struct.pack_into("<i", data, root.position, root.position - len(data))
    data += struct.pack(f"<HH{len(fields)}H", 4 + 2 * len(fields), 0, *fields)
    with pytest.raises(CorruptProgramError, match="cut or damaged"):
        stage(bytes(data))
