"""Runs a program for an NPU on the TOSA reference model and in the simulator, beside its own runner."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from etdrift.checks.simulation import MATCH_SIMULATION, MATCH_TOSA
from etdrift.compare.limits import LOCAL_SQNR_DB, FloatRule, Score, score_steps
from etdrift.compare.measurements import Comparison
from etdrift.compare.metrics import Array, difference
from etdrift.errors import RunnerUnavailableError
from etdrift.registry.runners import Capability, runner_with
from etdrift.worker.comparison import Scorer, compare, real_values
from etdrift.worker.execution import SampleRunner
from etdrift.worker.graphs import result_qparams, user_outputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.process.isolation import isolated
from etdrift.worker.session import Session
from etdrift.worker.tensors import dtype_name, values_digest

if TYPE_CHECKING:
    from etdrift.runners.simulator.runner import PartitionRun, SimulatorRunner


@MATCH_TOSA.served_by
def match_tosa(session: Session) -> Comparison | None:
    """The worst output, against the reference model's run of the TOSA that Vela was given."""
    executable = session.executable()
    specification = runner_with(Capability.SPECIFICATION, session.case.target.backend)
    if not (specification and session.build.delegated):
        return None
    if not session.build.graphs:
        raise RunnerUnavailableError(
            "the shipped program is not what the target builds, so its TOSA is unknown"
        )
    if executable.runner.has(Capability.SIMULATION):
        found = find_disagreement(session)
        session.equals_its_tosa = found is None
        return found.comparison if found else Comparison("every partition", Score(math.inf, math.inf))
    wanted = session.execute(runner=specification)[1]
    comparisons = (
        each for method in session.methods for each in _compare_runs(session, method, wanted[method.name])
    )
    return min(comparisons, key=lambda each: (each.score.passed, each.score.sqnr_db), default=None)


@MATCH_SIMULATION.served_by
def match_simulation(session: Session) -> bool:
    """Whether the simulator gives the device's outputs."""
    simulated = session.execute(runner=session.runner_with(Capability.SIMULATION))[1]
    return all(
        values_digest(ours) == values_digest(theirs)
        for method in session.methods
        for ours, theirs in zip(simulated[method.name], session.results[method.name], strict=True)
    )


def _compare_runs(
    session: Session, method: ExportedMethod, others: Sequence[Sequence[Any]]
) -> Iterator[Comparison]:
    """Two runners of one program are held to the limits of a single layer."""
    results, tolerances = session.results[method.name], session.case.tolerances
    per_output = [result_qparams(node) for node in user_outputs(method.program)]
    for sample, pairs in enumerate(map(zip, results, others)):
        for name, qparams, (got, wanted) in zip(method.output_names, per_output, pairs, strict=True):
            scorer: Scorer = FloatRule(dtype_name(wanted), LOCAL_SQNR_DB, tolerances.local_sqnr_db).score
            if qparams:
                scorer = partial(
                    score_steps, dtype=qparams.dtype_name, step=qparams.scale, tolerances=tolerances
                )
            got, wanted = real_values(got, qparams), real_values(wanted, qparams)
            yield compare(name, got, wanted, scorer).at(method.name, sample)


class Disagreement(NamedTuple):
    comparison: Comparison
    run: "PartitionRun"
    expected: Sequence[Array]


def find_disagreement(session: Session) -> Disagreement | None:
    """The first simulated partition that does not give exactly what its TOSA makes of the same integers."""
    from etdrift.runners.tosa_reference.runner import run_tosa  # it needs Arm's packages

    def search() -> Disagreement | None:
        for method, sample, run in _partition_runs(session):
            expected = run_tosa(session.build.vela[run.blob].tosa, run.inputs)
            for index, (got, wanted) in enumerate(zip(run.outputs, expected, strict=True)):
                if form := _how_they_differ(got, wanted):
                    comparable = got.size == wanted.size
                    sqnr = difference(got.ravel(), wanted.ravel()).sqnr_db() if comparable else -math.inf
                    name = f"output {index} of partition {run.partition}"
                    score = Score(min(sqnr, 999), math.inf)
                    return Disagreement(Comparison(name, score, form, method, sample), run, expected)
        return None

    return isolated(search)


def _partition_runs(session: Session) -> Iterator[tuple[str, int, "PartitionRun"]]:
    for method in session.methods:
        feeder = SampleRunner(session.executable(), method)
        for sample, _ in enumerate(feeder.feed(method.source.samples)):
            for run in cast("SimulatorRunner", feeder.runner).partitions:
                yield method.name, sample, run


def _how_they_differ(got: Array, wanted: Array) -> str | None:
    if got.size != wanted.size:
        return f"it has {got.size:,} values, and should have {wanted.size:,}"
    error = np.abs(got.astype(np.int64) - wanted.reshape(got.shape))
    if not error.any():
        return None
    first = list(map(int, np.unravel_index(np.argmax(error > 0), error.shape)))
    count = np.count_nonzero(error)
    return f"{count:,} of {error.size:,} values differ, by up to {error.max():,}, the first at {first}"
