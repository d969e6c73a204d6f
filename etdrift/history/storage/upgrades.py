"""Reads what earlier releases recorded in another form than today's."""

import json
import re
from collections.abc import Mapping
from typing import Any

from etdrift.findings import Details, FindingKey, Scenario
from etdrift.vocabulary import CheckName

_SHAPE = r"\[[0-9, ]*\]"
# Up to 0.2, a target held these keys in a section `vela`, under the names on the right.
_VELA_KEYS = {
    "accelerator": "accelerator",
    "system_config": "system_config",
    "memory_mode": "memory_mode",
    "vela_flags": "flags",
    "vela_config": "config",
}


def upgraded_object(stored: dict[str, Any]) -> dict[str, Any]:
    """For each JSON object in a stored case or plan. Up to 0.2, a target had a field for each option."""
    if stored.keys() >= {"backend", "vela", "identity"}:
        stored["options"] = {key: stored[key] for key in ("tosa_spec", "fvp", "command") if stored.get(key)}
        if vela := stored["vela"]:
            stored["options"] |= {key: vela[old] for key, old in _VELA_KEYS.items()}
    return stored


def released_backend_options(options: Mapping[str, Any]) -> tuple[Any, ...]:
    """In the shape from which 0.2 took the cause `target settings`, so that an upgrade does not move it."""
    vela = {old: options[key] for key, old in _VELA_KEYS.items() if key in options}
    return options.get("tosa_spec"), vela | {"config": None} if vela else None


def recovered_details(key: FindingKey, message: str) -> Details:
    """The findings of 0.1 had only a message."""
    probed = key.scenario is Scenario.BOUNDS and re.search(rf"{_SHAPE}((, | and ){_SHAPE})*", message)
    seed = re.match(r"only on build \d+, with hash seed (\d+)", message)
    others = re.search(r"also over the limit: ([^;]*?)(;|\. |$)", message)
    rebuilt = seed or message.startswith("on more than one thread")
    return Details(
        check=CheckName.DETERMINISM if rebuilt else None,
        shapes=[json.loads(f"[{call}]") for call in probed[0].split(" and ")] if probed else None,
        hash_seed=int(seed[1]) if seed else None,
        other_layers=others[1].split(", ") if others else None,
    )
