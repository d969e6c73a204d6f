"""Arm's Ethos-U NPUs, for which Vela compiles TOSA."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from etdrift.backends.tosa import spec as tosa
from etdrift.findings import VELA
from etdrift.registry.backends import Feature
from etdrift.registry.discovery import Conflict, Locate
from etdrift.suite import references
from etdrift.suite.fields import Bytes, Many, Name, Section, Text, one_of

Accelerator = Literal[
    "ethos-u55-32",
    "ethos-u55-64",
    "ethos-u55-128",
    "ethos-u55-256",
    "ethos-u65-256",
    "ethos-u65-512",
    "ethos-u85-128",
    "ethos-u85-256",
    "ethos-u85-512",
    "ethos-u85-1024",
    "ethos-u85-2048",
]
_KEY_OF_VELA_FLAG = {
    "--accelerator-config": "accelerator",
    "--system-config": "system_config",
    "--memory-mode": "memory_mode",
    "--config": "vela_config",
}


class BoardMemory(Section):
    """The memory that the firmware gives the NPU. By default it is that of ExecuTorch's own runner."""

    scratch_bytes: Bytes | None = None
    """The area for one partition's feature maps. By default 2 MiB, or 64 MiB in a `Dedicated_Sram` mode."""
    fast_scratch_bytes: Bytes | None = None
    """The NPU's cache in SRAM, which only a `Dedicated_Sram` mode has. By default the size in the mode's
    name, or else 384 KiB."""


class Keys(Section):
    accelerator: Annotated[Accelerator, one_of(get_args(Accelerator))] | None = None
    """Ethos-U: the NPU, such as `ethos-u55-128`."""
    system_config: Name | None = None
    """Ethos-U: a `System_Config` of Vela's, such as `Ethos_U55_High_End_Embedded`."""
    memory_mode: Name | None = None
    """Ethos-U: a `Memory_Mode` of Vela's, such as `Shared_Sram`."""
    vela_flags: Many[Text] = Field(default=[])
    """Ethos-U: further flags for Vela."""
    vela_config: Text | None = None
    """Ethos-U: an `.ini` file in place of Vela's own."""
    board_memory: BoardMemory | None = None
    """Ethos-U: the memory that your firmware gives the NPU."""


def _rules(target: Any) -> Iterator[Conflict]:
    for key in ("accelerator", "system_config", "memory_mode"):
        if not getattr(target, key):
            yield "backend", f"ethos-u needs `{key}`; state it, or extend a target such as ethos-u55-128"
    family = re.match(r"ethos_(u\d\d)", (target.system_config or "").lower())
    if family and not target.vela_config and family[1] not in (target.accelerator or ""):
        yield "system_config", f"{target.system_config} is not for {target.accelerator}"
    for flag in " ".join(target.vela_flags).split():
        if own_key := _KEY_OF_VELA_FLAG.get(flag.partition("=")[0]):
            yield "vela_flags", f"set `{own_key}` in place of {flag}"


def _resolve(values: dict[str, Any], folder: Path, at: Locate) -> dict[str, Any]:
    config = values["vela_config"]
    return {"vela_config": config and str(references.existing(folder, config, at("vela_config")))}


SPEC = replace(
    tosa.SPEC,
    name="ethos-u",
    implementation="etdrift.backends.ethos_u.lowering",
    keys=Keys,
    rules=_rules,
    resolve=_resolve,
    paths=("vela_config",),
    outside_series=("board_memory",),
    runner="ethos-u-sim",
    features=frozenset(tosa.SPEC.features) - {Feature.FLOAT, Feature.HALF},
    keys_for_int16=None,
    doctor_target="ethos-u55-128",
    packages=("ethos-u-vela", "tosa-tools"),
    npu_compiler=VELA,
    compiler_report="etdrift.backends.ethos_u.bug_report:write_report",
    path_labels={"vela_config": "Vela configuration"},
)
