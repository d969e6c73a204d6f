"""A case's samples and results, as its program takes and gives them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etdrift.exports.contents import ARRAYS, BUNDLE, HEADER, MethodFiles, Port
from etdrift.exports.worker.header import Calls, header_text
from etdrift.pte.program import TensorSpec
from etdrift.worker.execution import SampleRunner
from etdrift.worker.graphs import QuantParams, result_qparams, user_inputs, user_outputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.process.isolation import isolated
from etdrift.worker.session import Session
from etdrift.worker.tensors import in_dim_order, to_numpy

# The header and the bundle go into a device's flash, so they hold only the first samples that fit in this.
_FIRMWARE_BYTES = 2**20


def write_vectors(session: Session, folder: Path) -> dict[str, MethodFiles]:
    calls = {method.name: _calls(session, method) for method in session.methods}
    methods = {method.name: _describe(session, method, calls[method.name]) for method in session.methods}
    arrays: dict[str, Any] = dict(_arrays(calls))
    np.savez_compressed(folder / ARRAYS, **arrays)  # before NumPy 2.2, any keyword is saved as an array
    (folder / HEADER).write_text(header_text(methods, calls), encoding="utf-8")
    (folder / BUNDLE).write_bytes(_bundle(session.build.path, methods, calls))
    return methods


def _calls(session: Session, method: ExportedMethod) -> Calls:
    samples, results = method.source.samples, session.results[method.name]
    if (count := len(session.build.program.methods[method.name].outputs)) > len(method.output_names):
        # The program also returns the inputs that it wrote to.
        results = isolated(lambda: list(SampleRunner(session.executable(), method, count).feed(samples)))
    return list(zip(map(method.inputs, samples), results, strict=True))


def _describe(session: Session, method: ExportedMethod, calls: Calls) -> MethodFiles:
    declared = session.build.program.methods[method.name]
    names = [node.name for node in user_inputs(method.exported)]
    written = [names[at] for at in sorted(method.written_inputs)][
        : len(declared.outputs) - len(method.output_names)
    ]
    fed_by = {link.input: len(written) + link.output for link in method.source.links}
    inputs = (
        _port(name, spec, method.input_qparams.get(at), fed_by.get(at))
        for at, (name, spec) in enumerate(zip(names, declared.inputs, strict=True))
    )
    qparams = [*(None for _ in written), *map(result_qparams, user_outputs(method.program))]
    outputs = map(_port, (*written, *method.output_names), declared.outputs, qparams)
    sizes = (sum(getattr(each, "nbytes", 0) for side in call for each in side) for call in calls)
    fitting = sum(total <= _FIRMWARE_BYTES for total in accumulate(sizes))
    # Each sample of such a method needs a fresh state, and a device runs them one after another.
    afresh = method.stateful and not method.source.sequence
    count = 1 if afresh else max(1, fitting)
    return MethodFiles(tuple(inputs), tuple(outputs), method.source.sequence, len(calls), count)


def _port(name: str, spec: TensorSpec | None, qparams: QuantParams | None, fed_by: int | None = None) -> Port:
    if spec is None:
        return Port(name)
    port = Port(name, spec.dtype, spec.sizes, spec.dim_order, fed_by_output=fed_by)
    if qparams and qparams.dtype_name == spec.dtype:
        return replace(port, scale=qparams.scale, zero_point=qparams.zero_point)
    return port


def _arrays(calls: Mapping[str, Calls]) -> Iterator[tuple[str, Any]]:
    for method, samples in calls.items():
        for sample, sides in enumerate(samples):
            for noun, values in zip(("input", "output"), sides, strict=True):
                for position, value in enumerate(values):
                    yield f"{method}/{sample}/{noun}_{position}", to_numpy(value)


def _bundle(program: Path, methods: Mapping[str, MethodFiles], calls: Mapping[str, Calls]) -> bytes:
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer

    def laid_out(values: Sequence[Any], ports: Sequence[Port]) -> list[Any]:
        """A bundle stores a tensor's whole storage."""
        pairs = zip(values, ports, strict=True)
        return [
            value if port.dim_order is None else in_dim_order(value, port.dim_order) for value, port in pairs
        ]

    suites = [
        MethodTestSuite(
            name,
            [
                MethodTestCase(laid_out(inputs, files.inputs), laid_out(outputs, files.outputs))
                for inputs, outputs in calls[name][: files.firmware_samples]
            ],
        )
        for name, files in methods.items()
        if _can_bundle(*calls[name][0])
    ]
    bundled = BundledProgram(None, suites, pte_file_path=str(program))
    return bytes(serialize_from_bundled_program_to_flatbuffer(bundled))


def _can_bundle(inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    takes = torch.Tensor | int | float
    return all(isinstance(each, takes) for each in inputs) and all(map(torch.is_tensor, outputs))
