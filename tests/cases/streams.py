"""Models whose state is fed back, and one whose channels are uneven."""

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Integrator(nn.Module):
    """Its state keeps growing, so the last output lies beyond all the inputs."""

    def __init__(self):
        super().__init__()
        self.gain, self.head = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, frame, state):
        state = state + self.gain(frame).relu()
        return self.head(state), state


def integrator():
    frames = [(torch.randn(1, 4), torch.zeros(1, 4)) for _ in range(6)]
    return {"module": Integrator(), "inputs": frames, "feedback": {"state": 1}}


def plain_recipe(module, calibration):
    prepared = prepare_pt2e(module, XNNPACKQuantizer().set_global(get_symmetric_quantization_config()))
    for arguments in calibration:
        prepared(*arguments)
    return convert_pt2e(prepared)


def uneven():
    """Only a multiplication on each side of the hard swish can even its channels out."""
    first, last = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, groups=8)
    factors = torch.logspace(-0.5, 2, 8).reshape(8, 1, 1, 1)
    with torch.no_grad():
        first.weight.mul_(factors)
        last.weight.div_(factors)
    samples = [(torch.randn(1, 3, 8, 8),) for _ in range(4)]
    return {"module": nn.Sequential(first, nn.Hardswish(), last), "inputs": samples}


def lopsided():
    """Its features vary little around 1, so the errors of its coarse weights add up to an offset."""
    layer = nn.Linear(64, 8)
    with torch.no_grad():
        layer.weight[:, 0] = 10
    samples = [1 + 0.2 * torch.randn(4, 64) for _ in range(8)]
    for each in samples:
        each[:, 0] = 0
    return {"module": layer, "inputs": samples}
