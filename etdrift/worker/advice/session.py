"""The worker's side of `etdrift advise`: what each rounding costs a model's first method, and why."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import Any

import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from etdrift.case import Quantization, Target
from etdrift.compare.metrics import top_agreement
from etdrift.compare.sensitivity import Effect, Quality, Survey
from etdrift.errors import UserError
from etdrift.protocol import ADVICE
from etdrift.worker.advice.adjustable_graph import AdjustableGraph, float_macs
from etdrift.worker.builder.backend import Backend
from etdrift.worker.builder.building import Builder
from etdrift.worker.builder.precision import LayerIndex
from etdrift.worker.builder.quantizing import calibrated
from etdrift.worker.comparison import sqnr_between
from etdrift.worker.graphs import QuantParams, is_quantized, user_inputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.eager import flat_inputs, run_eager
from etdrift.worker.tensors import to_numpy

_OUTLIER = 8  # times the median channel's range, which leaves that channel 5 bits of 8
_UNLIKE = 2.5  # times the spread
_PROFILED_SAMPLES = 32
_FEWEST_CORRECTING_SAMPLES = 4
_WORST_DB = -100.0  # of an output that is NaN, so that noise can still be added up


@ADVICE.implemented_by
class AdviceSession(Builder):
    _exported: Sequence[ExportedMethod] = ()
    _float_means: dict[int | None, Any]  # by the number of samples

    def survey(self, target: Target) -> Survey:
        """The later calls are about this target, which may differ from the case's in its quantization."""
        self.case, self.backend = replace(self.case, target=target), Backend(target)
        self._exported = self._exported or self.methods
        self.methods = list(self._exported)
        self.equalize()
        self._method = method = self.methods[0]
        source, options, metric = method.source, self.case.target.quantization, self.model.metric
        if options is None or is_quantized(method.exported.graph) or source.int8_samples:
            raise UserError(
                f"advice needs the float model and float samples, and {self.case.model.name} is quantized"
            )
        self._index = LayerIndex(self.methods, self.backend.has_int16)
        self._samples = [source.fitted(each) for each in source.samples]
        self._calibration = [source.fitted(each) for each in source.calibration]
        self._eager = source.float_outputs(source.samples)
        # The corrections follow from what is rounded, so they are made anew for each choice of that.
        in_float = float_macs(converted := self._converted(replace(options, correct_bias=False)))
        self._graph = AdjustableGraph(converted, source.wrapper_prefix)
        if self.backend.has_int16:
            self._graph.find_peaks(partial(run_eager, samples=self._calibration, sequence=source.sequence))
        self._corrects_biases, self._float_means = options.correct_bias, {}
        self._choose(partial(self._graph.round_only, self._graph.tensors))
        started = time.monotonic()
        quality = replace(self._quality(self._run(self._graph.module)), float_macs=in_float)
        seconds = (time.monotonic() - started) / len(self._samples) * (1 + options.correct_bias)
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
            dict(self._graph.weights),
            self.model.left_out,
        )

    def effect(self, site: int, samples: int) -> Effect:
        """Of rounding one tensor alone. The metric is measured only if all the samples are used."""
        tensor = self._graph.tensors[site]
        self._choose(partial(self._graph.round_only, [tensor]), max(samples, _FEWEST_CORRECTING_SAMPLES))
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
        self._choose(partial(self._graph.round_only, []), 1)
        rounding.watcher = profile.add
        self._run(self._graph.module, _PROFILED_SAMPLES)
        rounding.watcher = None
        return profile.cause()

    def simulate(self, options: Quantization) -> Quality:
        self._choose(partial(self._graph.raise_layers, self._index.precision(options)))
        return self._quality(self._run(self._graph.module))

    def requantize(self, options: Quantization) -> Quality:
        """Unlike `simulate`, runs the backend's quantizer, which may make several layers share a range."""
        converted = self._converted(options)
        return replace(self._quality(self._run(converted)), float_macs=float_macs(converted))

    def _choose(self, set_roundings: Callable[[], None], samples: int | None = None) -> None:
        """Sets what is rounded, and corrects the biases for that on so many calibration samples."""
        calls = list(map(flat_inputs, self._calibration[:samples]))
        if self._corrects_biases and samples not in self._float_means:
            self._graph.round_only([])
            self._float_means[samples] = self._graph.channel_means(calls)
        set_roundings()
        if self._corrects_biases:
            self._graph.channel_means(calls, self._float_means[samples])

    def _converted(self, options: Quantization) -> Any:
        quantizer = self.backend.quantizer(options, self._index.precision(options))
        target = replace(self.case.target, quantization=options)
        prepared = calibrated(self._method, quantizer, self._calibration, target)
        return convert_pt2e(prepared, fold_quantize=False)

    def _run(self, module: torch.nn.Module, samples: int | None = None) -> list[list[Any]]:
        state = None if self._method.stateful else set[str]()
        source = self._method.source
        named = run_eager(module, self._samples[:samples], source.sequence, state, source.feed)
        return [[value for _, value in outputs] for outputs in named]

    def _sqnrs(self, outputs: Sequence[Sequence[Any]]) -> list[float]:
        """For each sample, the SQNR of its worst output."""

        def sqnr(got: Any, wanted: Any) -> float:
            value = sqnr_between(got, wanted)
            return math.inf if value is None else value if value > _WORST_DB else _WORST_DB

        return [min(map(sqnr, got, wanted)) for got, wanted in zip(outputs, self._eager, strict=False)]

    def _quality(self, outputs: Sequence[Sequence[Any]]) -> Quality:
        metric, scores, sqnrs = self.model.metric, self._method.source.scores_output, self._sqnrs(outputs)
        agreement = None
        if scores is not None:
            pairs = zip(outputs, self._eager, strict=True)
            agreement = fmean(top_agreement(to_numpy(a[scores]), to_numpy(b[scores]), 1) for a, b in pairs)
        return Quality(min(sqnrs), metric.score(outputs) if metric else None, agreement, median(sqnrs))


