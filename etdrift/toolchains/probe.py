"""Describes the Python that runs it. Also runs as a script, in any Python 3.8+, and imports no package."""

import json
import platform
import re
from importlib import metadata, util
from typing import Any


def describe() -> "dict[str, Any]":
    packages: dict[str, str] = {}
    origin = None
    for distribution in metadata.distributions():
        # Parsing each package's whole METADATA, with its README, takes ten times as long.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        name, version = (re.search(rf"^{key}: *(\S+)", text, re.M) for key in ("Name", "Version"))
        if name and version and (normal := re.sub(r"[-_.]+", "-", name[1]).lower()) not in packages:
            packages[normal] = version[1]
            if normal == "executorch":
                origin = distribution.read_text("direct_url.json")
    return {
        "python_version": platform.python_version(),
        "packages": dict(sorted(packages.items())),
        "origin": json.loads(origin) if origin else {},
        "folders": _folders("executorch"),
        "other_folders": _folders("torchao") + _folders("ethosu"),
    }


def _folders(package: str) -> "list[str]":
    spec = util.find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


if __name__ == "__main__":
    print("\n" + json.dumps(describe()))
