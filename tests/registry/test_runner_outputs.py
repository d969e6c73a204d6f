"""What a plug-in's runner returns is held to what the program declares."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from etdrift.errors import ProgramError
from etdrift.pte.program import TensorSpec
from etdrift.worker.execution import _as_declared
from etdrift.worker.tensors import values_digest

METHOD = SimpleNamespace(outputs=(TensorSpec("float32", 4, (4, 1000), (0, 1)), None))


@pytest.mark.parametrize("zeros", [np.zeros((4, 1000), np.float32), torch.zeros(4, 1000)])
def test_a_buffer_that_the_runner_reuses_is_copied_and_digested_whole(zeros):
    first = _as_declared([zeros, 3], METHOD)
    zeros[1, 500] = 1
    second = _as_declared((zeros, 3), METHOD)
    assert (first[0].dtype, first[0].sum(), first[1]) == (torch.float32, 0, 3)
    assert values_digest(first) != values_digest(second)


@pytest.mark.parametrize("outputs", [None, torch.zeros(2, 1000), [torch.zeros(1)], [0, torch.zeros(1), 3]])
def test_any_other_count_of_outputs_is_an_error(outputs):
    with pytest.raises(ProgramError, match="a list of the program's 2 outputs"):
        _as_declared(outputs, METHOD)
