"""Makes a case's record from its result and its baselines."""

from dataclasses import dataclass, replace
from datetime import datetime

from etdrift.case import Case
from etdrift.compare.limits import OUTPUT_SQNR_DB
from etdrift.findings import Finding, Kind
from etdrift.history.analysis.baselines import BaselineFinder, Baselines, layer_identity
from etdrift.history.analysis.changes import causes_of, edited_parts
from etdrift.history.analysis.drift import median_sample, worst
from etdrift.history.analysis.observation import Observation, check_rows
from etdrift.history.analysis.regressions import DRIFT_CHECK, Regressions
from etdrift.history.analysis.triage import Triager
from etdrift.history.storage import rows, upgrades
from etdrift.history.storage.definitions import to_json
from etdrift.history.storage.records import CaseRecord
from etdrift.history.storage.redaction import redact
from etdrift.results import CaseResult, CheckRow
from etdrift.support.digests import digest
from etdrift.support.git import Checkout
from etdrift.vocabulary import Outcome, Severity, Status

_NOTABLE_DB = 3.0  # twice the noise power
_SERIES_LENGTH = 16


@dataclass(frozen=True)
class Judge:
    finder: BaselineFinder
    checkout: Checkout
    started_at: datetime
    aside: bool  # none of the run's cases becomes a baseline

    def judge(
        self, owner: rows.Owner, case: Case, result: CaseResult
    ) -> tuple[CaseRecord, rows.DriftRow | None]:
        if result.status is Status.ERROR and not result.failures:
            unexplained = Finding(
                Kind.ERROR, None, "the case ended before its program ran, and gave no reason"
            )
            result = replace(result, findings=(*result.findings, unexplained))
        record = self._measured(owner, case, result)
        baselines = self.finder.of(case.key, record.row.series)
        regressions = Regressions(
            record, result.layers, baselines, case.drift, self.finder.first_changed_layer
        )
        # A check that was lost has a failure, which takes the place of its notice.
        lost = {each.details.check for each in regressions.findings if each.kind is Kind.UNCHECKED} - {None}
        findings = [
            each
            for each in record.findings
            if each.fails or each.kind is not Kind.UNCHECKED or each.data.check not in lost
        ]
        findings += map(_finding_row, regressions.findings)
        failures = [each for each in regressions.findings if each.severity is Severity.FAILURE]
        checks = list(record.checks)
        if regressions.measured:  # a case with nothing to be compared with has no such check
            drifted = any(each.kind.traits.from_history for each in failures)
            checks.append(CheckRow(DRIFT_CHECK, Outcome.FAILED if drifted else Outcome.PASSED))
        status = Status.FAIL if failures and result.status is Status.PASS else result.status
        record = replace(record, row=replace(record.row, status=status), findings=findings, checks=checks)
        observation = Observation(case, result, checks, regressions.measured)
        record = Triager(observation, record, baselines, regressions).triaged()
        return replace(record, row=_linked(record, baselines)), regressions.drift

    def _measured(self, owner: rows.Owner, case: Case, result: CaseResult) -> CaseRecord:
        if result.identity:
            parts = rows.SeriesParts(**vars(result.identity), target_digest=case.target.identity)
            names = (case.suite, case.model.name, case.target.name)
            series: str | None = digest(*names, *(part or "" for part in vars(parts).values()))[
                :_SERIES_LENGTH
            ]
        else:
            # A model that did not load is taken to be the one that last did.
            last = self.finder.last(case.key)
            parts, series = (last.row.parts, last.row.series) if last else (rows.SeriesParts(), None)
        packages = dict(result.toolchain.packages) if result.toolchain else {}
        layers = [f"{layer_identity(layer)}{layer.digest}" for layer in result.layers if layer.digest]
        row = rows.CaseRow(
            suite=case.suite,
            started_at=self.started_at,
            status=result.status,
            figures=result.figures,
            parts=parts,
            lineage=rows.CaseLineage(
                gate=self.aside or case.key in self.finder.displaced,
                environment=digest(*map(str, sorted(packages.items()))) if packages else None,
                layers_digest=digest(*layers) if layers else None,
                setup_digest=result.setup_digest,
            ),
            series=series,
            skip_reason=result.skip_reason and redact(result.skip_reason),
            sqnr_db=worst([output.sqnr_db for output in result.outputs]),
            float_sqnr_db=worst([output.float_sqnr_db for output in result.outputs]),
            median_float_sqnr_db=median_sample(result.outputs),
            seconds=sum(result.seconds.values()) if result.seconds else None,
            executorch_version=packages.get("executorch"),
            host=result.machine.host,
            cpu_model=result.machine.cpu_model,
            cpu_flags=result.machine.cpu_flags,
            cpu=case.target.cpu,
            definition=to_json(case),
            fingerprint=result.fingerprint,
        )
        return CaseRecord(
            owner,
            row,
            findings=[_finding_row(finding) for finding in result.findings],
            outputs=result.outputs,
            builds=result.builds,
            operators=result.operators,
            io=result.io,
            checks=[
                replace(each, reason=each.reason and redact(each.reason)) for each in check_rows(case, result)
            ],
            causes=causes_of(case, result, self.checkout),
            packages=packages,
        )


