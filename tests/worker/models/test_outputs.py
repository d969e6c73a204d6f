from collections import namedtuple
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from etdrift.worker.reference.eager import flatten_outputs

X = torch.ones(1)


@pytest.mark.parametrize(
    ("result", "names"),
    [
        (X, ["output"]),
        ((X, None, 3), ["0", "1", "2"]),
        ({"logits": X, "hidden": [X, X]}, ["logits", "hidden.0", "hidden.1"]),
        (namedtuple("Pair", "low high")(X, X), ["low", "high"]),
    ],
)
def test_names(result: Any, names: list[str]) -> None:
    assert [name for name, _ in flatten_outputs(result)] == names


@pytest.mark.parametrize("repeat", range(2))  # the second time, the classes are new and their names are taken
def test_plain_dataclasses_export_in_the_same_order(repeat: int) -> None:
    @dataclass
    class Inner:
        z: torch.Tensor
        a: torch.Tensor

    @dataclass(frozen=True)
    class Outer:
        parts: list[Inner]
        absent: torch.Tensor | None
        total: torch.Tensor

    class Net(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> Outer:
            return Outer([Inner(x + 1, x + 2)], None, x + 3)

    flat = flatten_outputs(Net()(X))
    assert [name for name, _ in flat] == ["parts.0.z", "parts.0.a", "total"]
    assert list(torch.export.export(Net(), (X,)).graph_module(X)) == [value for _, value in flat]
