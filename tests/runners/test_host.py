import pytest
import torch

from etdrift.runners.host.runner import _as_given

CONTIGUOUS, CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)
IMAGE = torch.arange(120.0).reshape(2, 3, 4, 5)


@pytest.mark.parametrize(
    ("sample", "declared", "passed"),
    [
        (IMAGE.to(memory_format=torch.channels_last), CONTIGUOUS, CHANNELS_LAST),
        (IMAGE, CHANNELS_LAST, CONTIGUOUS),
        (IMAGE[..., ::2], CONTIGUOUS, CONTIGUOUS),  # the bindings take no gaps
    ],
)
def test_a_sample_is_passed_in_its_own_layout(sample, declared, passed):
    given = _as_given(sample, declared)
    assert given.dim_order() == passed and given.equal(sample) and given.data_ptr() != sample.data_ptr()
