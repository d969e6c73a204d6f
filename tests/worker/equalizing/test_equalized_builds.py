"""Equalizing, through real builds."""

import pytest

from tests.support import model, run_suite

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("target", ["xnnpack-int8", "ethos-u55-128"])
def test_an_equalized_program_passes_and_is_nearer_to_eager(tmp_path, target):
    targets = [target, {"name": "even", "extends": target, "quantization": {"equalize": True}}]
    ran = run_suite(
        tmp_path, models=[model("streams.py:uneven", target, "even")], targets=targets, checks=["layers"]
    )
    ran.assert_healthy("uneven", target="even")
    stock, even = (ran.case("uneven", target=each) for each in (target, "even"))
    assert even["float_sqnr_db"] > stock["float_sqnr_db"] + 12 and even["cpu_ops"] == stock["cpu_ops"]
