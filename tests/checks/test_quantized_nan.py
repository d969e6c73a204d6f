from unittest.mock import Mock

import pytest
import torch

from etdrift.case import Tolerances
from etdrift.checks.layers.statistics import Expectation, TapStatistics
from etdrift.compare.limits import Conditioning
from etdrift.worker.graphs import QuantParams


@pytest.mark.parametrize(("runtime", "passes"), [([10, 127, 30], True), ([10, 0, 127], False)])
def test_a_nan_may_be_quantized_to_anything_and_its_neighbours_may_not(runtime, passes):
    tap = Mock(
        layer="div",
        random=False,
        qparams=QuantParams(0.1, 0, -128, 127, torch.int8),
        operators=frozenset({"div"}),
    )
    expected = Expectation(
        torch.tensor([10, 0, 30], dtype=torch.int8), Conditioning(), torch.tensor([1, torch.nan, 3])
    )
    statistics = TapStatistics(tap, "forward", Tolerances())
    statistics.add_local([torch.tensor(runtime, dtype=torch.int8)], expected, 0)
    assert statistics.worst.score.passed is passes
