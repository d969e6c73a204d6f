"""A small ExecuTorch runtime. A runner for real hardware would send the file to a board instead."""

from collections.abc import Sequence
from typing import Any

import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type, stride_from_dim_order

from etdrift.plugin.toolchain import ProgramError, Runner
from etdrift_toy.runner import accelerator


class ToyRunner(Runner):
    def call(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        program = deserialize_pte_binary(self.program_path.read_bytes()).program
        plan = next(each for each in program.execution_plan if each.name == method)
        values = _load_values(program, plan)
        for index, given in zip(plan.inputs, inputs, strict=True):
            values[index].copy_(given)
        for step in (each.instr_args for each in plan.chains[0].instructions):
            if isinstance(step, schema.DelegateCall):
                blob = program.backend_delegate_data[plan.delegates[step.delegate_index].processed.index].data
                accelerator.execute(blob, [values[each].numpy() for each in step.args], self.options["trace"])
            elif isinstance(step, schema.KernelCall):
                _call_kernel(plan.operators[step.op_index], [values[each] for each in step.args])
            else:
                raise ProgramError("toy-sim cannot execute control flow", code="control flow")
        return [values[index].clone() for index in plan.outputs]


def _load_values(program: schema.Program, plan: schema.ExecutionPlan) -> list[Any]:
    arenas = [torch.zeros(size, dtype=torch.uint8) for size in plan.non_const_buffer_sizes]
    values: list[Any] = []
    for value in (each.val for each in plan.values):
        if isinstance(value, schema.Tensor):
            if place := value.allocation_info:
                memory = arenas[place.memory_id][place.memory_offset :]
            else:
                stored = bytearray(program.constant_buffer[value.data_buffer_idx].storage)
                memory = torch.frombuffer(stored, dtype=torch.uint8)
            strides = stride_from_dim_order(value.sizes, list(value.dim_order))
            values.append(memory.view(get_scalar_type(value.scalar_type)).as_strided(value.sizes, strides))
        elif isinstance(value, schema.IntList | schema.TensorList):
            values.append([values[index] for index in value.items])
        else:
            values.append(next(iter(vars(value).values()), None))
    return values


def _call_kernel(operator: schema.Operator, arguments: list[Any]) -> None:
    namespace, name = operator.name.split("::")
    kernel = getattr(getattr(getattr(torch.ops, namespace), name), operator.overload)
    # The last argument is where the runtime keeps the kernel's result.
    kernel(**{each.name: value for each, value in zip(kernel._schema.arguments, arguments, strict=False)})
