"""Packages that only some models need, and that a bare toolchain may lack."""

import importlib
from typing import Any

from etdrift.errors import UserError

_DISTRIBUTIONS = {"PIL": "pillow"}


def require(module: str, purpose: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (package, module):
            raise
        name = _DISTRIBUTIONS.get(package, package)
        raise UserError(
            f"{purpose} needs the package {name}, which this toolchain lacks. "
            "Install it, or for a release toolchain list it under the suite's `requires`."
        ) from None
