"""The tensors behind a comparison, as an .npz file: `actual`, `expected`, and `input_0` and so on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from etdrift.compare.metrics import Array

CULPRIT_FILE = "tensors.npz"
# A failure is kept for as long as it is open, and a store may hold hundreds.
CULPRIT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Evidence:
    """In real values: a quantized tensor is dequantized, and `scale` is its step."""

    actual: Array
    expected: Array
    inputs: Sequence[Array] = ()
    sample: int = 0
    scale: float | None = None

    def save(self, path: Path, most_bytes: int | None = None) -> None:
        """Past `most_bytes`, the inputs are left out, and then all but the values around the worst."""
        pair = {"actual": self.actual, "expected": self.expected}
        inputs = {f"input_{index}": each for index, each in enumerate(self.inputs)}
        facts: dict[str, Any] = {"sample": self.sample} | ({"scale": self.scale} if self.scale else {})
        if most_bytes and sum(each.nbytes for each in (pair | inputs).values()) > most_bytes:
            inputs = {}
            if self.actual.nbytes + self.expected.nbytes > most_bytes:
                count = most_bytes // (self.actual.itemsize + self.expected.itemsize)
                facts["offset"] = start = max(0, self._worst() - count // 2)
                pair = {name: each.ravel()[start : start + count] for name, each in pair.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **pair, **inputs, **facts)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as saved:
            inputs = [saved[name] for name in saved.files if name.startswith("input_")]
            scale = float(saved["scale"]) if "scale" in saved else None
            return cls(saved["actual"], saved["expected"], inputs, int(saved["sample"]), scale)

    def _worst(self) -> int:
        if self.actual.shape != self.expected.shape:
            return 0
        with np.errstate(invalid="ignore"):
            error = np.abs(np.subtract(self.actual, self.expected, dtype=np.float32))
        alike = (self.actual == self.expected) | (np.isnan(self.actual) & np.isnan(self.expected))
        return int(np.where(alike, 0, error).argmax())


def tap_file(folder: Path, method: str, position: int) -> Path:
    return folder / f"{method}-{position}.npz"
