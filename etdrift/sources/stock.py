"""What the sources of hub models share: stock data, and the meaning of a failed download.

Stock data stand in where the suite names none. Each pair of them is the inputs and the calibration data.
"""

import errno
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from etdrift.errors import EtdriftError, MachineError, UserError
from etdrift.worker.models.files import read_image
from etdrift.worker.models.model import Model, ModelMethod, Preprocessor, Sample
from etdrift.worker.models.user_code import require
from etdrift.zoo.data import photo_files

log = logging.getLogger(__name__)

Raw = TypeVar("Raw")

_INPUTS = 2  # of generated data; each one costs several runs of a large model
_CALIBRATION = 4
_CROP = 0.7  # of a photo's sides

_SENTENCES = (
    "The ferry left at dawn, and by noon the coast was a thin grey line behind us.",
    "Could you turn the kitchen lights down a little?",
    "Although the committee met on 14 March and again in April, it never agreed on who should pay for the "
    "new bridge, so the old one stayed open for another nine years.",
)
_CALIBRATION_SENTENCES = (
    "Rain is expected after midnight.",
    "I loved the first half of the film, but the ending made no sense at all!",
    "Whisk two eggs with 150 grams of sugar, then fold in the flour.",
    "Where is the nearest pharmacy that is open on Sundays?",
    "The compiler folds each batch normalization into the convolution before it, which saves memory, "
    "shortens the schedule and changes the last bits of every result that follows.",
    "She said nothing, picked up her coat, and walked out into the snow.",
    "Shares fell 3.5% on Tuesday after the company cut its forecast for the year.",
    "No.",
)
SENTENCES = _SENTENCES, _CALIBRATION_SENTENCES
# The first three formants of five vowels, in hertz.
_VOWELS = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480), (570, 840, 2410))
_FORMANT_WIDTH_HZ = 90
_SYLLABLES = 24
# By name, since the libraries that define them are optional, and change their HTTP client between releases.
_NOT_THERE = {"RepositoryNotFoundError", "RevisionNotFoundError", "RemoteEntryNotFoundError"}
_UNREACHABLE = {
    "ConnectionError",
    "HTTPError",
    "IncompleteRead",
    "LocalEntryNotFoundError",
    "TimeoutError",
    "URLError",
    "XetDownloadError",
}
_DISK = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO}


def method(prepare: Callable[[Raw], Sample], data: tuple[Sequence[Raw], Sequence[Raw]]) -> ModelMethod:
    inputs, calibration = (tuple(map(prepare, part)) for part in data)
    return ModelMethod("forward", inputs, calibration)


def image_model(module: Any, transform: Callable[[Any], Any], *, is_classifier: bool = False) -> Model:
    """`transform` turns a PIL image into a tensor with no batch dimension."""

    def prepare(image: Any) -> Sample:
        return Sample((transform(image)[None].contiguous(),))

    methods, scores = (method(prepare, images()),), 0 if is_classifier else None
    return Model(module.eval(), methods, scores_output=scores, preprocessor=Preprocessor(image=prepare))


def generated(draw: Callable[[np.random.RandomState], Raw]) -> tuple[list[Raw], list[Raw]]:
    stream = np.random.RandomState(0)
    return [draw(stream) for _ in range(_INPUTS)], [draw(stream) for _ in range(_CALIBRATION)]


def images() -> tuple[list[Any], list[Any]]:
    """Two photographs, and mirrored crops of their corners."""
    pillow = require("PIL.Image", "A vision model")
    photos = [read_image(path) for path in photo_files()]
    if not photos:
        log.info("scikit-learn and its photographs are missing, so the images are seeded noise")
        return generated(
            lambda stream: pillow.fromarray(stream.randint(256, size=(256, 256, 3), dtype=np.uint8))
        )
    crops = [
        photo.crop((x * photo.width, y * photo.height, (x + _CROP) * photo.width, (y + _CROP) * photo.height))
        for photo in photos
        for x in (0, 1 - _CROP)
        for y in (0, 1 - _CROP)
    ]
    return photos, [crop.transpose(pillow.Transpose.FLIP_LEFT_RIGHT) for crop in crops]


def babble(rate: int) -> tuple[list[NDArray[np.float32]], list[NDArray[np.float32]]]:
    """Synthetic syllables, with the pitch, formants and rhythm of speech but no words."""
    return generated(
        lambda stream: np.concatenate([_syllable(stream, rate) for _ in range(_SYLLABLES)]).astype(np.float32)
    )


def positive(options: dict[str, Any], key: str, origin: str) -> int | None:
    """Takes one of etdrift's own options out of those that go to the hub's library."""
    value = options.pop(key, None)
    if value is not None and (type(value) is not int or value < 1):
        raise UserError(f"{origin}: the option `{key}` is {value!r}, where a positive whole number belongs.")
    return value


def _syllable(stream: np.random.RandomState, rate: int) -> NDArray[np.float64]:
    pitch = stream.uniform(100, 220)
    time = np.arange(int(rate * stream.uniform(0.12, 0.3))) / rate
    harmonics = pitch * np.arange(1, int(4000 / pitch))
    formants = np.array(_VOWELS[stream.randint(len(_VOWELS))])
    gains = (1 / (1 + ((harmonics[:, None] - formants) / _FORMANT_WIDTH_HZ) ** 2)).sum(1) / harmonics**0.5
    glide = time * (1 + stream.uniform(-0.3, 0.3) * time)
    vowel = (gains[:, None] * np.sin(2 * np.pi * harmonics[:, None] * glide)).sum(0) * np.hanning(len(time))
    hiss = np.diff(stream.standard_normal(int(rate * stream.uniform(0.02, 0.08)))) * 0.01
    pause = stream.standard_normal(int(rate * stream.uniform(0.01, 0.1))) * 0.001
    syllable: NDArray[np.float64] = np.concatenate([hiss, 0.4 * vowel / np.abs(vowel).max(), pause])
    return syllable


@contextmanager
def hub_failures(origin: str) -> Iterator[None]:
    """Tells a hub that cannot be reached, which is no fault of a model, from a wrong name or option."""
    try:
        yield
    except (EtdriftError, MemoryError):
        raise
    except Exception as error:
        if explained := _explained(error, origin):
            raise explained from error
        raise


def _explained(error: Exception, origin: str) -> EtdriftError | None:
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    root = _first_line(causes[-1])
    if "GatedRepoError" in kinds:
        return UserError(f"{origin} is gated. Accept its terms on the hub, and log in or set HF_TOKEN.")
    if kinds & _NOT_THERE:
        return UserError(
            f"{origin} was not found on the hub ({root}). Check its name; a private model needs HF_TOKEN."
        )
    if any(isinstance(cause, OSError) and cause.errno in _DISK for cause in causes):
        return MachineError(f"Cannot keep {origin} in the download cache: {root}")
    if kinds & _UNREACHABLE:
        return MachineError(
            f"Cannot download {origin}, and it is not in the local cache: {root}. "
            "Check the network and the proxy, then run again."
        )
    if "allocate memory" in root:
        return MachineError(f"{origin} does not fit in memory: {root}")
    if isinstance(error, OSError | ValueError | TypeError | RuntimeError):
        return UserError(f"Cannot load {origin}: {_first_line(error)}. Check its name and its `options`.")
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
