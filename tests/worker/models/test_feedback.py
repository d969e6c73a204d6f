"""A streaming model's outputs come back as its inputs."""

import numpy as np
import pytest
import torch

from etdrift.case import ModelSpec, Source
from etdrift.errors import UserError
from etdrift.worker.models.exported_method import sources
from etdrift.worker.models.loading import load_model
from tests.support import CASES, model, run_suite


def loaded(**keys):
    spec = ModelSpec("m", Source("code", str(CASES / "streams.py"), "integrator"), **keys)
    return sources(load_model(spec, CASES), half=False, channels_last=False)[0]


def test_each_sample_gets_the_state_of_the_step_before():
    method, state = loaded(), torch.zeros(1, 4)
    for sample in method.calibration:
        assert torch.equal(sample.args[1], state)
        state = method.module(*sample.args)[1].detach()
    assert method.sequence and state.any()


def test_a_data_file_needs_only_the_frames(tmp_path):
    np.save(tmp_path / "frames.npy", frames := np.ones((3, 4), np.float32))
    samples = loaded(inputs=tmp_path / "frames.npy").samples
    assert [each.args[0].tolist() for each in samples] == frames[:, None].tolist()
    assert not samples[0].args[1].any() and torch.equal(samples[2].args[1], 2 * samples[1].args[1])


@pytest.mark.parametrize(
    ("feedback", "words"),
    [
        ({"stat": "1"}, "the model's inputs are frame, state. Did you mean `state`"),
        ({"state": "2"}, "the model's outputs are 0, 1"),
        ({"state": "0"}, r"float32\[1, 2\], into the input `state`, which is float32\[1, 4\]"),
    ],
)
def test_a_wrong_pair_is_refused(feedback, words):
    with pytest.raises(UserError, match=words):
        loaded(feedback=feedback)


@pytest.mark.thorough
def test_an_int8_state_has_one_scale_or_the_case_fails(tmp_path):
    ours = {"name": "ours", "extends": "xnnpack-int8", "io": "int8"}
    theirs = ours | {"name": "theirs", "quantize": f"{CASES}/streams.py:plain_recipe"}
    models = [model("streams.py:integrator", "ours", "theirs")]
    expected = [{"target": "theirs", "kind": "mismatch", "reason": "planted"}]
    ran = run_suite(tmp_path, models=models, targets=[ours, theirs], checks=["layers"], expected=expected)
    scales = {
        row["name"]: (row["scale"], row["zero_point"]) for row in ran.rows("io", "integrator", target="ours")
    }
    assert ran.case("integrator", target="ours")["status"] == "pass" and scales["state"] == scales["1"]
    failure = ran.failure("integrator", target="theirs")
    assert (failure["stage"], failure["code"]) == ("quantize", "feedback") and "`state`" in failure["message"]
    assert "dB over 6 steps" in ran.stdout
