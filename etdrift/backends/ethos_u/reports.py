"""Reads what Vela reports of one compilation, and traces its operations back to the model's layers."""

import csv
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from etdrift.backends.tosa.graph import TosaGraph, read_tosa
from etdrift.ethos_u.blob import read_blob
from etdrift.ethos_u.commands import Operation, decode
from etdrift.ethos_u.errors import Region, SimulationError
from etdrift.results import NpuLayerRow

_GLUE = re.compile("rescale|transpose_default|permute|reshape|view")
_TABLES = ("source", "perf", "queue", "group")  # of Vela's debug database
ORIGIN = "etdrift_origin"  # in a node's `meta`: its `Origin`, where ExecuTorch forgets that
# Vela reports constants that share the scratch area's SRAM as on-chip flash, and says so in these words.
_MOVED_FROM_SRAM = "Changing const_mem_area from Sram"

Row = Mapping[str, str]


class Origin:
    """As much of a replaced node as names its layer. Passes copy a node's `meta`, so it holds no graph."""

    def __init__(self, name: str, meta: Mapping[str, Any]) -> None:
        self.name, self.meta = name, {key: meta.get(key) for key in ("nn_module_stack", "torch_fn")}


@dataclass(frozen=True)
class CommandRange:
    """The commands of one operator, or of one stripe of it. They begin where the range before ends."""

    last_offset: int
    layer: str
    table_layer: str  # of the lookup table that is fused into it, or else `layer`


@dataclass(frozen=True)
class VelaCompilation:
    """What Vela was given for one partition, what it made, and what it reported."""

    tosa: bytes
    flags: tuple[str, ...]
    errors: tuple[str, ...]  # that Vela printed, though it ended well
    cycles: int
    flash_bytes: int  # encoded weights and the command stream
    scratch_bytes: int  # wherever the memory mode puts it
    fast_scratch_bytes: int  # the cache of a Dedicated_Sram mode
    sram_bytes: int  # the scratch area, or only its cache when the area itself lies in DRAM
    constants_in_sram: bool  # Vela's cycles assume that `flash_bytes` lie there
    layers: tuple[NpuLayerRow, ...] = ()
    ranges: tuple[CommandRange, ...] = ()
    blob: bytes = b""  # the lowered module's processed_bytes, which ExecuTorch packs once Vela has ended

    def layer_at(self, offset: int) -> str | None:
        """The layer of the operation at that offset of the command stream."""
        blob = read_blob(self.blob)
        steps = decode(blob.commands, blob.accelerator.family)
        own, *later = (each for each in steps if isinstance(each, Operation) and each.place.offset >= offset)
        loads_table = own.unit == "DMA" and own.registers.get("DMA0_DST_REGION") & Region.SHRAM
        served = own if own.unit != "DMA" or loads_table else _reader_of_weights(own, later)
        found = served and self._range_of(served)
        return (found.table_layer if loads_table else found.layer) or None if found else None

    def modes(self) -> Iterator[tuple[str, str]]:
        """Each kernel operation's layer, and its mode: the settings that choose its path through the NPU."""
        with suppress(SimulationError):  # the simulation reports it
            blob = read_blob(self.blob)
            for step in decode(blob.commands, blob.accelerator.family) if self.ranges else ():
                if isinstance(step, Operation) and step.unit != "DMA" and (found := self._range_of(step)):
                    yield found.layer, _mode(step)

    def _range_of(self, operation: Operation) -> CommandRange | None:
        index = bisect_left(self.ranges, operation.place.offset, key=lambda each: each.last_offset)
        return self.ranges[index] if index < len(self.ranges) else None


def _mode(operation: Operation) -> str:
    get = operation.registers.get
    settings = {
        "ifm": get("IFM_PRECISION") & 0xCF,
        "ofm": get("OFM_PRECISION") & 0x3EC7,
        "table": get("ACTIVATION") & 31 > 0,
    }
    if operation.unit == "ELEMENTWISE":
        settings["broadcast"] = get("IFM2_BROADCAST")
    else:
        padded = any(get(f"IFM_PAD_{side}") for side in ("TOP", "LEFT", "BOTTOM", "RIGHT"))
        settings |= {"kernel": get("KERNEL_STRIDE"), "upscale": get("IFM_UPSCALE"), "padded": padded}
    return " ".join(
        [operation.place.operation, *(f"{name}={value:#x}" for name, value in settings.items() if value)]
    )


def _reader_of_weights(dma: Operation, later: Iterable[Operation]) -> Operation | None:
    """Vela's tables leave DMAs out. One that fetches weights belongs to the convolution that reads them."""
    region, start, length = map(dma.registers.get, ("DMA0_DST_REGION", "DMA0_DST", "DMA0_LEN"))
    for each in later:
        place = each.registers.get("WEIGHT_REGION"), each.registers.get("WEIGHT_BASE") - start
        if each.unit in ("CONV", "DEPTHWISE") and place[0] == region & 7 and 0 <= place[1] < length:
            return each
    return None


