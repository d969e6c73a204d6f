"""Weights and inputs that no release of torch changes, so that an upgrade starts no new series.

The real data are scikit-learn's, read without importing it, which takes longer than a small case.
"""

import importlib.util
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class Draws:
    def __init__(self) -> None:
        # NumPy guarantees this generator's stream for ever. Neither torch nor `default_rng` does.
        self._stream = np.random.RandomState(0)

    def normal(self, *shape: int) -> Tensor:
        return torch.tensor(self._stream.standard_normal(shape), dtype=torch.float32)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.tensor(self._stream.uniform(low, high, shape), dtype=torch.float32)

    def integers(self, limit: int, *shape: int) -> Tensor:
        return torch.tensor(self._stream.randint(limit, size=shape), dtype=torch.int64)

    def weights(self, module: Module) -> Module:
        """Redraws all of them. None keeps a default of 0 or 1, which would hide a kernel that ignores it."""
        with torch.no_grad():
            for name, tensor in sorted(module.state_dict().items()):
                if not tensor.is_floating_point():
                    continue
                if tensor.dim() > 1:
                    bound = (3 / tensor[0].numel()) ** 0.5  # keeps the variance from layer to layer
                    tensor.copy_(self.uniform(-bound, bound, *tensor.shape))
                elif name.endswith(("weight", "running_var")):
                    tensor.copy_(self.uniform(0.6, 1.4, *tensor.shape))
                else:
                    tensor.copy_(self.uniform(-0.2, 0.2, *tensor.shape))
        return module


def untrained(module: nn.Module, *shape: int) -> dict[str, Any]:
    """A factory's result for a module with one input of this shape."""
    draws = Draws()
    return {
        "module": draws.weights(module),
        "inputs": [(draws.normal(*shape),) for _ in range(3)],
        "calibration": [(draws.normal(*shape),) for _ in range(8)],
    }


def photo_files() -> list[Path]:
    """Empty without scikit-learn."""
    folder = _sklearn_data()
    return sorted((folder / "images").glob("*.jpg")) if folder else []


def digits() -> tuple[NDArray[np.float64], NDArray[np.int64]] | None:
    """The UCI handwritten digits: 1,797 images of 8 by 8 in [0, 1], and their classes."""
    if not (folder := _sklearn_data()):
        return None
    table = np.loadtxt(folder / "data" / "digits.csv.gz", delimiter=",")
    return table[:, :-1].reshape(-1, 8, 8) / 16, table[:, -1].astype(np.int64)


def _sklearn_data() -> Path | None:
    spec = importlib.util.find_spec("sklearn")
    return Path(spec.origin).parent / "datasets" if spec and spec.origin else None
