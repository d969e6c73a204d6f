"""Loads a .pt2 file, for a case and in a reproducer."""

import shutil
import zipfile
from pathlib import Path

import torch

from etdrift.errors import UserError
from etdrift.worker import compat


def load(path: str) -> torch.export.ExportedProgram:
    if not zipfile.is_zipfile(path):
        problem = "is not a .pt2 archive" if Path(path).exists() else "does not exist"
        raise UserError(f"{path} {problem}. Write it with torch.export.save.")
    compat.register_quantized_operators()
    try:
        return torch.export.load(path)
    except Exception as error:
        raise UserError(
            f"torch {torch.__version__} cannot load {path}: {error}. Save it again from this "
            "release, or load it in a factory that first imports its custom operators and output classes."
        ) from error


def script(path: str, folder: Path) -> str:
    shutil.copyfile(path, folder / "model.pt2")
    return 'functools.partial(torch.export.load, HERE / "model.pt2")'
