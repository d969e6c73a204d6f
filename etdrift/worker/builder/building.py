"""A case's way from its source to a program. Each step works on the last one's result."""

import os
import shutil
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from etdrift.case import Case, Quantization
from etdrift.compare.measurements import Built, Comparison, Loaded, Share, StageDigest
from etdrift.pte.reader import read_program
from etdrift.registry.backends import backend_of, named_files
from etdrift.registry.runners import Capability, runner_of
from etdrift.results import Identity, IoRow
from etdrift.runners.base import Build
from etdrift.support.digests import digest, file_digest
from etdrift.vocabulary import BuildStage
from etdrift.worker.builder import quantizing
from etdrift.worker.builder.backend import Backend
from etdrift.worker.builder.build_facts import measure_build
from etdrift.worker.builder.exporting import export_source
from etdrift.worker.builder.fallbacks import fallbacks, watch_partitioners
from etdrift.worker.builder.fingerprint import Fingerprinter
from etdrift.worker.builder.lowering import lower
from etdrift.worker.builder.precision import LayerIndex, Precision
from etdrift.worker.builder.quantizing import quantize_io
from etdrift.worker.graphs import (
    downstream_of,
    is_quantized,
    layer_name,
    placeholders,
    program_digest,
    tensor_of,
    user_inputs,
)
from etdrift.worker.models.exported_method import ExportedMethod, sources
from etdrift.worker.models.loading import load_model
from etdrift.worker.models.model import Model, Sample
from etdrift.worker.models.user_code import code_digest, resolve
from etdrift.worker.process.isolation import can_fork
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.tensors import values_digest

# Python serves objects up to this size from pools, one pool per multiple of 16 bytes.
_LARGEST_POOLED_BYTES = 512
_HOLES_PER_SIZE = 4000


