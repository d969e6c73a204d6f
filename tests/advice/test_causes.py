import pytest
import torch

from etdrift.worker.advice.session import TensorProfile, unlike_calibration
from etdrift.worker.graphs import QuantParams

VALUES = torch.linspace(-1, 1, 8 * 50).reshape(50, 8).T[None]


def cause(values, reach):
    profile = TensorProfile(QuantParams(reach / 127, 0, -127, 127, torch.int8), (1, -1))
    profile.add(values)
    return profile.cause()


def test_a_tensor_that_fits_its_range_has_no_cause():
    assert cause(VALUES, 1) is None


def test_an_outlier_channel_is_named():
    values = VALUES.clone()
    values[:, 3] *= 100
    assert cause(values, 100).startswith("an outlier channel: 3 reaches 98.5, 99 times")


def test_clipping_gives_the_range():
    assert "outside the calibrated [-0.5, 0.5], at sizes up to 1" in cause(VALUES, 0.5)


@pytest.mark.parametrize(
    ("calibration", "unlike"), [(VALUES.flip(1) * 1.2, False), (VALUES * 255, True), (VALUES + 3, True)]
)
def test_calibration_data_unlike_the_inputs(calibration, unlike):
    assert len(list(unlike_calibration(["x", "n"], [[VALUES, 1]], [[calibration, 1]]))) == unlike
