"""One method of a model, as it passes through a case's steps."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch.export import ExportedProgram

from etdrift.worker.graphs import QuantParams, as_declared, is_contiguous, user_inputs
from etdrift.worker.models.feedback import Link, fed_back, find_links
from etdrift.worker.models.model import Model, ModelMethod, Sample
from etdrift.worker.models.samples import Interface
from etdrift.worker.reference.eager import as_forward, flat_inputs, run_eager, with_inputs


@dataclass(frozen=True, kw_only=True)
class EagerMethod(ModelMethod):
    """The method as the target takes it: cast, and in the layout that its backend needs.

    Its samples are as the user gave them; see `fitted`.
    """

    module: torch.nn.Module
    float_module: torch.nn.Module | None  # what `module` approximates, when it is cast or quantized
    sequence: bool
    fit: Callable[[Any], Any]  # makes one input what the target takes
    wrapper_prefix: str = ""
    strict: bool = False
    scores_output: int | None = None
    links: tuple[Link, ...] = ()  # the outputs that are fed back

    @cached_property
    def sample_names(self) -> tuple[str, ...]:
        """Each sample's file, with the sample's number if the file has several. Empty with no files."""
        counts, seen = Counter(self.files), defaultdict[str, Iterator[int]](count)
        return tuple(f"{file}[{next(seen[file])}]" if counts[file] > 1 else file for file in self.files)

    def sample_name(self, sample: int) -> str | None:
        return self.sample_names[sample] if sample < len(self.sample_names) else None

    def fitted(self, sample: Sample) -> Sample:
        return with_inputs(sample, [self.fit(value) for value in flat_inputs(sample)])

    def feed(self, sample: Sample, outputs: Sequence[Any]) -> Sample:
        return fed_back(sample, outputs, self.links)

    def eager(self, samples: Sequence[Sample]) -> list[list[tuple[str, Any]]]:
        return run_eager(self.module, [self.fitted(sample) for sample in samples], self.sequence)

    def float_outputs(self, samples: Sequence[Sample], closed_loop: bool = False) -> list[list[Any]]:
        """What every approximation is measured against. In a `closed_loop` it feeds back its own outputs."""
        given = samples if self.float_module else [self.fitted(sample) for sample in samples]
        module = self.module if self.float_module is None else self.float_module
        named = run_eager(
            module, given, self.sequence, feed=self.feed if closed_loop and self.links else None
        )
        return [[value for _, value in outputs] for outputs in named]

    def with_feedback(self, feedback: Mapping[str, str], input_names: Sequence[str]) -> "EagerMethod":
        """Each sample after the first gets the state that the float model has by then."""
        inputs = zip(input_names, flat_inputs(self.fitted(self.samples[0])), strict=True)
        linked = replace(self, links=find_links(feedback, list(inputs), self.eager(self.samples[:1])[0]))

        def unrolled(samples: tuple[Sample, ...]) -> tuple[Sample, ...]:
            return samples[0], *map(linked.feed, samples[1:], linked.float_outputs(samples, closed_loop=True))

        return replace(linked, samples=unrolled(self.samples), calibration=unrolled(self.calibration))


@dataclass(frozen=True)
class ExportedMethod:
    source: EagerMethod
    exported: ExportedProgram
    program: ExportedProgram  # what is lowered, and the reference for its results
    output_names: tuple[str, ...]
    state: frozenset[str]  # the buffers that the exported graph writes to
    written_inputs: frozenset[int] = frozenset()  # by position
    eager_digests: tuple[str, ...] = ()  # of each sample's outputs, when the export was checked
    input_qparams: Mapping[int, QuantParams] = field(default_factory=dict)  # of the quantized inputs
    unequalized: ExportedProgram | None = None  # what `exported` was, if equalizing has replaced it
    multiplied: tuple[str, ...] = ()  # the layers that equalizing gave a multiplication

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def stateful(self) -> bool:
        return bool(self.state)

    def after(self, outputs: Sequence[Any], sample: Sample) -> Sample:
        """The sample with the program's last outputs in it. Like firmware, it copies integers unscaled."""
        values = list(outputs)
        for link in self.source.links:
            if qparams := self.input_qparams.get(link.input):
                values[link.output] = qparams.dequantize(outputs[link.output])
        return self.source.feed(sample, values)

    def inputs(self, sample: Sample) -> list[Any]:
        given, example = (flat_inputs(self.source.fitted(each)) for each in (sample, self.source.samples[0]))
        # Data files have no layout. So if the first sample is contiguous too, use the graph's layout.
        values = [
            as_declared(value, node)
            if _has_no_layout(first) and _has_no_layout(value) and not is_contiguous(node)
            else value
            for value, first, node in zip(given, example, user_inputs(self.exported), strict=True)
        ]
        return [
            self.input_qparams[index].quantize(value) if index in self.input_qparams else value
            for index, value in enumerate(values)
        ]


def _has_no_layout(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_contiguous()


def sources(model: Model, half: bool, channels_last: bool) -> list[EagerMethod]:
    module, float_module = model.module, model.reference
    if half:
        module, float_module = copy.deepcopy(module).half(), float_module or module

    def fit(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if half and value.dtype == torch.float32:
            value = value.half()
        if channels_last and value.dim() == 4:
            # `contiguous` alone leaves a one-channel image as it is, and convolutions then give NCHW.
            value = value.contiguous(memory_format=torch.channels_last).to(memory_format=torch.channels_last)
        return value

    first, *others = (
        EagerMethod(
            **vars(method),
            module=as_forward(module, method.name),
            float_module=None if float_module is None else as_forward(float_module, method.name),
            sequence=model.sequence,
            fit=fit,
            wrapper_prefix=model.wrapper_prefix,
            strict=model.strict,
            scores_output=model.scores_output if method is model.methods[0] else None,
        )
        for method in model.methods
    )
    if model.feedback:
        inputs = Interface(getattr(model.module, first.name), first.samples[0]).inputs
        first = first.with_feedback(model.feedback, [each.name for each in inputs])
    return [first, *others]
