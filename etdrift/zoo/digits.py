"""A depthwise CNN that learns to read handwritten digits as it is loaded."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from etdrift.errors import UserError
from etdrift.zoo.data import Draws, digits

_TRAINING_IMAGES = 1600
_CALIBRATION_IMAGES = 32
_TEST_IMAGES = 20
_BATCH = 32
_EPOCHS = 3
_LEARNING_RATE = 0.1
_MOMENTUM = 0.8
# Training in float64 differs by about 1e-15 between processors and releases. Rounding to this erases it.
_WEIGHT_GRID = 2.0**-12


def depthwise_cnn() -> dict[str, Any]:
    if not (data := digits()):
        raise UserError("zoo:depthwise_cnn trains on scikit-learn's digits. Add scikit-learn to `requires`.")
    images, labels = torch.from_numpy(data[0])[:, None] * 2 - 1, torch.from_numpy(data[1])
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        stem=nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU()),
        depthwise=nn.Sequential(nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8), nn.ReLU()),
        pointwise=nn.Sequential(nn.Conv2d(8, 16, 1), nn.ReLU()),
        flatten=nn.Flatten(),
        classifier=nn.Linear(16 * 4 * 4, 10),
    )
    module = Draws().weights(nn.Sequential(layers)).double()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # kernels this small only wait for each other
    try:
        _train(module, images[:_TRAINING_IMAGES], labels[:_TRAINING_IMAGES])
    finally:
        torch.set_num_threads(threads)
    samples = [(image[None].float(),) for image in images[_TRAINING_IMAGES:]]
    return {
        "module": module.float(),
        "inputs": samples[-_TEST_IMAGES:],
        "labels": labels[-_TEST_IMAGES:].tolist(),
        "calibration": samples[:_CALIBRATION_IMAGES],
    }


def _train(module: nn.Module, images: Tensor, labels: Tensor) -> None:
    """Gradient descent with momentum, written out so that no optimizer's defaults can change it."""
    weights = list(module.parameters())
    velocities = [torch.zeros_like(weight) for weight in weights]
    batches = list(zip(images.split(_BATCH), labels.split(_BATCH), strict=True)) * _EPOCHS
    with torch.no_grad():
        for step, (batch, wanted) in enumerate(batches):
            with torch.enable_grad():
                gradients = torch.autograd.grad(functional.cross_entropy(module(batch), wanted), weights)
            for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                velocity.mul_(_MOMENTUM).add_(gradient)
                weight.sub_(_LEARNING_RATE * (1 - step / len(batches)) * velocity)
        for weight in weights:
            weight.copy_((weight / _WEIGHT_GRID).round() * _WEIGHT_GRID + 0.0)  # adding 0 turns -0 into 0
