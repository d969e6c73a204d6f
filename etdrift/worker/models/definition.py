"""What a source gives, before the suite's own data are applied."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from etdrift.worker.models.model import Model, Sample


@dataclass(frozen=True)
class Preprocessor:
    """Turns raw data into a sample, as a hub model's publisher prescribes."""

    image: Callable[[Any], Sample] | None = None  # takes a PIL image
    text: Callable[[str], Sample] | None = None
    audio: Callable[[Any, int], Sample] | None = None  # takes a mono float32 array and its sampling rate


@dataclass(frozen=True)
class Definition:
    model: Model  # its methods may still lack samples and calibration
    labels: Any = None  # of the first method's samples
    preprocessor: Preprocessor = Preprocessor()
