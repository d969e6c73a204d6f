"""A regression pipeline for ExecuTorch. docs/library.md describes the names below."""

from typing import TYPE_CHECKING

__version__ = "0.3.0"

# ruff: noqa: F405 (these names come from `api`)
__all__ = [
    "Advice",
    "CaseReport",
    "CheckReport",
    "EtdriftError",
    "Export",
    "FaultReport",
    "FindingReport",
    "Hunt",
    "LayerTensors",
    "Result",
    "VerificationError",
    "advise",
    "connect",
    "export",
    "hunt",
    "run",
    "verify",
]

if TYPE_CHECKING:
    from etdrift.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """On first use, since workers import this package in toolchains that lack what the library needs."""
        if name not in __all__:
            raise AttributeError(f"module 'etdrift' has no attribute {name!r}")
        from importlib import import_module

        from etdrift.support.random_state import kept_random_state

        with kept_random_state():
            return getattr(import_module("etdrift.api"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
