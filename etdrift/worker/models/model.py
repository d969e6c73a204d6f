"""A loaded model with its data, whatever its source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from etdrift.compare.measurements import Comparison


@dataclass(frozen=True)
class Sample:
    """The arguments of one call. Every sample of a method has the same structure and keyword order."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelMethod:
    name: str  # of the module's Python method, and of the program's
    samples: tuple[Sample, ...]  # the first is the export example
    calibration: tuple[Sample, ...]  # the samples, when the user gave none
    dynamic_shapes: Any = None
    # Samples as firmware has them. Once dequantized they replace `samples`, which is then only the example.
    int8_samples: tuple[Sample, ...] = ()
    files: tuple[str, ...] = ()  # for each sample, the file that it came from, relative to `inputs`


@dataclass(frozen=True)
class Prediction:
    """A classifier's answer for one row of scores. A class goes by its name, or else its index."""

    sample: int
    row: int
    label: str
    predicted: str | None  # None for scores with a NaN
    right: bool


@dataclass(frozen=True)
class Metric:
    """Scores the first method. Higher is better."""

    name: str
    # Takes, for each sample, the method's output tensors in order.
    score: Callable[[Sequence[Sequence[torch.Tensor]]], float]
    predict: Callable[[Sequence[Sequence[torch.Tensor]]], list[Prediction]]  # empty for no classifier
    labels: Any = None  # the `Labels` that it scores against


@dataclass(frozen=True)
class Prompt:
    text: str
    steps: slice  # of the samples: the prefill, and a decode for each of eager's tokens but the last
    tokens: tuple[int, ...]  # that eager generates


@dataclass(frozen=True)
class Generation:
    prompts: tuple[Prompt, ...]
    decode: Callable[[Sequence[int]], str]
    # The first step at which the static-cache wrapper is not the plain model. Its `form` is the cause.
    departure: Comparison | None = None


def greedy(
    call: Callable[[Sample], torch.Tensor], prompt: Sequence[int], count: int
) -> tuple[list[Sample], list[int]]:
    """Decodes `count` tokens, even past an end of text. Returns each call's arguments, and the tokens."""
    steps, tokens, start, fed = list[Sample](), list[int](), 0, list(prompt)
    for _ in range(count):
        steps.append(Sample((torch.tensor([fed]), torch.tensor([start]))))
        tokens.append(int(call(steps[-1]).argmax()))
        start, fed = start + len(fed), tokens[-1:]
    return steps, tokens


@dataclass(frozen=True)
class Preprocessor:
    """Turns raw data into a sample, as a hub model's publisher prescribes."""

    image: Callable[[Any], Sample] | None = None  # takes a PIL image
    text: Callable[[str], Sample] | None = None
    audio: Callable[[Any, int], Sample] | None = None  # takes a mono float32 array and its sampling rate


@dataclass(frozen=True)
class Model:
    module: torch.nn.Module
    methods: tuple[ModelMethod, ...]
    sequence: bool = False  # the samples are successive calls that share state
    feedback: Mapping[str, str] = field(default_factory=dict)  # of the first method: each input's output
    calls: tuple[tuple[str, Sample], ...] = ()  # methods in the order that one loaded program gets them
    reference: torch.nn.Module | None = None  # the float model of one that is already quantized
    exported: torch.export.ExportedProgram | None = None  # a .pt2 file's, used as it is
    labels: Any = None  # of the first method's samples, as the source gave them
    preprocessor: Preprocessor = Preprocessor()
    metric: Metric | None = None
    scores_output: int | None = None  # the flat output that holds class or token scores, if known
    wrapper_prefix: str = ""  # of module paths, where etdrift wrapped the user's module
    generation: Generation | None = None
    left_out: int = 0  # the samples in the other half: see `ModelSpec.half`
    strict: bool = False  # it is exported through Dynamo
    code_digest: str = ""  # of the user's factory and classes, not of their whole file