def scatter_heap() -> object:
    """Leaves holes of every size in the heap, in random order. They last while the result is kept.

    Address randomization moves the whole heap and keeps the order within it. So without this, code that sorts
    by `id` or iterates over a set of nodes would give every rebuild the same answer.
    """
    empty = b"".__sizeof__()
    lengths = np.repeat(range(48 - empty, _LARGEST_POOLED_BYTES + 1 - empty, 16), 2 * _HOLES_PER_SIZE)
    blocks = np.fromiter(map(bytes, lengths.tolist()), object)
    np.random.default_rng().shuffle(blocks)
    blocks[len(blocks) // 2 :] = None
    return blocks


def identify(model: Model) -> Identity:
    weights = [value for _, value in (*model.module.named_parameters(), *model.module.named_buffers())]
    samples = [sample for method in model.methods for sample in method.int8_samples or method.samples]
    inputs = _samples_digest([*samples, *(sample for _, sample in model.calls)])
    calibration = _samples_digest(sample for method in model.methods for sample in method.calibration)
    return Identity(values_digest(weights), inputs, calibration, model.code_digest)


def causes(case: Case) -> dict[str, str]:
    target, model = case.target, case.model
    code = [*(("pass", ref) for ref in target.passes), ("quantize", target.quantize), ("lower", target.lower)]
    found = {f"{role} {ref}": code_digest(resolve(ref, case.folder)) for role, ref in code if ref}
    if model.program:
        found["shipped program"] = digest(
            *map(file_digest, filter(None, (model.program, model.program_data)))
        )
    for key, path in named_files(backend_of(target), target):
        found[backend_of(target).path_labels.get(key, key)] = file_digest(path)
    return found


def _samples_digest(samples: Iterable[Sample]) -> str:
    def parts() -> Iterator[Any]:
        for sample in samples:
            for value in flat_inputs(sample):
                yield value
                yield getattr(value, "stride", tuple)()  # the layout is part of what is tested

    return values_digest(parts())


class Builder:
    build: Build  # once the model is lowered
    shared_folder: Path | None = None  # if other cases share its program, and so its tapped programs

    def __init__(self, case: Case, folder: Path, build_number: int = 1) -> None:
        self.case, self.folder = case, folder
        self.backend = Backend(case.target)
        self.methods: list[ExportedMethod] = []
        self._build_number = build_number
        self._stages: list[StageDigest] = []
        self._fingerprint: str | None = None
        self._loaded_code: str | None = None
        self._fingerprinter = Fingerprinter()
        # Under any other seed than the first, this build is compared with another.
        self._holes = scatter_heap() if os.environ.get("PYTHONHASHSEED", "1") != "1" else None

    def load(self) -> Loaded:
        os.chdir(self.case.folder)  # a factory may open its files by relative paths
        self.model = load_model(self.case.model, self.case.folder, int8_io=self.case.target.io == "int8")
        self._loaded = Loaded(identify(self.model), causes(self.case))
        self._stages.append(StageDigest(BuildStage.WEIGHTS, self._loaded.identity.weights_digest))
        self._enter_folder()
        return self._loaded

    def share(self, folder: Path) -> bool:
        """Gets ready for other cases to go on in forks of this worker, and says whether they can."""
        if can_fork() and hasattr(self, "build"):
            # This case's own folder is removed when it ends.
            self.build, self.shared_folder = _copied_into(folder, self.build), folder
        return can_fork()

    def adopt(self, case: Case, folder: Path) -> Loaded:
        """Goes on as another case, in a fork. Returns what `load` would have given for that one."""
        self.case, self.folder, self.backend = case, folder, Backend(case.target)
        self._enter_folder()
        if self.shared_folder:
            self.build = _copied_into(folder, self.build)
        return replace(self._loaded, causes=causes(case))

    def _enter_folder(self) -> None:
        # Each build has a folder of its own, so that a path which leaks into the program shows.
        os.chdir(self.folder)
        tempfile.tempdir = str(self.folder)

    def export(self) -> tuple[Comparison, ...]:
        target = self.case.target
        comparisons: list[Comparison] = []
        recast = target.half or self.backend.channels_last_inputs
        for source in sources(self.model, target.half, self.backend.channels_last_inputs):
            given = None if recast else self.model.exported
            method, found = export_source(source, given, self.case.tolerances)
            self.methods.append(method)
            comparisons += found
        self._note_stage(BuildStage.EXPORT)
        if self._build_number == 1:  # here, so that the cases which share the export share this
            self._fingerprint = self._fingerprinter.of_model(self.model, self.methods)
            self._loaded_code = self._fingerprinter.of_loaded_code(self.case, self.methods)
        return tuple(comparisons)

    def fingerprint(self) -> str | None:
        return self._fingerprint

    def loaded_code(self) -> str | None:
        return self._loaded_code

    def reference_digest(self) -> str | None:
        return self._fingerprinter.of_reference(self.case, self.model, self.methods)

    def equalize(self) -> None:
        """Does nothing the second time."""
        options = self.case.target.quantization
        for index, method in enumerate(self.methods):
            if (
                options
                and options.equalize
                and not (method.unequalized or is_quantized(method.exported.graph))
            ):
                self.methods[index] = self._equalized(method, options)

    def _equalized(self, method: ExportedMethod, options: Quantization) -> ExportedMethod:
        return quantizing.equalized(method, options.per_channel, self.backend.raised_to(options))

    def quantize(self) -> tuple[IoRow, ...]:
        self.equalize()
        rows: list[IoRow] = []
        for index, method in enumerate(self.methods):
            method = self._quantized(method)
            if self.case.target.io == "int8":
                method, io = quantize_io(method)
                rows += io
            self.methods[index] = method
        if any(is_quantized(method.program.graph) for method in self.methods):
            self._note_stage(BuildStage.QUANTIZE)
        return tuple(rows)

    def lower(self) -> Built:
        shipped = self.case.model.program
        with watch_partitioners() as refusals:
            self.build = self._shipped(shipped) if shipped else self._lower()
        weights = [] if shipped else self._weight_shares()
        prefix, stages = self.methods[0].source.wrapper_prefix, [] if shipped else self._stages
        built = measure_build(
            self.build, self.case.target, stages, weights or _file_shares(self.build), prefix
        )
        return replace(
            built,
            fallbacks=fallbacks(self.build.graphs, refusals, self.backend.spec, prefix),
            quantized=any(is_quantized(method.program.graph) for method in self.methods),
        )

    @property
    def precision(self) -> Precision:
        """Once the model is exported."""
        options = self.case.target.quantization
        named = options and (options.skip or options.int16 or options.equalize) and self.methods
        if not (options and named):
            return Precision()
        return LayerIndex(self.methods, self.backend.has_int16).precision(options)

    def _quantized(self, method: ExportedMethod) -> ExportedMethod:
        target = self.case.target
        calibration = [method.source.fitted(sample) for sample in method.source.calibration]
        if is_quantized(method.exported.graph):
            return quantizing.with_program(method, method.exported)
        if target.quantize:
            recipe = resolve(target.quantize, self.case.folder)
            return quantizing.with_recipe(method, recipe, str(target.quantize), calibration)
        if target.quantization and target.has_grouped_weights:
            return quantizing.with_grouped_weights(method, target.quantization, self.precision.skip.modules)
        if target.quantization:
            quantizer = self.backend.quantizer(target.quantization, self.precision)
            return quantizing.with_quantizer(method, quantizer, calibration, target)
        return method

    def _lower(self) -> Build:
        programs = {method.name: method.program for method in self.methods}
        return lower(
            programs, self.case, self.backend, self.folder / "program.pte", reports=self._build_number == 1
        )

    def _shipped(self, path: Path) -> Build:
        build = Build(path, read_program(path), self.case.model.program_data)
        runner = runner_of(self.case.target, delegated=build.delegated)
        if runner.has(Capability.WALKS_GRAPH) or runner.has(Capability.SIMULATION):
            # A reference model needs what the compiler was given. If we build the same bytes, we have that.
            try:
                ours = self._lower()
            except Exception:
                if runner.has(Capability.WALKS_GRAPH):
                    raise
                traceback.print_exc()  # the shipped bytes can run without it
            else:
                if file_digest(ours.path) == file_digest(path):
                    return ours
        return build

    def _note_stage(self, stage: BuildStage) -> None:
        programs = [method.program for method in self.methods]
        detail = f"{sum(len(program.graph.nodes) for program in programs)} nodes"
        self._stages.append(StageDigest(stage, digest(*map(program_digest, programs)), detail))

    def _weight_shares(self) -> list[Share]:
        shares: Counter[str] = Counter()
        for method in self.methods:
            program = method.program
            activations = downstream_of(program.graph, user_inputs(program))
            for node in placeholders(program):
                tensor, reader = tensor_of(node), node
                while reader not in activations and reader.users:
                    reader = next(iter(reader.users))
                if tensor is not None and reader is not node:
                    shares[f"the weights of {layer_name(reader, method.source.wrapper_prefix)}"] += (
                        tensor.nbytes
                    )
        return [Share(name, size) for name, size in shares.items()]


def _copied_into(folder: Path, build: Build) -> Build:
    data_path = build.data_path and Path(shutil.copy(build.data_path, folder))
    return replace(build, path=Path(shutil.copy(build.path, folder)), data_path=data_path)


def _file_shares(build: Build) -> list[Share]:
    program = build.program
    delegates = [delegate for method in program.methods.values() for delegate in method.delegates]
    shares = [
        Share(f"delegate {index} ({each.backend})", len(each.blob)) for index, each in enumerate(delegates)
    ]
    return [
        *shares,
        Share("constants", program.constant_bytes),
        Share("delegates' weights", program.named_data_bytes),
    ]
