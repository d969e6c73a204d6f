"""From a failure to a fault: one that is known already, or a new one with its model and its reproducer."""

import logging
import textwrap
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from etdrift.case import Case
from etdrift.errors import EtdriftError, MachineError
from etdrift.history.storage.rows import FaultModelRow
from etdrift.hunts.bench import Bench, has_users_code, needs_rebuild, without_users_code
from etdrift.hunts.ledger import MODEL_FILE, Ledger
from etdrift.hunts.reproducers import as_stored, with_factory
from etdrift.hunts.shrinker import smaller_failures
from etdrift.hunts.sketch import Specimen
from etdrift.hunts.symptoms import Failure, failures, symptoms
from etdrift.pipeline.job import discard
from etdrift.report.wording import counted
from etdrift.repro.search import reproduce
from etdrift.results import CaseResult

logger = logging.getLogger(__name__)

_LOGGED_CHARACTERS = 160


class Filer:
    def __init__(self, bench: Bench, ledger: Ledger, aside: ThreadPoolExecutor) -> None:
        """Reproducers are written `aside`, since each takes long and keeps only one core busy."""
        self._bench, self._ledger, self._aside = bench, ledger, aside
        self._reproducers: list[Future[None]] = []
        self._other_triggers: Counter[tuple[str, str]] = Counter()
        self.unrepeated = 0  # failures that did not show again

    def replay(self, case: Case) -> None:
        """Runs the model of each fault that the target ever had, to see whether it is still there."""
        target, ledger = case.target.name, self._ledger
        waiting: dict[str, list[FaultModelRow]] = {}
        for row in ledger.models_on(target):
            waiting.setdefault(row.fault_id, []).append(row)
        if waiting:
            logger.info("Replaying %s on %s", counted(len(waiting), "known fault"), target)
        while waiting:  # a fault is gone only if none of its models has it
            batch = [models.pop(0) for models in list(waiting.values())[: 4 * self._bench.slots()]]
            for row, started in [(row, self._start(case, row)) for row in batch]:
                result = self._bench.result(started)
                if row.symptom in symptoms(result, case.target.backend):
                    ledger.see(row.fault_id, target, models=0)
                    del waiting[row.fault_id]
                elif not waiting[row.fault_id]:
                    # A model that now stops earlier, or on a broken machine, says nothing of its fault.
                    if not any(each.kind.traits.unfinished for each in result.failures):
                        ledger.miss(row.fault_id, target)
                    del waiting[row.fault_id]

    def file(self, case: Case, failure: Failure) -> FaultModelRow | None:
        """Gives the known model whose pattern explains the failure, if it needed no shrinking for that."""
        target, features = case.target.name, failure.specimen.sketch.features()
        alike = [row for row in self._ledger.models if row.symptom == failure.symptom]
        here = [row for row in alike if row.target == target]
        matching = (row for row in here if features.issuperset(row.pattern) and _at_culprit(failure, row))
        if known := next(matching, None):
            self._ledger.see(known.fault_id, target)
            return known
        if failure.explains_itself and here and not self._deserves_a_pattern(here[0]):
            self._ledger.see(here[0].fault_id, target)
            return None
        elsewhere = [
            row for row in alike if not row.yours and row.fault_id not in {each.fault_id for each in here}
        ]
        for row in elsewhere:
            if features.issuperset(row.pattern) and _at_culprit(failure, row) and self._has(case, row):
                self._ledger.add_target(row, target)
                return None
        self._shrink_and_add(
            case, failure, shapes=not (failure.is_lacking or (failure.explains_itself and alike))
        )
        return None

    def _deserves_a_pattern(self, known: FaultModelRow) -> bool:
        """A known error that other operators keep setting off is worth shrinking again, ever more seldom."""
        self._other_triggers[key := (known.fault_id, known.target)] += 1
        return self._other_triggers[key] > 1 and self._other_triggers[key].bit_count() == 1

    def _shrink_and_add(self, case: Case, failure: Failure, shapes: bool) -> None:
        found = [failure]
        try:
            found.extend(smaller_failures(self._bench, case, failure, shapes))
            yours = has_users_code(case) and self._needs_users_code(case, found[-1])
            # A failure on the edge of a limit may not survive the change of form, so larger ones are kept.
            for each in (found[-1], *found[-2:-1], *found[:1] * (len(found) > 2)):
                if self._add_if_confirmed(case, each, yours):
                    return
        except (KeyboardInterrupt, MachineError):
            self._ledger.add(found[-1], case.target.name, has_users_code(case), found[-1].finding.layer)
            raise
        self.unrepeated += 1
        logger.info(
            "A %s on %s did not show again: %s",
            failure.finding.kind,
            case.target.name,
            failure.finding.message,
        )

    def _needs_users_code(self, case: Case, failure: Failure) -> bool:
        rebuilds = needs_rebuild(case, failure.finding.check)
        base = self._bench.result(
            self._bench.start(without_users_code(case), failure.specimen.code, rebuilds=rebuilds)
        )
        return not any(failures(failure.specimen, base, case.target.backend))

    def _add_if_confirmed(self, case: Case, failure: Failure, yours: bool) -> bool:
        """The readable model is the one that is kept. A new fault must show without our shortcuts too."""
        specimen = self._bench.drawing.finish(failure.specimen.sketch) or failure.specimen
        is_new = not any(failure.has_cause_of(each, case.target.name) for each in self._ledger.models)
        result = self._run_readable(case, specimen, failure, plain=is_new and not failure.is_lacking)
        with ExitStack() as files:
            files.callback(discard, result, self._bench.workers)
            found = failures(specimen, result, case.target.backend)
            if not (same := next((each for each in found if each.symptom == failure.symptom), None)):
                return False
            shown = replace(
                failure, specimen=specimen, finding=replace(same.finding, layer=failure.finding.layer)
            )
            row, is_new = self._ledger.add(shown, case.target.name, yours, same.finding.layer)
            if is_new and not row.lacking:
                logger.info("New fault %s on %s: %s", row.fault_id, row.target, _first_line(row.message))
                self._reproducers.append(
                    self._aside.submit(self._confirm, case, row, result, files.pop_all())
                )
            return True

    def _confirm(self, case: Case, row: FaultModelRow, result: CaseResult, files: ExitStack) -> None:
        with files:
            self._ledger.confirm(row, self._write_reproducer(case, row, result))

    def wait_for_reproducers(self) -> None:
        for each in self._reproducers:
            each.result()

    def _run_readable(self, case: Case, specimen: Specimen, failure: Failure, plain: bool) -> CaseResult:
        rebuilds = needs_rebuild(case, failure.finding.check)
        started = self._bench.start(case, specimen.readable_code, rebuilds=rebuilds, plain=plain)
        return self._bench.result(started, keep_files=True)

    def _write_reproducer(self, case: Case, row: FaultModelRow, result: CaseResult) -> bool:
        folder = self._ledger.folder(row.fault_id)
        stored = as_stored(with_factory(case, row.fault_id, folder / MODEL_FILE), result, self._bench.workers)
        try:
            return reproduce(stored, folder, row.kind, force=True, log=logger.debug).shown
        except MachineError:
            raise
        except EtdriftError as error:
            logger.info("%s has no reproducer: %s", row.fault_id, _first_line(str(error)))
            return False

    def _start(self, case: Case, row: FaultModelRow) -> object:
        return self._bench.start(case, row.source_text, rebuilds=needs_rebuild(case, row.check))

    def _has(self, case: Case, row: FaultModelRow) -> bool:
        return row.symptom in symptoms(self._bench.result(self._start(case, row)), case.target.backend)


def _at_culprit(failure: Failure, known: FaultModelRow) -> bool:
    """A model that has a known pattern may still be wrong somewhere else."""
    return failure.explains_itself or not failure.suspect or failure.culprit in known.operators


def _first_line(message: str) -> str:
    return textwrap.shorten(message.partition("\n")[0], _LOGGED_CHARACTERS, placeholder=" ...")
