from collections.abc import Callable
from typing import Any

import pytest
import torch
from executorch.exir import schema
from executorch.runtime import Runtime

from etdrift.pte.plan import PlanFault, check_plan
from etdrift.pte.reader import parse_program
from tests.pte.programs import HEALTHY, Function, edited, healthy, lower


def faults_after(name: str, edit: Callable[[Any], object]) -> list[PlanFault]:
    return check_plan(parse_program(edited(name, edit)))


def result_of(plan: Any, operator: str, occurrence: int = 0) -> Any:
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    kernels = [call for call in calls if isinstance(call, schema.KernelCall)]
    matching = [call for call in kernels if plan.operators[call.op_index].name == operator]
    return plan.values[matching[occurrence].args[-1]].val


def put(tensor: Any, over: Any, shift: int = 0) -> None:
    place = over.allocation_info
    tensor.allocation_info = schema.AllocationDetails(place.memory_id, place.memory_offset_low + shift, 0)


def delegate_calls(plan: Any) -> list[Any]:
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    return [call for call in calls if isinstance(call, schema.DelegateCall)]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_has_no_fault(name: str) -> None:
    program = parse_program(healthy(name).buffer)
    assert program.methods["forward"].planned
    assert check_plan(program) == []


def test_a_short_arena() -> None:
    def shorten(plan: Any) -> None:
        plan.non_const_buffer_sizes[1] -= 1

    faults = faults_after("views", shorten)
    assert {fault.code for fault in faults} == {"outside_arena"}
    assert "ends outside arena 1" in faults[0].message


@pytest.mark.parametrize(
    "place", [(7, 0, 0), (0, 0, 0), (1, 0, 1)], ids=["no arena", "reserved", "past 4 GB"]
)
def test_an_output_outside_every_arena(place: tuple[int, int, int]) -> None:
    def move(plan: Any) -> None:
        plan.values[plan.outputs[0]].val.allocation_info = schema.AllocationDetails(*place)

    (fault,) = faults_after("views", move)
    assert fault.code == "outside_arena"
    assert fault.message.startswith("forward: output 0")


OVERLAPS: dict[str, tuple[str, Callable[[Any], None]]] = {
    "two inputs": ("views", lambda p: put(p.values[p.inputs[1]].val, p.values[p.inputs[0]].val)),
    "two outputs": ("views", lambda p: put(p.values[p.outputs[1]].val, p.values[p.outputs[0]].val, 4)),
    "an operand used later": ("views", lambda p: put(result_of(p, "aten::mul"), result_of(p, "aten::add"))),
    "a shifted operand": ("views", lambda p: put(result_of(p, "aten::sin"), result_of(p, "aten::mul"), 4)),
    "a view's base": (
        "dynamic_views",
        lambda p: put(result_of(p, "aten::cos"), result_of(p, "aten::sin"), 4),
    ),
    "a list's member": ("lists", lambda p: put(result_of(p, "aten::cat"), result_of(p, "aten::exp"))),
    "a buffer": ("cache", lambda p: put(result_of(p, "aten::cos"), result_of(p, "aten::copy_"))),
    "a branch's result": ("cond", lambda p: put(result_of(p, "aten::exp", 1), result_of(p, "aten::mul"))),
    "a loop's next turn": ("map", lambda p: put(result_of(p, "aten::sin"), result_of(p, "aten::exp"))),
    "a delegate's input": (
        "delegated_views",
        lambda p: put(p.values[delegate_calls(p)[0].args[-1]].val, p.values[p.inputs[1]].val),
    ),
}


@pytest.mark.parametrize("victim", OVERLAPS)
def test_a_write_over_a_live_tensor(victim: str) -> None:
    assert "overlap" in {fault.code for fault in faults_after(*OVERLAPS[victim])}


def test_a_base_that_only_its_static_view_keeps_alive() -> None:
    def plant(plan: Any) -> None:
        put(result_of(plan, "aten::cos"), result_of(plan, "aten::sin"), 4)

    assert any("overlaps the result of aten::sin" in fault.message for fault in faults_after("views", plant))


@pytest.mark.parametrize(("over_input", "codes"), [(False, set()), (True, {"overlap"})])
def test_scratch_of_a_delegate(over_input: bool, codes: set[str]) -> None:
    def add_scratch(plan: Any) -> None:
        place = schema.AllocationDetails(1, plan.non_const_buffer_sizes[1], 0)
        plan.non_const_buffer_sizes[1] += 64
        for call in delegate_calls(plan):
            input_place = plan.values[plan.inputs[0]].val.allocation_info
            call.scratch = [schema.DelegateScratch(input_place if over_input else place, 64)]

    assert {fault.code for fault in faults_after("delegated_views", add_scratch)} == codes


@pytest.mark.parametrize(
    ("name", "operator", "sizes"),
    [
        ("dynamic_views", "aten::add", [4, 8]),
        ("lists", "aten::mm", [4, 2]),
        ("lists", "aten::permute_copy", [8, 2]),
    ],
)
def test_a_result_planned_too_small(name: str, operator: str, sizes: list[int]) -> None:
    def shrink(plan: Any) -> None:
        result_of(plan, operator).sizes = sizes

    fault, *_ = faults_after(name, shrink)
    assert fault.code == "result_too_small"
    assert f"the result of {operator}" in fault.message


def two_branches(x: torch.Tensor, y: torch.Tensor) -> Any:
    first = torch.cond(x.sum() > 0, lambda a, b: a + b, lambda a, b: a - b, (x, y))
    return first - torch.cond(y.sum() > 0, lambda a, b: a * b, lambda a, b: a * a, (x, y))


def view_of_a_branch(x: torch.Tensor, y: torch.Tensor) -> Any:
    return torch.cond(x.sum() > 0, lambda a, b: a + b, lambda a, b: a - b, (x, y)).view(8, 4).sin()


@pytest.mark.parametrize(
    ("function", "config", "codes"),
    [
        (two_branches, {}, {"overlap"}),
        (view_of_a_branch, {}, {"never_written"}),
        (view_of_a_branch, {"remove_view_copy": False}, set()),
    ],
)
def test_executorchs_own_plans_are_faulted_when_they_compute_wrongly(
    function: Callable[..., Any], config: dict[str, Any], codes: set[str]
) -> None:
    data, inputs = lower(function, **config).buffer, (torch.full((4, 8), 0.5), torch.full((4, 8), 0.25))
    program = Runtime.get().load_program(data)
    (output,) = program.load_method("forward").execute(inputs)
    assert torch.allclose(output, Function(function)(*inputs)) == (not codes)
    assert {fault.code for fault in check_plan(parse_program(data))} == codes
