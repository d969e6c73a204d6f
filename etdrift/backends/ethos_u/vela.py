"""Watches Vela compile each partition, and reads its reports. By default it changes nothing that Vela makes.

ExecuTorch's own switches for this go into the compile spec, and so into the .pte. Its functions are
wrapped for the duration instead.
"""

import csv
import ctypes
import importlib.util
import io
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from etdrift.results import NpuLayerRow

GLUE = re.compile("rescale|transpose_default|permute|reshape|view")
FUSED = re.compile(f"{GLUE.pattern}|clamp|table")  # what Vela folds into the operator before it
ETHOS_U_BACKEND = "executorch.backends.arm.ethosu.backend"
TOSA_BACKEND = "executorch.backends.arm.tosa.backend"
_MOVES = re.compile("tosa_(transpose|reshape|slice)_default|permute|view_copy|slice_copy")  # nodes' names


@dataclass(frozen=True)
class VelaCompilation:
    """What Vela was given for one partition, what it made, and what it reported."""

    tosa: bytes
    flags: tuple[str, ...]
    errors: tuple[str, ...]  # that Vela printed, though it ended well
    cycles: int
    flash_bytes: int  # encoded weights and the command stream
    scratch_bytes: int  # wherever the memory mode puts it
    sram_bytes: int  # the scratch area, or only its cache when the area itself lies in DRAM
    cache_bytes: int | None  # the room that a Dedicated_Sram mode gives that cache
    layers: tuple[NpuLayerRow, ...] = ()
    blob: bytes = b""  # the lowered module's processed_bytes, which ExecuTorch packs once Vela has ended


def _read_summary(folder: Path, tosa: bytes, flags: list[str], printed: list[str]) -> VelaCompilation:
    [summary] = _rows(_newest(folder, "*_summary_*.csv"))
    with np.load(_newest(folder, "*_vela.npz"), allow_pickle=False) as raw:
        flash = raw["weight_data"].nbytes + raw["cmd_data"].nbytes
        scratch, cache = int(raw["scratch_shape"][0]), int(raw["scratch_fast_shape"][0])
    cycles = round(float(summary["cycles_total"]))
    sram = scratch if summary["feature_map_storage_area"] == "SRAM" else cache
    cache_kib = summary.get("arena_cache_size")
    room = round(1024 * float(cache_kib)) if cache and cache_kib else None
    errors = tuple(dict.fromkeys(line.strip() for line in printed if line.startswith("Error")))
    return VelaCompilation(bytes(tosa), tuple(flags), errors, cycles, flash, scratch, sram, room)


def _read_layers(folder: Path, nodes: Sequence[Any]) -> tuple[NpuLayerRow, ...]:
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
    """Each node's module path. A rescale or reshape that a pass added takes that of its neighbour."""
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


@contextmanager
def watch_vela(reports: bool = True, keep_outputs: bool = False) -> Iterator[list[VelaCompilation]]:
    """Yields a list that grows by each compilation. Without `reports`, their `layers` are empty.

    `keep_outputs` does change the program, so it is only for a tapped Ethos-U build.
    """
    watcher = _Watcher(reports, keep_outputs)
    with ExitStack() as undo:
        if ETHOS_U_BACKEND in sys.modules:
            watcher.attach(undo)
        else:  # a user's own lowering may import it yet
            undo.enter_context(_AfterImport(ETHOS_U_BACKEND, partial(watcher.attach, undo)))
        yield watcher.compilations


