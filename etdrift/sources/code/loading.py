"""Finds the factory that a suite names."""

import inspect
from pathlib import Path
from typing import Any

from etdrift.case import CodeRef
from etdrift.errors import UserError
from etdrift.worker.models.user_code import resolve


def find_factory(ref: CodeRef, folder: Path) -> Any:
    """A file alone follows the convention of ExecuTorch's Arm compiler script."""
    found = resolve(ref, folder)
    if ref.name:
        return found
    if not hasattr(found, "ModelUnderTest"):
        raise UserError(f"{ref} has no `ModelUnderTest`. Define it, or name a factory: {ref}:name.")
    module = found.ModelUnderTest() if inspect.isclass(found.ModelUnderTest) else found.ModelUnderTest
    return (module, found.ModelInputs) if hasattr(found, "ModelInputs") else module
