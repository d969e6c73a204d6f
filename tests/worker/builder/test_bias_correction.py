"""After the correction, a quantized layer's channels have the means of the float one's."""

import pytest
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import etdrift
from etdrift.worker.builder.bias_correction import correct_biases, own_biases
from etdrift.zoo.rows import Block
from tests.support import model, run_suite, write_suite


def coarse(layer):
    with torch.no_grad():
        layer.weight.flatten(1)[:, 0] = 10
    return layer


def prepared_with(module, samples, **options):
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**options))
    prepared = prepare_pt2e(torch.export.export(module, samples[0]).module(check_guards=False), quantizer)
    for each in samples:
        prepared(*each)
    return prepared


@pytest.mark.parametrize(
    ("make", "shape", "axes", "options"),
    [
        (lambda: coarse(nn.Linear(64, 8)), (2, 9, 64), (0, 1), {"is_per_channel": True}),
        (lambda: coarse(nn.Linear(64, 8)), (16, 64), (0,), {"is_per_channel": True, "is_dynamic": True}),
        (
            lambda: nn.Sequential(
                coarse(nn.Conv2d(8, 8, 3, padding=1)), nn.ReLU(), coarse(nn.Conv2d(8, 6, 3))
            ),
            (1, 8, 9, 9),
            (0, 2, 3),
            {},
        ),
    ],
    ids=["tokens", "dynamic", "two convolutions"],
)
@torch.no_grad()
def test_the_means_are_those_of_the_float_model(make, shape, axes, options):
    torch.manual_seed(0)
    module, samples = make(), [(1 + torch.rand(shape),) for _ in range(12)]
    wanted = torch.cat([module(*each) for each in samples])

    def offset(corrects):
        prepared = prepared_with(module, samples, **options)
        if corrects:
            correct_biases(prepared, samples)
        converted = convert_pt2e(prepared)
        return (torch.cat([converted(*each) for each in samples]) - wanted).mean(axes).abs().max()

    assert offset(True) < offset(False) / 5
    assert torch.equal(torch.cat([module(*each) for each in samples]), wanted)


@torch.no_grad()
def test_state_and_a_shared_bias_are_left_alone():
    def forward(block, x):
        return block.own(block.twice(block.twice(x)) + block.total.add_(x))

    module, samples = Block(forward, twice=nn.Linear(4, 4), own=nn.Linear(4, 4)), [(torch.ones(1, 4),)]
    module.register_buffer("total", torch.zeros(1, 4))
    prepared = prepared_with(module, samples)
    state = prepared.total.clone()
    correct_biases(prepared, samples)
    assert list(own_biases(prepared).values()) == ["own.bias"] and torch.equal(prepared.total, state)


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["xnnpack-int8", "ethos-u55-128"])
def test_a_corrected_program_passes_and_is_nearer_to_eager(tmp_path, target):
    targets = [target, {"name": "corrected", "extends": target, "quantization": {"correct_bias": True}}]
    models = [model("streams.py:lopsided", target, "corrected")]
    ran = run_suite(tmp_path, models=models, targets=targets, checks=["layers"])
    ran.assert_healthy("lopsided", target="corrected")
    stock, corrected = (ran.case("lopsided", target=each) for each in (target, "corrected"))
    assert corrected["float_sqnr_db"] > stock["float_sqnr_db"] + 8


@pytest.mark.thorough
def test_advice_corrects_the_biases_before_it_raises_a_layer(tmp_path):
    suite = write_suite(tmp_path, models=[model("streams.py:lopsided", "xnnpack-int8")])
    advice = etdrift.advise(suite, float_sqnr_db=18)
    assert advice.met and "correct_bias: true" in advice.to_yaml() and not advice.quantization["skip"]
    assert advice.after.pte_bytes == advice.before.pte_bytes
