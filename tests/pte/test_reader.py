import random
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etdrift.errors import UserError
from etdrift.pte.flatbuffer import CorruptProgramError, Flatbuffer
from etdrift.pte.program import TensorSpec
from etdrift.pte.reader import parse_program, read_program
from tests.fuzz.mutations import other_words
from tests.fuzz.targets import read_pte
from tests.pte.programs import edited, healthy


def test_it_reads_what_executorch_wrote(tmp_path: Path) -> None:
    manager = healthy("delegated_views")
    (tmp_path / "model.pte").write_bytes(manager.buffer)
    program = read_program(tmp_path / "model.pte")
    method, plan = program.methods["forward"], manager.executorch_program.execution_plan[0]
    assert list(program.methods) == ["forward", "width"]
    assert method.inputs == (TensorSpec("float32", 4, (4, 8), (0, 1)),) * 2
    assert program.methods["width"].outputs == (None,)
    assert method.arenas == {1: plan.non_const_buffer_sizes[1]}
    assert method.kernel_calls["aten::fmod.Scalar_out"] == 1
    assert {delegate.backend for delegate in method.delegates} == {"XnnpackBackend"}
    blobs = {blob.data for blob in manager.executorch_program.backend_delegate_data}
    assert {bytes(delegate.blob) for delegate in method.delegates} == blobs


def test_dynamic_sizes_are_the_upper_bounds() -> None:
    spec = parse_program(healthy("dynamic_views").buffer).methods["forward"].inputs[0]
    assert spec == TensorSpec("float32", 4, (16, 8), (0, 1), dynamic=True)


def test_a_cut_file_names_both_sizes() -> None:
    data = healthy("cache").buffer
    with pytest.raises(
        CorruptProgramError, match=f"cut: its header says {len(data):,} bytes, and it has 1,000"
    ):
        parse_program(data[:1000])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"abc", "only 3 bytes"),
        (b"\0\0\0\0ET99", "bad magic"),
        (b"\0\0\0\0FT01", r"a \.ptd file"),
        (b"PK\x03\x04" + bytes(20), "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path: Path, data: bytes, message: str) -> None:
    (tmp_path / "model.pte").write_bytes(data)
    with pytest.raises(CorruptProgramError, match=rf"model\.pte is not a valid program: .*{message}"):
        read_program(tmp_path / "model.pte")


def test_what_is_no_file_is_the_users_error(tmp_path: Path) -> None:
    for path in (tmp_path, tmp_path / "missing.pte"):
        with pytest.raises(UserError, match=path.name):
            read_program(path)


def test_a_segment_outside_the_file() -> None:
    data = bytearray(healthy("cache").buffer)
    struct.pack_into("<QQ", data, 24, len(data), 0)
    with pytest.raises(CorruptProgramError, match=r"segment \d is outside the file"):
        parse_program(bytes(data))


def constant(plan: Any) -> Any:
    tensors = (value.val for value in plan.values if hasattr(value.val, "sizes"))
    return next(tensor for tensor in tensors if tensor.data_buffer_idx and not tensor.allocation_info)


def first_call(plan: Any) -> Any:
    return plan.chains[0].instructions[0].instr_args


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan.outputs.append(9999), "an output refers to value 9999"),
        (lambda plan: first_call(plan).args.append(-1), "instruction 0 refers to value -1"),
        (lambda plan: setattr(first_call(plan), "op_index", 99), "instruction 0 refers to operator 99"),
        (lambda plan: setattr(constant(plan), "data_buffer_idx", 99), "refers to constant 99"),
        (lambda plan: setattr(constant(plan), "sizes", [9999]), "is outside its segment"),
        (lambda plan: setattr(constant(plan), "sizes", [-1]), "impossible shape"),
        (lambda plan: setattr(constant(plan), "dim_order", [3]), "dim order"),
    ],
)
def test_damage_is_located(edit: Callable[[Any], object], message: str) -> None:
    with pytest.raises(CorruptProgramError, match=f"in method forward, .*{message}"):
        parse_program(edited("cache", edit))


def test_tables_that_repeat_without_end_are_refused() -> None:
    root = Flatbuffer(memoryview(healthy("views").buffer)).root()
    with pytest.raises(CorruptProgramError, match="repeat one another"):
        for _ in range(10**6):
            root.children(1)


def test_a_view_of_itself_gives_a_result() -> None:
    def edit(plan: Any) -> None:
        calls = (instruction.instr_args for instruction in plan.chains[0].instructions)
        view = next(call for call in calls if plan.operators[call.op_index].name.endswith("et_view"))
        view.args[0] = view.args[-1]

    read_pte(edited("dynamic_views", edit))


@given(st.sampled_from([b"", b"\x08\0\0\0ET12", b"\x28\0\0\0ET12eh00\x20\0\0\0"]), st.binary(max_size=200))
def test_any_bytes_give_a_result_or_a_clear_error(start: bytes, rest: bytes) -> None:
    read_pte(start + rest)


@pytest.mark.parametrize("name", ["cache", "cache_in_place", "cond", "dynamic_views", "lists", "scan"])
def test_a_short_run_of_the_fuzzer(name: str) -> None:
    """Any error that etdrift does not explain fails it. `make fuzz` is the long run."""
    draws = random.Random(0)
    for _ in range(80):
        read_pte(other_words(healthy(name).buffer, draws))


@given(st.data())
def test_any_cut_is_refused(data: st.DataObject) -> None:
    whole = healthy("cache").buffer
    with pytest.raises(CorruptProgramError, match=r"cut|empty"):
        parse_program(whole[: data.draw(st.integers(0, len(whole) - 1))])
