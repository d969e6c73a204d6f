"""The digest by which `run --changed` knows that a case would give what it gave before."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import etdrift
from etdrift.case import Case
from etdrift.history.storage.definitions import to_json
from etdrift.results import CaseResult, ToolchainFacts
from etdrift.runners.table import runner_of
from etdrift.support.digests import digest, file_digest

# The variables that the compilers, the runtime and the libraries under them read.
_SETTINGS = (
    *(
        "ET_",
        "EXECUTORCH",
        "FLATC",
        "XNN",
        "TOSA",
        "VELA",
        "ETHOS",
        "VK_",
        "VMEL_",
        "MODEL_CONVERTER",
        "QEMU_",
    ),
    *("TORCH", "PYTORCH", "ATEN_", "ONEDNN", "DNNL", "MKL_", "LD_"),
)


def surroundings(toolchain: ToolchainFacts) -> str | None:
    """Of the toolchain and of etdrift, by content, since people patch an installed package.

    None for a checkout, whose compiled parts may be of any age.
    """
    if toolchain.commit:
        return None
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    files = _contents((*toolchain.folders, *toolchain.other_folders))
    return digest(
        ascii((toolchain.python_version, sorted(toolchain.packages.items()), variables)), files, _etdrift()
    )


@cache
def _etdrift() -> str:
    return _contents([Path(etdrift.__file__).parent])


def _contents(folders: Iterable[Path]) -> str:
    parts: list[str | bytes] = []
    for folder in folders:
        for parent, inner, names in os.walk(folder):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for file in filter(Path.is_file, (Path(parent, name) for name in sorted(names))):
                parts += [os.fsencode(file.relative_to(folder)), file_digest(file)]
    return digest(*parts)


def case_fingerprint(
    case: Case, result: CaseResult, causes: Mapping[str, str], model: str | None, around: str | None
) -> str | None:
    """`result` is of a case that is exported, and `model` is its worker's share."""
    # A device, or the command that reaches it, may change unseen.
    if not (model and around and result.identity) or runner_of(case.target).external:
        return None
    # A gate may have another name, and its checkout another place.
    model_spec, target = replace(case.model, tags=()), replace(case.target, launch=None)
    definition = to_json(replace(case, suite="", folder=Path(), model=model_spec, target=target))
    definition = definition.replace(json.dumps(f"{case.folder}/")[:-1], '"')
    machine = result.machine.cpu_model, result.machine.cpu_flags
    return digest(definition, model, around, ascii((result.identity, sorted(causes.items()), machine)))
