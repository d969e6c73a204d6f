"""An Ethos-U program for another accelerator of its family, for which only Vela has to run again.

As with the shortcuts, a test holds that the bytes are those of a plain build.
"""

import importlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from torch.export import ExportedProgram

from etdrift.backends.ethos_u.vela import ETHOS_U_BACKEND, VelaCompilation, watch_vela
from etdrift.errors import WorkerError
from etdrift.registry.backends import lowering_keys
from etdrift.worker.builder.lowering import Lowered, saved
from etdrift.worker.builder.partitions import delegate_calls

# The entries of a compile spec that only Vela reads.
_FOR_VELA = frozenset({"compile_flags", "target"})


@dataclass(frozen=True)
class Emitted:
    """A program that is not yet serialized."""

    output: Any  # ExecuTorch's `EmitterOutput`
    compilations: Sequence[VelaCompilation]

    @classmethod
    def of(cls, lowered: Lowered) -> "Emitted":
        manager = lowered.manager
        if lowered.build.data_path or (manager._named_data and manager._named_data.buffers):
            raise WorkerError("it keeps data outside its delegates")
        return cls(manager._emitter_output, lowered.compilations)

    def write_to_file(self, file: IO[bytes]) -> None:
        from executorch.exir import ExecutorchBackendConfig
        from executorch.exir._serialize._serialize import serialize_for_executorch

        config = ExecutorchBackendConfig(extract_delegate_segments=False)
        serialize_for_executorch(self.output, config, None)[0].write_to_file(file)


def recompiled(lowered: Lowered, backend: Any, path: Path, reports: bool) -> Lowered:
    """Edits `lowered`, so call it in a fork."""
    return _recompile(Emitted.of(lowered), lowered.build.graphs, backend, path, reports)


def to_bytes(lowered: Lowered) -> bytes:
    return pickle.dumps(Emitted.of(lowered))


def recompiled_from_bytes(data: bytes, backend: Any, path: Path) -> Lowered:
    """It has no graphs."""
    return _recompile(pickle.loads(data), {}, backend, path, reports=False)


def _recompile(
    emitted: Emitted, graphs: Mapping[str, ExportedProgram], backend: Any, path: Path, reports: bool
) -> Lowered:
    from etdrift.backends.ethos_u.lowering import compile_spec

    program, spec = emitted.output.program, compile_spec(lowering_keys(backend.target))
    entries = spec._to_list()
    for delegate in (each for plan in program.execution_plan for each in plan.delegates):
        if _before_vela(delegate.compile_specs) != _before_vela(entries):
            raise WorkerError("the accelerators take different TOSA")
        delegate.compile_specs = entries
    compilations = [_compile(each, type(spec)._from_list(entries), reports) for each in emitted.compilations]
    pairs = {(old.blob, new.blob) for old, new in zip(emitted.compilations, compilations, strict=True)}
    blobs = dict(pairs)
    # Equal blobs are stored once.
    if not len(pairs) == len(blobs) == len(set(blobs.values())):
        raise WorkerError("other partitions come out equal for this accelerator")
    for inline in program.backend_delegate_data:
        inline.data = blobs[bytes(inline.data)]
    for module in {module for graph in graphs.values() for _, module in delegate_calls(graph.graph_module)}:
        module._processed_bytes, module._compile_specs = blobs[bytes(module.processed_bytes)], entries
    return saved(emitted, path, graphs, compilations)


def _before_vela(entries: Sequence[Any]) -> list[tuple[str, bytes]]:
    return [(each.key, each.value) for each in entries if each.key not in _FOR_VELA]


def _compile(earlier: VelaCompilation, spec: Any, reports: bool) -> VelaCompilation:
    with watch_vela(reports, nodes=earlier.nodes) as compilations:
        importlib.import_module(ETHOS_U_BACKEND).EthosUBackend._compile_tosa_flatbuffer(earlier.tosa, spec)
    return compilations[0]
