"""`repro` for a case that is in no history, and for the smallest part of a model that has its error."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from etdrift.case import Case, Limits, ModelSpec, Source
from etdrift.errors import EtdriftError, MachineError
from etdrift.findings import Kind
from etdrift.history.queries.case_details import StoredCase, find_case
from etdrift.history.recording import RunRequest, begin_run
from etdrift.history.storage.rows import FindingRow
from etdrift.history.storage.store import Store
from etdrift.hunts.bench import open_bench, without_users_code
from etdrift.hunts.service import EXCERPTS
from etdrift.hunts.shrinker import smaller_failures
from etdrift.hunts.symptoms import error_symptom, failures
from etdrift.pipeline.job import Job, run_job
from etdrift.pipeline.suite_run import RunOptions, thread_executor
from etdrift.pipeline.workers import Workers
from etdrift.registry.sources import code_source
from etdrift.report.wording import counted
from etdrift.results import CaseResult
from etdrift.suite.loading import GENERATED
from etdrift.vocabulary import Stage, Trigger

logger = logging.getLogger(__name__)

_MOST_TRIES = 40


def with_factory(case: Case, name: str, path: Path) -> Case:
    return replace(case, model=ModelSpec(name, Source(code_source().name, str(path), "model")))


def as_stored(case: Case, result: CaseResult, workers: Workers) -> StoredCase:
    """`repro` works from history, so the case is recorded in a store that goes with the workers."""
    folder = Path(tempfile.mkdtemp(dir=workers.scratch))
    store = Store.create(folder / "store")
    with begin_run(store, RunRequest(case.suite, folder, Trigger.CLI, [case])) as run:
        run.record(case, replace(result, identity=None))
    return find_case(store, case.model.name, case.target.name)


def shrunk_case(case: Case, finding: FindingRow, workers: Workers) -> tuple[StoredCase, str] | None:
    """A smaller case with the same error or crash, and a sentence that says how it was made."""
    in_the_graph = finding.stage not in (Stage.LOAD, Stage.EXPORT) and not case.model.program
    if finding.kind not in (Kind.ERROR, Kind.CRASH) or finding.data.fault_of or not in_the_graph:
        return None
    try:
        return _ErrorShrinker(case, finding, workers).smallest()
    except MachineError:
        raise
    except EtdriftError as error:
        logger.info("  not possible: %s", error)
        return None


class _ErrorShrinker:
    def __init__(self, case: Case, finding: FindingRow, workers: Workers) -> None:
        self._original, self._finding, self._workers = case, finding, workers
        self._case = replace(case, checks=frozenset(), limits=Limits(), expected=(), allow_idle_target=True)
        self._symptom = error_symptom(finding.kind, finding.message)

    def smallest(self) -> tuple[StoredCase, str] | None:
        workers, case = self._workers, self._original
        best: list[tuple[Case, CaseResult]] = []
        with workers.pool.child(
            workers.toolchain(case.toolchain), environment=workers.environment(case)
        ) as child:
            excerpts = child.open(EXCERPTS, case.timeout, case, self._new_folder())
            layers = excerpts.operators()

            def fails(kept: Sequence[str]) -> bool:
                found = self._run(excerpts.write(kept, self._new_folder()))
                best.extend(filter(None, [found]))
                return bool(found)

            if len(layers) < 2:
                return None
            logger.info("Shrinking the model's %s", counted(len(layers), "operator"))
            kept = fewest(
                list(layers), fails, [name for name in layers if layers[name] == self._finding.layer]
            )
        if not best:
            return None
        note = f"The model was shrunk from {len(layers)} operators to {len(kept)}"
        if generic := self._generic(best[-1][0]):
            return as_stored(*generic, workers), f"{note}, with small shapes and random weights."
        return as_stored(*best[-1], workers), f"{note}."

    def _generic(self, excerpt: Case) -> tuple[Case, CaseResult] | None:
        """The excerpt as a hunt would draw and shrink it, if it still fails then."""
        workers, options = self._workers, RunOptions("", Path(), jobs=1)
        blank = replace(self._case, model=ModelSpec(GENERATED, Source(GENERATED, "model")))
        with thread_executor(options, workers) as executor, open_bench(workers, executor, blank) as bench:
            outline = bench.outline(without_users_code(excerpt))
            if not (outline and (specimen := bench.drawing.whole(outline))):
                return None
            found = failures(specimen, bench.result(bench.start(blank, specimen.code)), blank.target.backend)
            same = [
                each
                for each in found
                if error_symptom(each.finding.kind, each.finding.message) == self._symptom
            ]
            if not same:
                return None
            *_, smallest = same[0], *smaller_failures(bench, blank, same[0])
        (path := self._new_folder() / "model.py").write_text(
            smallest.specimen.readable_code, encoding="utf-8"
        )
        return self._run(path)

    def _run(self, factory: Path) -> tuple[Case, CaseResult] | None:
        case = with_factory(self._case, self._original.model.name, factory)
        result = run_job(Job(case, once=True), self._workers)
        same = any(error_symptom(each.kind, each.message) == self._symptom for each in result.failures)
        return (case, result) if same else None

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._workers.scratch))


def fewest(
    items: list[str], fails: Callable[[Sequence[str]], bool], suspects: Sequence[str] = ()
) -> list[str]:
    """Drops ever smaller runs of items while the rest still fails. It tries those near `suspects` first."""
    tries = 0
    if suspects:
        first, last = items.index(suspects[0]), items.index(suspects[-1])
        if len(near := items[max(0, first - 2) : last + 3]) < len(items) and fails(near):
            items = near
    size = len(items)
    while size > 1:
        size, start = (size + 1) // 2, 0
        while start < len(items) and tries < _MOST_TRIES:
            rest = items[:start] + items[start + size :]
            tries += bool(rest)
            if rest and fails(rest):
                items = rest
            else:
                start += size
    return items
