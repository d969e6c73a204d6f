"""Real data that scikit-learn ships, read without importing it, which takes longer than a small case."""

import importlib.util
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def photo_files() -> list[Path]:
    """Empty without scikit-learn."""
    folder = _folder()
    return sorted((folder / "images").glob("*.jpg")) if folder else []


def digits() -> tuple[NDArray[np.float64], NDArray[np.int64]] | None:
    """The UCI handwritten digits: 1,797 images of 8 by 8 in [0, 1], and their classes."""
    if not (folder := _folder()):
        return None
    table = np.loadtxt(folder / "data" / "digits.csv.gz", delimiter=",")
    return table[:, :-1].reshape(-1, 8, 8) / 16, table[:, -1].astype(np.int64)


def _folder() -> Path | None:
    spec = importlib.util.find_spec("sklearn")
    return Path(spec.origin).parent / "datasets" if spec and spec.origin else None
