"""The zoo's digit reader, with one channel of its depthwise convolution far larger than the others."""

import torch

from etdrift.zoo.digits import depthwise_cnn


def reader():
    definition = depthwise_cnn()
    depthwise, pointwise = definition["module"].depthwise[0], definition["module"].pointwise[0]
    # In float it computes the same, as it does when a batch norm with a tiny variance is folded in.
    with torch.no_grad():
        depthwise.weight[5] *= 500
        depthwise.bias[5] *= 500
        pointwise.weight[:, 5] /= 500
    return definition