class TensorProfile:
    """One tensor's float values, over the samples."""

    def __init__(self, qparams: QuantParams | None, axes: Sequence[int]) -> None:
        """`axes` are those that may hold its channels."""
        self._qparams, self._axes = qparams, axes
        self._peaks: dict[int, torch.Tensor] = {}
        self._count = self._clipped = 0
        self._clipping_noise = self._largest = 0.0

    def add(self, values: torch.Tensor) -> None:
        values = values.float().nan_to_num(posinf=0, neginf=0)
        for axis in self._axes if values.dim() > 1 and values.numel() else ():
            peaks = values.abs().movedim(axis, 0).flatten(1).amax(1)
            earlier = self._peaks.get(axis, peaks)
            self._peaks[axis] = torch.maximum(peaks, earlier) if earlier.shape == peaks.shape else earlier
        if self._qparams and values.numel():
            excess = (values - self._qparams.held(values)).abs()
            self._count += values.numel()
            self._clipped += int((excess > self._qparams.scale).sum())
            self._clipping_noise += float(excess.square().sum())
            self._largest = max(self._largest, float(values.abs().max()))

    def cause(self) -> str | None:
        return "; ".join((*self._clipping(), *self._outliers())) or None

    def _clipping(self) -> Iterator[str]:
        qparams = self._qparams
        if qparams and self._clipping_noise > self._count * qparams.scale**2 / 12:  # more than rounding adds
            low, high = (
                (each - qparams.zero_point) * qparams.scale for each in (qparams.lowest, qparams.highest)
            )
            yield (
                f"clipping: {self._clipped / self._count:.2%} of its values lie outside the calibrated "
                f"[{low:.3g}, {high:.3g}], at sizes up to {self._largest:.3g}"
            )

    def _outliers(self) -> Iterator[str]:
        def excess(peaks: torch.Tensor) -> float:
            alive = peaks[peaks > 0]
            return float(alive.max() / alive.median()) if len(alive) > 2 else 0.0

        peaks = max(self._peaks.values(), key=excess, default=None)
        if peaks is not None and (ratio := excess(peaks)) >= _OUTLIER:
            typical = peaks.max() / ratio
            found = [at for at in peaks.argsort(descending=True).tolist() if peaks[at] >= _OUTLIER * typical]
            others = f", as do {len(found) - 1} more" if found[1:] else ""
            yield (
                f"an outlier channel: {found[0]} reaches {float(peaks.max()):.3g}, {ratio:.0f} times "
                f"the median channel's {float(typical):.3g}{others}"
            )


def unlike_calibration(
    names: Sequence[str], samples: Sequence[Sequence[Any]], calibration: Sequence[Sequence[Any]]
) -> Iterator[str]:
    """Both have each sample's flat inputs."""
    for position, name in enumerate(names):
        first = samples[0][position]
        if not (isinstance(first, torch.Tensor) and first.is_floating_point() and first.numel()):
            continue
        tested, calibrated = (
            torch.cat([each[position].flatten().float() for each in data]) for data in (samples, calibration)
        )
        spreads = sorted(float(each.std(correction=0)) for each in (tested, calibrated))
        shift = abs(float(tested.mean() - calibrated.mean()))
        if spreads[1] > _UNLIKE * spreads[0] or shift > spreads[1]:
            yield (
                f"the calibration data are unlike the inputs: `{name}` has {_described(calibrated)} there, "
                f"and {_described(tested)} in the inputs. Calibrate on data like the inputs first"
            )


def _described(values: torch.Tensor) -> str:
    return f"a mean of {float(values.mean()):.3g} and a spread of {float(values.std(correction=0)):.3g}"
