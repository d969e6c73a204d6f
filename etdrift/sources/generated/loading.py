"""Executes the text of a generated factory."""

from typing import Any


def load(name: str, /, code: str) -> Any:
    namespace: dict[str, Any] = {"__name__": "generated"}
    exec(compile(code, f"<{name}>", "exec"), namespace)
    return namespace["model"]()
