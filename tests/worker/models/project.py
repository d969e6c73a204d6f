"""A user's folder, written and loaded by a test."""

import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from etdrift.case import CodeRef, ModelSpec, Source
from etdrift.worker.models import user_code
from etdrift.worker.models.loading import load_model
from etdrift.worker.models.model import Model

PRELUDE = """
import torch
from torch import nn

class Pair(nn.Module):
    def forward(self, x, y=None, scale=1):
        return x * scale if y is None else x + y

    def double(self, x):
        return 2 * x
"""


@dataclass(frozen=True)
class Project:
    folder: Path

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def ref(self, file: str, name: str) -> CodeRef:
        return CodeRef(str(self.folder / file), name)

    def resolve(self, file: str, name: str) -> Any:
        return user_code.resolve(self.ref(file, name), self.folder)

    def load(self, code: str, name: str = "make", *, int8_io: bool = False, **keys: Any) -> Model:
        path = self.write("net.py", PRELUDE + textwrap.dedent(code))
        spec = ModelSpec("net", Source("code", str(path), name), **keys)
        return load_model(spec, self.folder, int8_io=int8_io)

    def returning(self, result: str, **keys: Any) -> Model:
        return self.load(f"def make():\n    return {result}", **keys)


@contextmanager
def fresh_project(folder: Path) -> Iterator[Project]:
    """Forgets the project's modules afterwards, as the end of a worker does."""
    folder.mkdir(exist_ok=True)
    with mock.patch.object(sys, "path", list(sys.path)), mock.patch.dict(user_code._imported, clear=True):
        before = set(sys.modules)
        yield Project(folder)
        for name in set(sys.modules) - before:
            if str(vars(sys.modules[name]).get("__file__")).startswith(str(folder)):
                del sys.modules[name]
