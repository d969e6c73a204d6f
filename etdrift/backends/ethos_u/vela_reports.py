"""Reads the files that Vela leaves in its output folder."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from etdrift.results import NpuLayerRow

GLUE = re.compile("rescale|transpose_default|permute|reshape|view")
FUSED = re.compile(f"{GLUE.pattern}|clamp|table")  # what Vela folds into the operator before it


class Costs(NamedTuple):
    cycles: int
    flash_bytes: int
    scratch_bytes: int
    sram_bytes: int
    cache_bytes: int | None


def read_costs(folder: Path) -> Costs:
    [summary] = _rows(_newest(folder, "*_summary_*.csv"))
    with np.load(_newest(folder, "*_vela.npz"), allow_pickle=False) as raw:
        flash = raw["weight_data"].nbytes + raw["cmd_data"].nbytes
        scratch, cache = int(raw["scratch_shape"][0]), int(raw["scratch_fast_shape"][0])
    in_sram = summary["feature_map_storage_area"] == "SRAM"
    room = (
        round(1024 * float(summary["arena_cache_size"]))
        if cache and summary.get("arena_cache_size")
        else None
    )
    return Costs(round(float(summary["cycles_total"])), flash, scratch, scratch if in_sram else cache, room)


def read_layers(folder: Path, nodes: Sequence[Any]) -> tuple[NpuLayerRow, ...]:
    """One row per module and TOSA operator. `nodes` are the fx nodes that were serialized, in order."""
    if not any(folder.glob("*_per-layer.csv")):  # a partition that only reshapes has no operator
        return ()
    rows = _rows(_newest(folder, "*_per-layer.csv"))
    paths = _module_paths(nodes)
    cycles: Counter[tuple[str, str]] = Counter()
    sram: Counter[tuple[str, str]] = Counter()
    macs: Counter[tuple[str, str]] = Counter()
    busy: defaultdict[tuple[str, str], float] = defaultdict(float)  # in cycles of all the MAC units
    for row, node in zip(rows, _result_nodes(rows, nodes), strict=True):
        op = row["Original Operator"]
        key = "" if node is None else paths.get(_source(node, op).name, ""), op
        cycles[key] += int(row["Op Cycles"])
        sram[key] = max(sram[key], int(row["Staging Usage"]))
        macs[key] += int(row["MAC Count"])
        busy[key] += float(row["Util% (MAC)"]) / 100 * int(row["Op Cycles"])
    return tuple(
        NpuLayerRow(*key, count, sram[key], macs[key], busy[key] / count if count else None)
        for key, count in cycles.items()
    )


def _result_nodes(rows: Sequence[Mapping[str, str]], nodes: Sequence[Any]) -> list[Any]:
    """A row is named after the tensor that it writes, and a TOSA tensor after its node.

    Where Vela splits an operator, only the last piece writes a tensor that TOSA knows.
    """
    by_name = {node.name: node for node in nodes}
    found: list[Any] = []
    node = None
    for row in reversed(rows):
        node = by_name.get(row["Name"], node)
        found.append(node)
    return found[::-1]


def _source(result: Any, op: str) -> Any:
    """The node of a Vela operator, which lies upstream of its result when others were fused into it."""
    node = result
    while op.lower() not in node.name.replace("_", ""):
        if not FUSED.search(node.name) or not node.all_input_nodes:
            return result
        node = node.all_input_nodes[0]
    return node


def _module_paths(nodes: Sequence[Any]) -> dict[str, str]:
    """By node name. Glue that a pass added with no module of its own counts as its neighbour's."""
    stacks = {node.name: node.meta.get("nn_module_stack") for node in nodes}
    paths = {name: list(stack.values())[-1][0] for name, stack in stacks.items() if stack}
    glue = [node for node in nodes if GLUE.search(node.name)]
    sweeps = [(node, node.all_input_nodes) for node in glue] + [(node, node.users) for node in glue[::-1]]
    for node, neighbours in sweeps:
        known = [paths[neighbour.name] for neighbour in neighbours if neighbour.name in paths]
        if known:
            paths.setdefault(node.name, known[0])
    return paths


def _newest(folder: Path, pattern: str) -> Path:
    """A user's own lowering may send every compilation to one folder."""
    return max(folder.glob(pattern), key=lambda path: path.stat().st_mtime_ns)


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
