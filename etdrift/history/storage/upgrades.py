"""Reads what etdrift 0.1 recorded in another form than today's."""

import json
import re

from etdrift.findings import Details, FindingKey, Scenario
from etdrift.vocabulary import CheckName

_SHAPE = r"\[[0-9, ]*\]"


def recovered_details(key: FindingKey, message: str) -> Details:
    """Its findings had only a message."""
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
