"""Holds each simulated partition to its own TOSA: the same integers in, and no tolerance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from etdrift.compare.limits import Score
from etdrift.compare.measurements import Comparison
from etdrift.compare.metrics import Array, difference
from etdrift.runners.simulator.runner import PartitionRun, SimulatorRunner
from etdrift.runners.tosa_reference.runner import run_tosa
from etdrift.worker.execution import Executable, SampleRunner
from etdrift.worker.models.exported_method import ExportedMethod


@dataclass(frozen=True)
class Disagreement:
    comparison: Comparison
    run: PartitionRun
    expected: Sequence[Array]


def first_disagreement(executable: Executable, methods: Sequence[ExportedMethod]) -> Disagreement | None:
    """Call this in an isolated process."""
    for method in methods:
        for sample, run in _partition_runs(executable, method):
            expected = run_tosa(executable.build.vela[run.blob].tosa, run.inputs)
            for index, (got, wanted) in enumerate(zip(run.outputs, expected, strict=True)):
                if form := _how_they_differ(got, wanted):
                    sqnr = (
                        difference(got.ravel(), wanted.ravel()).sqnr_db()
                        if got.size == wanted.size
                        else -math.inf
                    )
                    name = f"output {index} of partition {run.partition}"
                    comparison = Comparison(name, Score(min(sqnr, 999), math.inf), form, method.name, sample)
                    return Disagreement(comparison, run, expected)
    return None


def _partition_runs(executable: Executable, method: ExportedMethod) -> Iterator[tuple[int, PartitionRun]]:
    feeder = SampleRunner(executable, method)
    for sample, _ in enumerate(feeder.feed(method.source.samples)):
        assert isinstance(feeder.runner, SimulatorRunner)
        yield from ((sample, run) for run in feeder.runner.partitions)


def _how_they_differ(got: Array, wanted: Array) -> str | None:
    if got.size != wanted.size:
        return f"it has {got.size:,} values, and should have {wanted.size:,}"
    error = np.abs(got.astype(np.int64) - wanted.reshape(got.shape))
    if not error.any():
        return None
    first = list(map(int, np.unravel_index(np.argmax(error > 0), error.shape)))
    count = np.count_nonzero(error)
    return f"{count:,} of {error.size:,} values differ, by up to {error.max():,}, the first at {first}"
