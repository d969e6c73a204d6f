"""A file hides which values are views and which a delegate's results. No sound plan may be misread."""

import random

import pytest

from etdrift.pte.lifetimes import planned_tensors
from etdrift.pte.plan import check_plan
from etdrift.pte.program import (
    Action,
    ArenaOffset,
    Instruction,
    Method,
    MethodBody,
    Program,
    TensorSpec,
    TensorValue,
)

SLOT_BYTES = 64
# Two shapes that fill a slot alike, as in a transformer, and one that takes a part of it.
SPECS = [TensorSpec("float32", 4, (16,), (0,))] * 2 + [TensorSpec("bool", 1, (16,), (0,))]


def sound_body(seed):
    """Kernels, delegates and static views at random, planned first-fit as ExecuTorch does."""
    draw = random.Random(seed)
    bases, spans, instructions = [0], {0: [-1, -1]}, []
    while len(instructions) < 12:
        recent = range(len(bases))[-6:]
        if draw.random() < 0.2:
            bases.append(bases[draw.choice(recent)])
            continue
        index, delegated = len(instructions), draw.random() < 0.5
        operands = draw.sample(recent, min(len(recent), draw.randint(1, 3)))
        results = list(range(len(bases), len(bases) + (draw.randint(1, 3) if delegated else 1)))
        bases += results
        spans |= {value: [index, index] for value in results}
        for value in operands:
            spans[bases[value]][1] = index
        if delegated:
            instructions.append(Instruction(Action.DELEGATE, "Backend", (*operands, *results)))
        else:
            instructions.append(Instruction(Action.KERNEL, "aten::mm.out", (*operands, *results, *results)))
    tensors = {}
    for value, (first, _) in spans.items():
        taken = {tensors[other].place.offset for other in tensors if spans[other][1] >= first}
        offset = next(each for each in range(0, 99 * SLOT_BYTES, SLOT_BYTES) if each not in taken)
        tensors[value] = TensorValue(draw.choice(SPECS), ArenaOffset(1, offset), stored=False, name="")
    tensors = {value: tensors[base] for value, base in enumerate(bases)}
    return MethodBody(inputs=(0,), outputs=tuple(results), tensors=tensors, instructions=instructions)


def faults(body):
    planned = planned_tensors(body, spend=lambda _: None)
    method = Method("forward", (), (), {1: 99 * SLOT_BYTES}, planned, (), body)
    return [fault.message for fault in check_plan(Program({"forward": method}, 0, 0))]


@pytest.mark.parametrize("batch", range(4))
def test_a_sound_plan_has_no_fault(batch):
    for seed in range(500 * batch, 500 * (batch + 1)):
        assert faults(sound_body(seed)) == [], seed
