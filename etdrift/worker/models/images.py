"""Tells image files from others, and reads them as 8-bit RGB."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from etdrift.errors import AmbiguousDataError
from etdrift.worker.models.packages import require

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".apng", ".gif", ".bmp", ".dib", ".webp", ".avif", ".tga"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpx", ".pcx", ".qoi"),
)
# How JPEG, PNG, GIF and WebP files begin. Downloads of these often have a strange suffix, or none.
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF.{4}WEBP", re.DOTALL)
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # two TIFF tags, and a value of the second


def is_image(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(12)))
    except OSError:
        return False


def read_image(path: Path) -> Any:
    purpose = f"Reading {path.name}"
    pillow = require("PIL.Image", purpose)
    with pillow.open(path) as opened:
        image = require("PIL.ImageOps", purpose).exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # Pillow's conversion cuts these off at 255
            image = pillow.fromarray(_grey_levels(np.asarray(image), opened, path).astype(np.uint8))
        return image.convert("RGB")


def _grey_levels(pixels: NDArray[Any], opened: Any, path: Path) -> NDArray[Any]:
    """From 0 to 255, for an image with more than 8 bits."""
    if opened.mode.startswith("I;16") or (opened.mode == "I" and opened.format in ("PNG", "PPM")):
        tags = getattr(opened, "tag_v2", {})
        levels: NDArray[Any] = pixels >> (tags.get(_BITS_PER_SAMPLE, (16,))[0] - 8)
        return 255 - levels if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else levels
    low, high = pixels.min(), pixels.max()
    if opened.mode == "F" and 0 <= low <= high <= 1:
        return np.asarray(pixels * 255).round()
    if 0 <= low <= high <= 255 and not (pixels % 1).any():
        return pixels
    raise AmbiguousDataError(
        f"{path} has {pixels.dtype} pixels from {low:g} to {high:g}, and does not say which value is white. "
        "Save it with 8 or 16 unsigned bits, or name a `preprocess` function."
    )