class _Watcher:
    def __init__(self, reports: bool, keep_outputs: bool) -> None:
        self.reports = reports
        self.keep_outputs = keep_outputs
        self.compilations: list[VelaCompilation] = []
        self._nodes: list[Any] = []  # serialized to TOSA since the last compilation; they name the layers

    def attach(self, undo: ExitStack) -> None:
        def wrap(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
            undo.enter_context(patch.object(module, name, partial(wrapper, getattr(module, name))))

        wrap(sys.modules[ETHOS_U_BACKEND], "vela_compile", self._compile)
        if self.reports or self.keep_outputs:
            wrap(sys.modules[TOSA_BACKEND], "process_call_function", self._serialize)

    def _serialize(self, original: Callable[..., Any], node: Any, *args: Any, **kwargs: Any) -> Any:
        self._nodes.append(node)
        if self.keep_outputs:
            _separate_output(node)
        return original(node, *args, **kwargs)

    def _compile(
        self, original: Callable[..., Any], tosa: bytes, flags: list[str], *args: Any, **kwargs: Any
    ) -> Any:
        vela = sys.modules.get("ethosu.vela.vela")
        if vela is None:  # not installed, which ExecuTorch explains
            return original(tosa, flags, *args, **kwargs)
        nodes, self._nodes = self._nodes, []
        vela_main, given, words = vela.main, len(flags), _words(flags)
        per_layer = ["--verbose-performance"] if self.reports else []
        read: list[VelaCompilation] = []

        def main(_split_on_spaces: Sequence[str]) -> None:
            # ExecuTorch has by now appended its temporary paths to `flags`, where they are still whole.
            appended = flags[given:]
            with _printed() as lines:
                _run_vela(vela_main, [*words, *appended, *per_layer])
            folder = Path(appended[0].removeprefix("--output-dir="))
            layers = _read_layers(folder, nodes) if self.reports else ()
            read.append(replace(_read_summary(folder, tosa, words, lines), layers=layers))

        with patch.object(vela, "main", main):
            result = original(tosa, flags, *args, **kwargs)
        [compilation] = read
        blob = bytes(getattr(result, "processed_bytes", result))  # plain bytes before 1.5
        self.compilations.append(replace(compilation, blob=blob))
        return result


def _separate_output(node: Any) -> None:
    """Gives an output an operator of its own, which is serialized next, if the partition reads it too.

    Vela merges a transpose, a reshape or a slice into its one reader even when its result is an output,
    and then drops that output. A tap between two convolutions is just such a tensor.
    """
    outputs = [user for user in node.users if user.op == "output"]
    if outputs and len(node.users) > 1 and _MOVES.search(node.name):
        with node.graph.inserting_after(node):
            outputs[0].replace_input_with(node, node.graph.node_copy(node))


def _words(flags: Sequence[str]) -> list[str]:
    """Splits on spaces as ExecuTorch does, but keeps the path of a configuration file in one piece."""
    words: list[str] = []
    for word in " ".join(flags).split(" "):
        if words and words[-1].startswith("--config=") and not words[-1].endswith(".ini"):
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


@contextmanager
def _printed() -> Iterator[list[str]]:
    """Gives the lines of stdout once it ends, and passes them on. Vela's C++ writes to the descriptor."""
    lines: list[str] = []
    sys.stdout.flush()
    saved = os.dup(1)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 1)
        try:
            yield lines
        finally:
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)
            os.dup2(saved, 1)
            os.close(saved)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()
            print(*lines, sep="\n")


def _run_vela(main: Callable[[list[str]], int], arguments: list[str]) -> None:
    """Vela answers a bad flag by leaving the process, and ExecuTorch ignores the status that it returns."""
    complaints = io.StringIO()
    try:
        with redirect_stderr(complaints):
            status = main(arguments)
    except SystemExit:
        reason = complaints.getvalue().strip().rpartition("\n")[2]
        raise ValueError(f"Vela refused its flags ({reason}); `vela --help` lists them") from None
    sys.stderr.write(complaints.getvalue())
    if status:
        raise RuntimeError(f"Vela failed with status {status}; its reason is in the log")


class _AfterImport:
    """While entered, calls back as soon as one module has been imported."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self.name = name
        self.callback = callback

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self.name:
            return None
        with patch.object(sys, "meta_path", [finder for finder in sys.meta_path if finder is not self]):
            spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_call_back(module: ModuleType) -> None:
                execute(module)
                self.callback()

            spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec
