"""Models, recipes and lowerings that test what the reference is, and what a default lowering does."""

import torch
from corners import Function
from executorch.exir import to_edge_transform_and_lower
from recipes import per_channel
from torch import nn
from torch.nn import functional


def _drawn(module, *shapes):
    return {"module": module, "inputs": [tuple(map(torch.randn, shapes)) for _ in range(3)]}


def linear_tanh():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh()), (torch.randn(4, 8),)


def clamps_weights(program):
    program.state_dict["0.weight"].data.clamp_(-0.05, 0.05)
    return to_edge_transform_and_lower(program).to_executorch()


def scaled_linear():
    return _drawn(Function(lambda m, x: m.fc(x) * 3, fc=nn.Linear(8, 8)), (4, 8))


def folds_the_scale(program, factor=3):
    """Right, and in place."""
    for name in ("fc.weight", "fc.bias"):
        program.state_dict[name].data.mul_(factor)
    (scale,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)
    scale.update_arg(1, 1)
    program.graph_module.recompile()
    return to_edge_transform_and_lower(program).to_executorch()


def folds_a_wrong_scale(program):
    return folds_the_scale(program, 3.001)


def offset_group_norm(mean=300):
    """The portable kernel takes the variance as the difference of two large numbers."""
    return nn.Sequential(nn.GroupNorm(2, 4)), (torch.randn(1, 4, 8, 8) + mean,)


def half_warp():
    """Eager rounds the coordinates to float16, and the portable kernel does not."""
    module = Function(lambda _, x, grid: functional.grid_sample(x, grid, align_corners=False))
    return module, (torch.randn(1, 2, 48, 48).half(), (torch.rand(1, 8, 8, 2) * 1.8 - 0.9).half())


def reused_conv():
    """One convolution is used twice, and normalized on one path."""
    norm = nn.BatchNorm2d(6)
    nn.init.constant_(norm.weight, 1.2)
    module = Function(lambda m, x, y: (m.norm(m.conv(x)), m.conv(y)), conv=nn.Conv2d(3, 6, 3), norm=norm)
    return _drawn(module, (1, 3, 8, 8), (1, 3, 8, 8))


def two_norms(followed=False):
    """torchao folds the first norm, and drops the second."""
    layers = [nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.BatchNorm1d(4)]
    for norm in layers[1:]:
        nn.init.constant_(norm.weight, 1.5)
    return _drawn(nn.Sequential(*layers, *[nn.Tanh()] * followed), (1, 4, 4))


def twice_read_conv():
    """The norm is folded into a convolution whose result another layer reads too."""

    def forward(m, x):
        shared = m.conv(x)
        return m.tanh(shared), m.norm(shared)

    norm = nn.BatchNorm2d(4)
    nn.init.constant_(norm.weight, 1.5)
    return _drawn(Function(forward, conv=nn.Conv2d(4, 4, 3), norm=norm, tanh=nn.Tanh()), (1, 4, 4, 4))


def two_linears():
    return _drawn(
        nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)), (4, 8)
    )


def equalizes(module, calibration, bias=True):
    """Moves a scale across the second ReLU, which changes two layers and not the model."""
    scales = torch.linspace(0.5, 2, 8)
    module.get_parameter("2.weight").data.div_(scales[:, None])
    module.get_parameter("2.bias").data.div_(scales if bias else 1)
    module.get_parameter("4.weight").data.mul_(scales)
    return per_channel(module, calibration)


def forgets_the_bias(module, calibration):
    return equalizes(module, calibration, bias=False)


def trains_first(module, calibration):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    module(*calibration[0]).square().mean().backward()
    optimizer.step()
    return per_channel(module, calibration)


def add_then_sub():
    """Both operators take their scale from `x`, so Arm skips the rounding between them."""
    return _drawn(Function(lambda _, x: x.clamp(0, 2) + 0.5 - x), (1, 4, 5, 13))


def chained_sums():
    """The same, three times in a row."""
    return _drawn(
        Function(lambda _, x, y: x.sigmoid() + x - y.tanh() * 0.5 - x + y.tanh() - x), (4, 33), (4, 33)
    )


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        n = x.shape[0]
        windows = self.mix(x.reshape(n, 2, 2, 2, 2, 4).permute(0, 1, 3, 2, 4, 5).reshape(n * 4, 4, 4))
        near, far = windows.reshape(n, 16, 4).split([12, 4], 1)
        return near.mean(1) + far.mean(1)


def windowed_batch():
    inputs = [(torch.randn(n, 4, 4, 4),) for n in (2, 3, 1)]
    shapes = ({0: torch.export.Dim("n", min=1, max=4)},)
    return {"module": Windows(), "inputs": inputs, "dynamic_shapes": shapes}


def dynamic_cell():
    """Its only sample has the example's size, which is the one that the program is left with."""
    shapes = ({0: torch.export.Dim("n", max=8)},)
    return {"module": nn.LSTMCell(8, 6), "inputs": [(torch.randn(3, 8),)], "dynamic_shapes": shapes}


def linear_token_norm():
    """The Linear's width happens to equal the count of tokens."""
    return _drawn(nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6)), (2, 6, 5))


def conv_softmax():
    return _drawn(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softmax(3)), (1, 3, 9, 6))
