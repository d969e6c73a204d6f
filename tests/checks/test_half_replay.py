"""Products, replayed with their sums in float16."""

import pytest
import torch
from torch import nn

from etdrift.worker.reference.half_replay import HalfReplays
from etdrift.worker.reference.interpreter import Interpreter
from tests.checks.calling import Calling


def replayed(function, *inputs):
    """The result, and what gives its replay."""
    program, replays = torch.export.export(Calling(function), inputs), HalfReplays()

    def visit(node, value, values):
        replays.visit(node, value, values)
        return value

    (result,) = Interpreter(program).run(inputs, visit)
    return result, replays.get(program.graph.output_node().args[0][0])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nn.functional.linear, [(2, 3, 5), (4, 5), (4,)]),
        (nn.functional.linear, [(5,), (4, 5)]),
        (nn.functional.linear, [(3, 5), (5,)]),
        (torch.matmul, [(2, 1, 3, 5), (4, 5, 2)]),
        (torch.matmul, [(5,), (5,)]),
        (torch.matmul, [(5,), (2, 5, 3)]),
        (torch.matmul, [(3, 0), (0, 2)]),
        (torch.bmm, [(2, 3, 5), (2, 5, 4)]),
        (lambda *given: torch.addmm(*given, beta=2, alpha=3), [(4,), (3, 5), (5, 4)]),
        (torch.conv1d, [(3, 9), (4, 3, 2)]),
        (lambda *given: torch.conv1d(*given, stride=2, padding=1), [(2, 3, 9), (4, 3, 3), (4,)]),
        (lambda *given: torch.conv2d(*given, (2, 1), (0, 1), (1, 2), 2), [(2, 4, 7, 8), (6, 2, 3, 2), (6,)]),
        (lambda *given: torch.conv2d(*given, groups=3).relu_(), [(3, 5, 5), (6, 1, 3, 3)]),
    ],
)
def test_sums_that_need_no_rounding_are_torch_s(function, shapes):
    lots = torch.Generator().manual_seed(0)
    result, replay = replayed(
        function, *(torch.randint(-3, 4, shape, generator=lots).half() for shape in shapes)
    )
    assert torch.equal(replay(), result)


def test_a_large_sum_swallows_small_terms():
    terms = torch.tensor([[2048, 1, 1, -2048]]).half()
    result, replay = replayed(torch.mm, terms, torch.ones(4, 1).half())
    assert (result.item(), replay().item()) == (2, 0)


def test_float32_has_no_replay():
    assert replayed(torch.mm, torch.ones(2, 2), torch.ones(2, 2))[1] is None
