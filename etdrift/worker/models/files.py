"""Reads data files: arrays, text, audio, and images as 8-bit RGB. Nothing here knows the model."""

import json
import logging
import pickle
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from etdrift.errors import AmbiguousDataError, EtdriftError, UserError
from etdrift.worker.models.user_code import require

log = logging.getLogger(__name__)

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".apng", ".gif", ".bmp", ".dib", ".webp", ".avif", ".tga"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpx", ".pcx", ".qoi"),
)
# How JPEG, PNG, GIF and WebP files begin. Downloads of these often have a strange suffix, or none.
_IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF.{4}WEBP", re.DOTALL)
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # two TIFF tags, and a value of the second

ARRAYS = (".npz", ".npy", ".pt", ".pth", ".safetensors")
AUDIO = (".wav", ".wave")
TEXT = (".txt",)
KNOWN = "arrays (.npz, .npy, .pt, .safetensors), images, .wav files or lines of text (.txt)"

# Samples that only a `preprocess` function can read. Leaving them out would test a part of the data.
_OTHER_MEDIA = (
    *(".heic", ".heif", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".arw", ".exr"),
    *(".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".wma"),
)
# What operating systems, archivers, editors and browsers leave among a user's files. In lower case.
_LITTER = (
    *(".*", "__macosx", "icon\r", "thumbs.db*", "ehthumbs*.db", "desktop.ini", "*zone.identifier", "*.lnk"),
    *("$recycle.bin", "system volume information", "lost+found", "@eadir", "__pycache__"),
    *("*~", "~$*", "*.bak", "*.orig", "*.crdownload"),
)
_NOTES = ("readme", "license", "licence", "copying")


def data_files(path: Path, *, any_kind: bool, excluded: Collection[object]) -> list[Path]:
    """A folder's files at any depth, sorted by path, without the notes that lie beside data."""
    if not path.is_dir():
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        return [path]
    present = sorted(file for file in _files_under(path) if file not in excluded)
    media = {file for file in present if file.suffix.lower() in (*ARRAYS, *AUDIO) or is_image(file)}
    files = [file for file in present if file in media or file.stem.lower() not in _NOTES]
    if not any_kind:
        if media and (other := next((file for file in files if file.suffix.lower() in _OTHER_MEDIA), None)):
            raise AmbiguousDataError(
                f"{other} lies among the samples, and etdrift does not read {other.suffix} files. "
                "Convert it, move it away, or name a `preprocess` function."
            )
        files = sorted(media) or [file for file in files if file.suffix.lower() in TEXT]
    if not files:
        kinds = ", ".join(sorted({file.suffix for file in present if file.suffix}))
        held = f"only {kinds} files" if kinds else "no samples"
        raise UserError(f"{path} holds {held}. Put in {KNOWN}, or name a `preprocess` function.")
    if len(files) < len(present):
        log.info("%s: left out %d files that are not samples", path, len(present) - len(files))
    return files


def entries(folder: Path) -> list[Path]:
    """What the user put in a folder: no hidden names, and no litter."""
    return [
        each for each in folder.iterdir() if not any(fnmatchcase(each.name.lower(), name) for name in _LITTER)
    ]


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, as data sets are often made of them."""
    if (real := folder.resolve()) in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from _files_under(entry, (*above, real))
        elif entry.is_file():
            yield entry
        elif not entry.exists():
            raise UserError(f"{entry} is a link to {entry.readlink()}, which is missing. Fetch or remove it.")


def read(path: Path, reader: Callable[[Path], Any]) -> Any:
    try:
        return reader(path)
    except (EtdriftError, MemoryError):
        raise
    except Exception as error:  # each format's library has its own kinds for a damaged file
        raise UserError(f"Cannot read {path}: {str(error) or type(error).__name__}") from None


def arrays(path: Path) -> Any:
    """A tensor, or a container of tensors. `torch.save` has no suffix of its own, so it takes the rest."""
    match path.suffix.lower():
        case ".safetensors":
            return require("safetensors.torch", f"Reading {path.name}").load_file(path)
        case ".npy" | ".npz":
            return _numpy_arrays(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it must hold only tensors, in tuples, lists or dicts.") from None


def _numpy_arrays(path: Path) -> torch.Tensor | dict[str, torch.Tensor]:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _tensor(loaded)
            return {name: _tensor(loaded[name]) for name in loaded.files}
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise ValueError("it must hold only arrays of numbers, written by numpy.save or savez.") from None


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 as Windows saves it. A code page could only be guessed, so it is refused."""
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UserError(
            f"{path}, line {line}: this is not UTF-8, but perhaps a code page such as Windows-1252. "
            "Save it as UTF-8."
        ) from None


def lines(path: Path) -> list[str]:
    return [line for line in re.split("[\r\n]", read_text(path)) if line.strip()]


def audio(path: Path) -> tuple[NDArray[np.float32], int]:
    """Mono in [-1, 1], and its sampling rate."""
    rate, wave = require("scipy.io.wavfile", f"Reading {path.name}").read(path)
    if wave.dtype.kind in "iu":
        half_range = 2 ** (8 * wave.itemsize - 1)
        wave = wave / half_range - (wave.dtype.kind == "u")
    return (wave.mean(axis=1) if wave.ndim > 1 else wave).astype(np.float32), rate


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"it holds an array of {array.dtype}, where numbers belong.")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def is_image(path: Path) -> bool:
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return bool(_IMAGE_SIGNATURE.match(file.read(12)))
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
