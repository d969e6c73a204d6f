"""The steps that draft reproducers. Each draft has a folder of its own, with its data and the user's code."""

import math
import pkgutil
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.checks.layers.matcher import LayerMatcher
from etdrift.checks.outputs.matcher import OutputMatcher
from etdrift.compare.limits import MEANINGFUL_SQNR_DB
from etdrift.compare.measurements import TapMeasure
from etdrift.protocol import REPRO
from etdrift.repro.drafts import DATA, Draft, Limits, Scope, UserCode
from etdrift.repro.worker.culprit import Culprit, Cutout, script_limit
from etdrift.repro.worker.listing import Piece, whole, write_listing
from etdrift.repro.worker.source import UserFiles, source_code
from etdrift.vocabulary import Stage
from etdrift.worker.builder.exporting import dynamic_axes
from etdrift.worker.builder.precision import Precision
from etdrift.worker.graphs import as_declared, is_quantized, user_inputs
from etdrift.worker.models.exported_method import EagerMethod, ExportedMethod, sources
from etdrift.worker.process.isolation import isolated
from etdrift.worker.reference.eager import copied, flat_inputs
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.worker.session import Session


@REPRO.implemented_by
class ReproSession(Session):
    """In each step, `until` is the script's last stage, and `compares` has the script judge the outputs."""

    def draft_layer(self, layer: str | None) -> list[Draft]:
        """Call it after `match_outputs`. Drafts the layer that is named, or else the first that fails."""
        drafts = []
        for method in self.methods:
            matcher = LayerMatcher(self, method)
            failed = [measure for measure in matcher.match() if measure.failed]
            if failed:
                measure = next((each for each in failed if each.row.layer == layer), failed[0])
                drafts += isolated(partial(self._layer_drafts, matcher, measure))
        return sorted(drafts, key=lambda draft: draft.layer != layer)

    def report_compiler_fault(self, writer: str, report: Path, versions: str) -> str | None:
        """Call it after `lower`. `writer` is a backend's `compiler_report`."""
        fault: str | None = pkgutil.resolve_name(writer)(self, report, versions)
        return fault

    def draft_graph(self, until: Stage, compares: bool, quantized: bool) -> list[Draft]:
        """Call it after `export`. With `compares` or `quantized`, call `quantize` first too."""
        self.equalize()
        drafts = []
        for method in self.methods:
            program = method.program if quantized else method.exported
            quantizes = self._quantizes_graphs and not is_quantized(program.graph)
            flat = partial(_flat, method.source)
            samples = list(map(method.inputs if quantized else flat, method.source.samples))
            declared = user_inputs(program)
            data: dict[str, Any] = {
                "example": tuple(samples[0]),
                "samples": [tuple(map(_as_declared, sample, declared)) for sample in samples],
            }
            if quantizes:
                data["calibration"] = [tuple(flat(each)) for each in method.source.calibration]
            if compares and is_quantized(program.graph) and self._departs(method):
                data["expected"] = self._reference(method)
            draft = self._graph_draft(whole(program), Scope.GRAPH, method.name, data, until, quantizes)
            draft = replace(draft, dynamic_shapes=_dynamic_shapes(program))
            drafts.append(self._with_outputs(draft, method, compares))
        return drafts

    def draft_source(self, until: Stage, compares: bool) -> list[Draft]:
        """Call it after those of `load`, `export` and `quantize` that work."""
        if until is Stage.LOAD:
            files = self._new_files()
            code = source_code(self.case, None, None, files)
            return [self._draft(files, Scope.SOURCE, "forward", code, until, quantizes=False)]
        self.equalize()
        drafts = []
        fitted = sources(self.model, self.case.target.half, self.backend.channels_last_inputs)
        for index, (declared, source) in enumerate(zip(self.model.methods, fitted, strict=True)):
            files = self._new_files()
            method = self.methods[index] if self.methods else None
            quantizes = self._quantizes and bool(method and not is_quantized(method.exported.graph))
            samples = _calls(source, source.samples)
            calibration = _calls(source, source.calibration) if quantizes else []
            data = {"example": samples[0], "samples": samples, "calibration": calibration}
            torch.save(data, files.folder / DATA)
            code = source_code(self.case, self.model, declared, files)
            draft = self._draft(files, Scope.SOURCE, declared.name, code, until, quantizes)
            if method and method.unequalized and (options := self.case.target.quantization):
                draft = replace(draft, equalizing=(options.per_channel, self.backend.raised_to(options)))
            draft = replace(draft, sequence=source.sequence)
            drafts.append(self._with_outputs(draft, method, compares) if method else draft)
        return drafts

    @property
    def _quantizes(self) -> bool:
        return bool(self.case.target.quantization or self.case.target.quantize)

    @property
    def _quantizes_graphs(self) -> bool:
        """torchao's `quantize_` takes modules, which only a draft of the source has."""
        return self._quantizes and not self.case.target.has_grouped_weights

    def _new_files(self) -> UserFiles:
        folder = Path(tempfile.mkdtemp(prefix="draft-", dir=self.folder))
        for shipped, name in ((self.case.model.program, "pte"), (self.case.model.program_data, "ptd")):
            if shipped:
                shutil.copyfile(shipped, folder / f"program.{name}")
        return UserFiles(self.case, folder)

    def _layer_drafts(self, matcher: LayerMatcher, measure: TapMeasure) -> list[Draft]:
        """Where it can, the first draft quantizes the layer anew, so that a fix in the quantizer shows."""
        culprit, method = Culprit(matcher, measure), matcher.method
        ours = self._quantizes_graphs and not is_quantized(method.exported.graph)
        requantizes = ours and culprit.tap.qparams and not culprit.needs_own_reference
        drafts = []
        for in_float in [True, False] if requantizes else [False]:
            cutout = Cutout(matcher, culprit, in_float)
            piece, inputs = cutout.piece, tuple(cutout.inputs)
            if in_float and not piece.operators:
                continue
            data: dict[str, Any] = {"example": inputs, "samples": [inputs]}
            if in_float:
                data["calibration"] = [inputs]
            elif culprit.needs_own_reference:
                data["expected"] = [[culprit.expected]]
            draft = self._graph_draft(piece, Scope.LAYER, method.name, data, Stage.RUN, in_float)
            drafts.append(replace(draft, layer=culprit.tap.layer, limits=culprit.limits, output_count=1))
        return drafts

    def _graph_draft(
        self, piece: Piece, scope: Scope, method: str, data: dict[str, Any], until: Stage, quantizes: bool
    ) -> Draft:
        code, weights = write_listing(piece)
        draft = self._draft(self._new_files(), scope, method, code, until, quantizes)
        if draft.user != UserCode() or draft.precision:
            data["module_paths"] = piece.module_paths()
        torch.save({"weights": weights, **data}, draft.folder / DATA)
        return replace(
            draft,
            operators=piece.operators,
            quantized=is_quantized(piece.graph),
            stored_reference="expected" in data,
            has_module_paths="module_paths" in data,
        )

    def _draft(
        self, files: UserFiles, scope: Scope, method: str, code: str, until: Stage, quantizes: bool
    ) -> Draft:
        lowers = until in (Stage.LOWER, Stage.RUN) and not self.case.model.program
        precision = self.precision if quantizes else Precision()
        return Draft(
            files.folder,
            scope,
            method,
            code,
            quantizes=quantizes,
            user=files.target_code(quantizes, lowers),
            needs=tuple(sorted(files.needs)),
            skip=precision.skip.modules,
            precision=repr(precision) if precision else None,
        )

    def _with_outputs(self, draft: Draft, method: ExportedMethod, compares: bool) -> Draft:
        limits = self._output_limits(method) if compares else None
        if limits and self._departs(method) and not draft.stored_reference:
            limits = replace(limits, sqnr_db=tuple(min(each, MEANINGFUL_SQNR_DB) for each in limits.sqnr_db))
        return replace(
            draft,
            limits=limits,
            output_count=len(method.output_names),
            stateful=method.stateful,
            sequence=method.source.sequence,
        )

    def _departs(self, method: ExportedMethod) -> bool:
        """Whether the backend computes in a way of its own, so that torch's result is only close to it."""
        return bool(self.backend.arithmetic(method.program).slack)

    def _reference(self, method: ExportedMethod) -> list[list[Any]]:
        overrides = self.backend.arithmetic(method.program).overrides
        interpreter = Interpreter(method.program, overrides, sequence=method.source.sequence)
        return [interpreter.run(method.inputs(sample)) for sample in method.source.samples]

    def _output_limits(self, method: ExportedMethod) -> Limits:
        scores = OutputMatcher(self, method).limits()
        # An output that draws random numbers has no score, and any value will do.
        limits = [script_limit(scores[name]) if name in scores else -math.inf for name in method.output_names]
        steps = [score.limit_steps for score in scores.values() if score.limit_steps is not None]
        return Limits(tuple(limits), max(steps, default=None))


def _flat(source: EagerMethod, sample: Any) -> list[Any]:
    return flat_inputs(copied(source.fitted(sample)))


def _calls(source: EagerMethod, samples: Any) -> list[tuple[Any, Any]]:
    calls = (copied(source.fitted(sample)) for sample in samples)
    return [(call.args, dict(call.kwargs)) for call in calls]


def _as_declared(value: Any, node: Node) -> Any:
    """In the layout that the program reads. A tensor that has it is not copied, so it is saved once."""
    dense = as_declared(value, node)
    return value if isinstance(value, torch.Tensor) and value.stride() == dense.stride() else dense


def _dynamic_shapes(program: ExportedProgram) -> str | None:
    def axes(node: Node) -> str:
        if isinstance(node.meta.get("val"), torch.SymInt):
            return "Dim.DYNAMIC"
        ranges = dynamic_axes(node, program).items()
        texts = (f"{axis}: Dim.AUTO(min={low}, max={high})" for axis, (low, high) in ranges)
        return f"{{{', '.join(texts)}}}" if ranges else "None"

    shapes = [axes(node) for node in user_inputs(program)]
    return f"[{', '.join(shapes)}]" if set(shapes) - {"None"} else None