def _linked(record: CaseRecord, baselines: Baselines) -> rows.CaseRow:
    """The record's row, with its links to the records that the next run must read."""
    row, run_id = record.row, record.owner.run_id
    conclusive = row.status is Status.PASS or any(
        run_id in (each.seen_run_id, each.fixed_run_id) for each in record.tracked
    )
    standing = record if conclusive else baselines.last
    measured = record if row.figures.runner else baselines.previous
    baseline = baselines.baseline or (record if row.status is Status.PASS else None)
    return replace(
        row,
        lineage=replace(
            row.lineage, standing_id=_id(standing), measured_id=_id(measured), baseline_id=_id(baseline)
        ),
        new_series=_why_new(row, baselines) if conclusive else None,
        previous_run_id=baselines.previous.owner.run_id if baselines.previous else None,
        baseline_run_id=baseline.owner.run_id if baseline else None,
        previous=_previous(baselines.previous, row) if baselines.previous else rows.Previous(),
    )


def _previous(record: CaseRecord, now: rows.CaseRow) -> rows.Previous:
    figures = record.row.figures
    return rows.Previous(
        record.owner.case_id,
        record.row.float_sqnr_db,
        figures.metric_runtime if figures.metric_name == now.figures.metric_name else None,
        upgrades.comparable_cpu_ops(figures, now.figures),
        figures.pte_bytes,
        figures.planned_bytes,
        upgrades.comparable_sram_bytes(figures, now.figures),
        figures.npu_cycles,
        figures.npu_cycles_estimated,
        figures.cpu_macs,
    )


def _why_new(row: rows.CaseRow, baselines: Baselines) -> str | None:
    if baselines.anchor or row.series is None:
        return None
    last = baselines.last.row if baselines.last else None
    if last is None or not (edited := edited_parts(last.parts, row.parts)):
        return rows.FIRST_RUN
    text, before, now = f"changed {', '.join(edited)}", last.float_sqnr_db, row.float_sqnr_db
    if before is not None and now is not None and now < min(before - _NOTABLE_DB, OUTPUT_SQNR_DB["float32"]):
        text += f"; accuracy against eager {before:.1f} -> {now:.1f} dB"
    return text


def _finding_row(finding: Finding) -> rows.FindingRow:
    row = rows.FindingRow(finding.kind, finding.severity, *finding.key[1:], redact(finding.message))
    return replace(row, machine_fault=finding.machine_fault, details=finding.details.to_json())


def _id(record: CaseRecord | None) -> int | None:
    return record.owner.case_id if record else None