def read_summary(folder: Path, tosa: bytes, flags: Sequence[str], printed: Sequence[str]) -> VelaCompilation:
    [summary] = _rows(_newest(folder, "*_summary_*.csv").read_text())
    with np.load(_newest(folder, "*_vela.npz"), allow_pickle=False) as raw:
        flash = raw["weight_data"].nbytes + raw["cmd_data"].nbytes
        scratch, cache = int(raw["scratch_shape"][0]), int(raw["scratch_fast_shape"][0])
    return VelaCompilation(
        bytes(tosa),
        tuple(flags),
        errors=tuple(dict.fromkeys(line.strip() for line in printed if line.startswith("Error"))),
        cycles=round(float(summary["cycles_total"])),
        flash_bytes=flash,
        scratch_bytes=scratch,
        fast_scratch_bytes=cache,
        sram_bytes=scratch if summary["feature_map_storage_area"] == "SRAM" else cache,
        constants_in_sram=summary["weights_storage_area"] == "SRAM" or _MOVED_FROM_SRAM in "".join(printed),
    )


def read_layers(
    folder: Path, tosa: bytes, nodes: Sequence[Any]
) -> tuple[tuple[NpuLayerRow, ...], tuple[CommandRange, ...]]:
    """`nodes` are the fx nodes that were serialized, in order."""
    graph = read_tosa(tosa)
    if not (graph and any(folder.glob("*_per-layer.csv"))):  # a partition that only reshapes has no operator
        return (), ()
    found = ElementTree.parse(_newest(folder, "*_debug.xml")).getroot()
    tables = {
        name: _rows((each.text or "").strip()) for each in found if (name := each.get("name")) in _TABLES
    }
    origins = _origins(nodes)
    # Vela numbers the operators of each block anew, and does not say which block it means.
    of_operator = [] if graph.has_branches else _operator_nodes(graph, nodes)
    by_index = {str(index): node and origins.get(node.name) for index, node in enumerate(of_operator)}
    by_id = {row["id"]: by_index.get(row["ext_key"]) for row in tables["source"]}
    # The table `perf` has the rows of the per-layer report, under the ids that the other tables use.
    sources = {row["id"]: by_id.get(row["source_id"]) for row in tables["perf"]}
    report = _rows(_newest(folder, "*_per-layer.csv").read_text())
    return _costs(report, [sources[row["id"]] for row in tables["perf"]]), _ranges(tables, sources)


def _costs(rows: Sequence[Row], sources: Sequence[Any]) -> tuple[NpuLayerRow, ...]:
    """One row per module and TOSA operator."""
    from etdrift.worker.graphs import module_path  # it imports torch

    cycles: Counter[tuple[str, str]] = Counter()
    sram: Counter[tuple[str, str]] = Counter()
    macs: Counter[tuple[str, str]] = Counter()
    busy: defaultdict[tuple[str, str], float] = defaultdict(float)  # in cycles of all the MAC units
    for row, source in zip(rows, sources, strict=True):
        key = module_path(source) if source else "", row["Original Operator"]
        cycles[key] += int(row["Op Cycles"])
        sram[key] = max(sram[key], int(row["Staging Usage"]))
        macs[key] += int(row["MAC Count"])
        busy[key] += float(row["Util% (MAC)"]) / 100 * int(row["Op Cycles"])
    return tuple(
        NpuLayerRow(*key, count, sram[key], macs[key], busy[key] / count if count else None)
        for key, count in cycles.items()
    )


def _ranges(tables: Mapping[Any, Sequence[Row]], sources: Mapping[str, Any]) -> tuple[CommandRange, ...]:
    from etdrift.worker.graphs import layer_name

    layers = {op: layer_name(source) for op, source in sources.items() if source}
    lookups = {row["id"] for row in tables["perf"] if row["operator"] == "LUT"}.intersection(layers)
    fused = {row["group_id"]: layers[row["id"]] for row in tables.get("group", ()) if row["id"] in lookups}
    queue = sorted((int(row["offset"]), row.get("scheduled_id", "")) for row in tables.get("queue", ()))
    return tuple(CommandRange(at, layers.get(op, ""), fused.get(op, layers.get(op, ""))) for at, op in queue)


def _operator_nodes(graph: TosaGraph, nodes: Sequence[Any]) -> list[Any]:
    """The node of each TOSA operator. Of a node's operators, only the last writes a tensor with its name."""
    by_name = {node.name: node for node in nodes}
    found: list[Any] = []
    node = None
    for operator in reversed(graph.operators):
        node = next((by_name[name] for name in operator.outputs if name in by_name), node)
        found.append(node)
    return found[::-1]


def _origins(nodes: Sequence[Any]) -> dict[str, Any]:
    """For each node, one that knows its module: itself, or for a rescale or a reshape, a neighbour."""
    own = {node.name: node.meta.get(ORIGIN, node) for node in nodes}
    origins = {name: node for name, node in own.items() if node.meta.get("nn_module_stack")}
    glue = [node for node in nodes if _GLUE.search(node.name)]
    sweeps = [(node, node.all_input_nodes) for node in glue] + [(node, node.users) for node in glue[::-1]]
    for node, neighbours in sweeps:
        known = [origins[neighbour.name] for neighbour in neighbours if neighbour.name in origins]
        if known:
            origins.setdefault(node.name, known[0])
    return origins


def _newest(folder: Path, pattern: str) -> Path:
    """A user's own lowering may send every compilation to one folder."""
    return max(folder.glob(pattern), key=lambda path: path.stat().st_mtime_ns)


def _rows(text: str) -> list[dict[str, str]]:
    return list(csv.DictReader(text.splitlines()))
