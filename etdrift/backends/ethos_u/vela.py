"""Watches Vela compile each partition. By default it changes nothing that Vela makes.

ExecuTorch's own switches for this go into the compile spec, and so into the .pte. Its functions are
wrapped for the duration instead.
"""

import ctypes
import importlib.util
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from dataclasses import replace
from functools import partial, partialmethod
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from etdrift.backends.ethos_u.reports import ORIGIN, Origin, VelaCompilation, read_layers, read_summary

ETHOS_U_BACKEND = "executorch.backends.arm.ethosu.backend"
TOSA_BACKEND = "executorch.backends.arm.tosa.backend"
TABLE_PASS = "executorch.backends.arm._passes.insert_table_ops"
_MOVES = re.compile("tosa_(transpose|reshape|slice)_default|permute|view_copy|slice_copy")  # nodes' names


@contextmanager
def watch_vela(reports: bool = True, keep_outputs: bool = False) -> Iterator[list[VelaCompilation]]:
    """Yields a list that grows by each compilation. Without `reports`, their `layers` are empty.

    `keep_outputs` does change the program, so it is only for a tapped Ethos-U build.
    """
    watcher = _Watcher(reports, keep_outputs)
    with ExitStack() as undo:
        _once_imported(ETHOS_U_BACKEND, watcher.attach, undo)
        if reports:
            _once_imported(TABLE_PASS, _watch_tables, undo)
        yield watcher.compilations


def _once_imported(name: str, attach: Callable[[ExitStack], None], undo: ExitStack) -> None:
    """A user's own lowering may import the module yet."""
    if name in sys.modules:
        attach(undo)
    else:
        undo.enter_context(_AfterImport(name, partial(attach, undo)))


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
        per_layer = ["--verbose-performance", "--enable-debug-db"] if self.reports else []
        read: list[VelaCompilation] = []

        def main(_split_on_spaces: Sequence[str]) -> None:
            # ExecuTorch has by now appended its temporary paths to `flags`, where they are still whole.
            appended = flags[given:]
            with _printed() as lines:
                _run_vela(vela_main, [*words, *appended, *per_layer])
            folder = Path(appended[0].removeprefix("--output-dir="))
            layers, ranges = read_layers(folder, tosa, nodes) if self.reports else ((), ())
            read.append(replace(read_summary(folder, tosa, words, lines), layers=layers, ranges=ranges))

        with patch.object(vela, "main", main):
            result = original(tosa, flags, *args, **kwargs)
        [compilation] = read
        blob = bytes(getattr(result, "processed_bytes", result))  # plain bytes before 1.5
        self.compilations.append(replace(compilation, blob=blob))
        return result


def _watch_tables(undo: ExitStack) -> None:
    table_pass = sys.modules[TABLE_PASS].InsertTableOpsPass
    undo.enter_context(patch.object(table_pass, "call", partialmethod(_keep_origins, table_pass.call)))


def _keep_origins(table_pass: Any, original: Callable[..., Any], module: Any) -> Any:
    """The pass puts a lookup table in the place of each activation, and forgets which layer that was."""

    def tables(graph: Any) -> list[Any]:
        return [node for node in graph.nodes if "table" in node.name and node.op == "call_function"]

    activations = [
        node
        for node in module.graph.nodes
        if node.op == "call_function" and node in table_pass.table_ops and node.meta.get("input_qparams")
    ]
    result = original(table_pass, module)
    if len(made := tables(result.graph_module.graph)) == len(activations):
        for table, activation in zip(made, activations, strict=True):
            table.meta[ORIGIN] = Origin(activation.name, activation.meta)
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
