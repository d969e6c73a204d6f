"""All that knows what etdrift 0.1 and 0.2 recorded, so that the rest of the code reads one shape.

Stored files are never rewritten. A column that an old file lacks reads as its field's default.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from etdrift.case import AUTO, DriftLimits, Expected, Limits, Quantization
from etdrift.findings import Details, FindingKey, Kind, Scenario
from etdrift.history.storage.redaction import redact
from etdrift.results import Figures

if TYPE_CHECKING:
    from etdrift.history.storage.records import CaseRecord
    from etdrift.history.storage.rows import FindingRow

Columns = Mapping[str, Sequence[Any]]

_SHAPE = r"\[[0-9, ]*\]"
# Up to 0.2, a target held these keys in a section `vela`, under the names on the right.
_VELA_KEYS = {
    "accelerator": "accelerator",
    "system_config": "system_config",
    "memory_mode": "memory_mode",
    "vela_flags": "flags",
    "vela_config": "config",
}
# The options of quantization, limits and drift that 0.1 did not have.
_LATER = frozenset(
    {"int16", "group_size", "weights", "embeddings", "equalize", "correct_bias"}
    | {"kl", "kl_percent", "perplexity", "perplexity_percent", "top1_agreement", "first_departure"}
)
# Begins the stamp of a site's file in its manifest. 0.2 signed no file, and its stamps lack this.
SIGNED = "signed "


def upgraded_object(stored: dict[str, Any]) -> dict[str, Any]:
    """For each JSON object in a stored case or plan. Up to 0.2, a target had a field for each option."""
    if stored.keys() >= {"backend", "vela", "identity"}:
        stored["options"] = {key: stored[key] for key in ("tosa_spec", "fvp", "command") if stored.get(key)}
        if vela := stored["vela"]:
            stored["options"] |= {key: vela[old] for key, old in _VELA_KEYS.items()}
            stored["options"]["board_memory"] = None
    return stored


def released_backend_options(options: Mapping[str, Any]) -> tuple[Any, ...]:
    """In the shape from which 0.2 took the cause `target settings`, so that an upgrade does not move it."""
    vela = {old: options[key] for key, old in _VELA_KEYS.items() if key in options}
    return options.get("tosa_spec"), vela | {"config": None} if vela else None


def as_first_released(options: Quantization | Limits | DriftLimits) -> dict[str, object]:
    """For a digest in `causes`. Later options count only when set, so that an upgrade does not move it."""
    defaults = vars(type(options)())
    return {
        name: None if value == AUTO else value
        for name, value in vars(options).items()
        if name not in _LATER or value != defaults[name]
    }


def recovered_details(key: FindingKey, message: str) -> Details:
    """The findings of 0.1 had no details, so these are read from the message."""
    probed = key.scenario is Scenario.BOUNDS and re.search(rf"{_SHAPE}((, | and ){_SHAPE})*", message)
    seed = re.match(r"only on build \d+, with hash seed (\d+)", message)
    others = re.search(r"also over the limit: ([^;]*?)(;|\. |$)", message)
    rebuilt = seed or message.startswith("on more than one thread")
    return Details(
        check="determinism" if rebuilt else None,
        shapes=[json.loads(f"[{call}]") for call in probed[0].split(" and ")] if probed else None,
        hash_seed=int(seed[1]) if seed else None,
        other_layers=others[1].split(", ") if others else None,
    )


def also_stands_for(finding: "FindingRow", layer: str | None) -> bool:
    """0.1 had one finding for all of a case's wrong layers."""
    return not finding.details and layer in (finding.data.other_layers or ())


def was_excused_by(entry: Expected, finding: "FindingRow") -> bool:
    """Up to 0.2, a failure kept only the reason of the entry of `expected` that excused it."""
    return entry.covers(finding.key) and finding.expected_reason == redact(entry.reason)


def checks_that_ran(earlier: "CaseRecord", now: "CaseRecord") -> set[str]:
    """0.1 kept no outcomes. Its layers show that it matched them, which counts if that now breaks off."""
    if earlier.checks:
        return {check.name for check in earlier.checks if check.ran}
    broke_off = any((each.kind, each.code) == (Kind.UNCHECKED, "layers") for each in now.findings)
    return {"layers"} if broke_off and earlier.row.figures.layers_matched else set()


def comparable_cpu_ops(earlier: Figures, now: Figures) -> int | None:
    """The earlier count, unless it is of 0.1, which counted in the lowered graph and not in the file."""
    return None if earlier.graph_cpu_ops is None and now.graph_cpu_ops is not None else earlier.cpu_ops


def with_operators_counted_like(earlier: "CaseRecord", now: "CaseRecord") -> "CaseRecord":
    """If 0.1 recorded `earlier`, gives `now` its graph's count, and only the operators that 0.1 listed."""
    figures = now.row.figures
    if comparable_cpu_ops(earlier.row.figures, figures) == earlier.row.figures.cpu_ops:
        return now
    listed = {each.op for each in earlier.operators}
    row = replace(now.row, figures=replace(figures, cpu_ops=figures.graph_cpu_ops))
    return replace(now, row=row, operators=[each for each in now.operators if each.op in listed])


def comparable_sram_bytes(earlier: Figures, now: Figures) -> int | None:
    """The earlier figure, counted as `now` is. Up to 0.2, constants that lie in SRAM were left out."""
    if earlier.sram_bytes is None or earlier.sram_constant_bytes is not None or not now.sram_constant_bytes:
        return earlier.sram_bytes
    return earlier.sram_bytes + (earlier.flash_bytes or 0)


def comparable_value(nights: Columns, name: str, before: int, night: int) -> tuple[Any, str | None]:
    """A figure of one night, measured as it was on the night `before`, with a note if that is another way."""
    in_graph = nights["graph_cpu_ops"]
    if name == "cpu_ops" and in_graph[before] is None and in_graph[night] is not None:
        return in_graph[night], "etdrift now counts the CPU's operators in the file"
    constants = nights["sram_constant_bytes"]
    if name == "sram_bytes" and constants[before] is None and constants[night]:
        return nights[name][night] - constants[night], "etdrift now counts the constants that lie in SRAM"
    return nights[name][night], None


def upgraded_nights(nights: Columns) -> Columns:
    """0.1 kept no outcomes. It had checked a case's determinism if it built the program more than once."""
    pairs = zip(nights["repeated"], nights["programs"], strict=True)
    return {
        **nights,
        "repeated": [len(built or ()) > 1 if known is None else known for known, built in pairs],
    }


def is_unsigned_site_file(name: str, manifest: Mapping[str, str] | None) -> bool:
    """Whether 0.2 wrote a site's file that has no signature. A killed build of it left some unlisted."""
    if manifest is not None and name in manifest:
        return not manifest[name].startswith(SIGNED)
    return manifest is not None and name.startswith(("layers/", "nights/", "runs/", "series/"))
