"""The worker's side of `etdrift.library.in_memory`: unpickles what `verify` was given.

The digests are not read. They stand in the generated module's text, so that history sees an edit.
"""

import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from etdrift.case import IN_MEMORY
from etdrift.worker.models.factories import example_of
from etdrift.worker.models.samples import as_samples


def load(name: str, _digest: str) -> Any:
    folder = Path(sys.modules[IN_MEMORY].__file__ or "").parent
    callers_path = map(os.fsdecode, (folder / "path.txt").read_bytes().split(b"\0"))
    sys.path[:] = dict.fromkeys([*callers_path, *sys.path])
    with (folder / f"{name}.pickle").open("rb") as file:
        _assignments, value = pickle.load(file)  # loading them has made them
    return value


def model(name: str, digest: str) -> Callable[[], Any]:
    def factory() -> Any:
        args, kwargs, result = load(name, digest)
        if args is None and kwargs is None:
            return result
        module = result["module"]
        forward = module.module().forward if hasattr(module, "graph_signature") else module.forward
        example = example_of(args, kwargs, origin="verify")
        return result | {"inputs": [example, *as_samples(result.get("inputs"), forward)]}

    return factory
