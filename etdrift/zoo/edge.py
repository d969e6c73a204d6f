"""Architectures that run on microcontrollers and phones."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from etdrift.zoo.draws import untrained


def _unit(convolution: nn.Conv2d, *activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), *activation)


def _depthwise(channels: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)


class InvertedResidual(nn.Module):
    """MobileNetV2's block."""

    def __init__(self, channels: int, expanded: int) -> None:
        super().__init__()
        self.expand = _unit(nn.Conv2d(channels, expanded, 1, bias=False), nn.ReLU6())
        self.depthwise = _unit(_depthwise(expanded), nn.ReLU6())
        self.project = _unit(nn.Conv2d(expanded, channels, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.project(self.depthwise(self.expand(x)))
        return x + update


class LstmClassifier(nn.Module):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, hidden, batch_first=True)
        self.classifier = nn.Linear(hidden, classes)

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        states, (_, cell) = self.lstm(frames)
        return {"logits": self.classifier(states[:, -1]), "cell": cell}


def keyword_spotter() -> dict[str, Any]:
    """A DS-CNN over 49 frames of 10 cepstral coefficients, with 12 classes."""
    width = 32
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        stem=_unit(nn.Conv2d(1, width, (10, 4), stride=2, padding=(5, 1)), nn.ReLU())
    )
    for block in (1, 2):
        layers[f"depthwise{block}"] = _unit(_depthwise(width), nn.ReLU())
        layers[f"pointwise{block}"] = _unit(nn.Conv2d(width, width, 1, bias=False), nn.ReLU())
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), classifier=nn.Linear(width, 12))
    return untrained(nn.Sequential(layers), 1, 1, 49, 10) | {"scores_output": 0}


def inverted_residual() -> dict[str, Any]:
    return untrained(InvertedResidual(16, 96), 1, 16, 14, 14)


def lstm_classifier() -> dict[str, Any]:
    return untrained(LstmClassifier(10, 16, 6), 1, 4, 10) | {"scores_output": 0}
