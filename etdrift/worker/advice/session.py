"""The worker's side of `etdrift advise`. It measures a model's first method."""

import math
import time
from collections.abc import Sequence
from statistics import fmean, median_low
from typing import Any

import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from etdrift.case import Quantization
from etdrift.compare.sensitivity import Effect, Quality, Survey
from etdrift.errors import UserError
from etdrift.protocol import ADVICE
from etdrift.worker.advice.adjustable_graph import AdjustableGraph
from etdrift.worker.advice.causes import TensorProfile, unlike_calibration
from etdrift.worker.builder.building import Builder
from etdrift.worker.builder.precision import LayerIndex
from etdrift.worker.builder.quantizing import calibrated
from etdrift.worker.comparison import sqnr_between
from etdrift.worker.graphs import is_quantized, user_inputs
from etdrift.worker.reference.eager import flat_inputs, run_eager

_PROFILED_SAMPLES = 32
_WORST_DB = -100.0  # of an output that is NaN, so that noise can still be added up


@ADVICE.implemented_by
class AdviceSession(Builder):
    def survey(self) -> Survey:
        self._method = method = self.methods[0]
        source, options, metric = method.source, self.case.target.quantization, self.model.metric
        if options is None or is_quantized(method.exported.graph) or source.int8_samples:
            raise UserError(
                f"advice needs the float model and float samples, and {self.case.model.name} is quantized"
            )
        self._index = LayerIndex(self.methods)
        self._samples = [source.fitted(each) for each in source.samples]
        self._calibration = [source.fitted(each) for each in source.calibration]
        self._eager = source.float_outputs(source.samples)
        self._graph = AdjustableGraph(self._converted(options), source.wrapper_prefix)
        started = time.monotonic()
        quality = self._quality(self._run(self._graph.module))
        seconds = (time.monotonic() - started) / len(self._samples)
        names = [node.name for node in user_inputs(method.exported)]
        data = ([flat_inputs(each) for each in part] for part in (self._samples, self._calibration))
        return Survey(
            tuple(tensor.site for tensor in self._graph.tensors),
            dict(self._graph.work),
            quality,
            metric.name if metric else None,
            metric.score(self._eager) if metric else None,
            len(self._samples),
            seconds,
            tuple(unlike_calibration(names, *data)),
        )

    def effect(self, site: int, samples: int) -> Effect:
        """Of rounding one tensor alone. The metric is measured only if all the samples are used."""
        tensor = self._graph.tensors[site]
        self._graph.round_only(tensor)
        outputs = self._run(self._graph.module, samples)
        noise = fmean(10 ** (-each / 10) for each in self._sqnrs(outputs))
        metric = self._quality(outputs).metric if samples >= len(self._samples) else None
        return Effect(tensor.site, -10 * math.log10(noise) if noise else math.inf, metric)

    def explain(self, site: int) -> str | None:
        tensor = self._graph.tensors[site]
        rounding = tensor.readers[0][0]
        if tensor.site.part == "weights" and not rounding.qparams:  # each channel has a scale of its own
            return None
        profile = TensorProfile(rounding.qparams, (0,) if tensor.site.part == "weights" else (1, -1))
        self._graph.round_only(None)
        rounding.watcher = profile.add
        self._run(self._graph.module, _PROFILED_SAMPLES)
        rounding.watcher = None
        return profile.cause()

    def simulate(self, options: Quantization) -> Quality:
        self._graph.raise_layers(self._index.precision(options))
        return self._quality(self._run(self._graph.module))

    def requantize(self, options: Quantization) -> Quality:
        """Unlike `simulate`, runs the backend's quantizer, which may make several layers share a range."""
        return self._quality(self._run(self._converted(options)))

    def _converted(self, options: Quantization) -> Any:
        quantizer = self.backend.quantizer(options, self._index.precision(options))
        return convert_pt2e(calibrated(self._method, quantizer, self._calibration), fold_quantize=False)

    def _run(self, module: torch.nn.Module, samples: int | None = None) -> list[list[Any]]:
        state = None if self._method.stateful else set[str]()
        named = run_eager(module, self._samples[:samples], self._method.source.sequence, state)
        return [[value for _, value in outputs] for outputs in named]

    def _sqnrs(self, outputs: Sequence[Sequence[Any]]) -> list[float]:
        """For each sample, the SQNR of its worst output."""

        def sqnr(got: Any, wanted: Any) -> float:
            value = sqnr_between(got, wanted)
            return math.inf if value is None else value if value > _WORST_DB else _WORST_DB

        return [min(map(sqnr, got, wanted)) for got, wanted in zip(outputs, self._eager, strict=False)]

    def _quality(self, outputs: Sequence[Sequence[Any]]) -> Quality:
        sqnrs, metric = self._sqnrs(outputs), self.model.metric
        return Quality(min(sqnrs), median_low(sqnrs), metric.score(outputs) if metric else None)
