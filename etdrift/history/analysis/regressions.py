"""Turns the differences between a record and its baselines into findings and a row of `drift`."""

from collections.abc import Callable, Sequence

from etdrift.case import DriftLimits
from etdrift.findings import Details, Finding, FindingKey, Kind
from etdrift.history.analysis import drift
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.changes import SUITE_CAUSES, differ, what_changed
from etdrift.history.analysis.observation import lost_checks
from etdrift.history.storage.records import CaseRecord
from etdrift.history.storage.rows import DriftRow
from etdrift.results import LayerRow
from etdrift.vocabulary import Severity, Stage

DRIFT_CHECK = "drift"  # the name under which history stores the outcome of its own check


class Regressions:
    def __init__(
        self,
        record: CaseRecord,
        layers: Sequence[LayerRow],
        baselines: Baselines,
        limits: DriftLimits,
        first_changed: Callable[[CaseRecord, Sequence[LayerRow]], LayerRow | None],
    ) -> None:
        self._record, self._baselines, self._limits = record, baselines, limits
        self._layers, self._first_changed = layers, first_changed
        self.findings: list[Finding] = []
        self.references: dict[FindingKey, CaseRecord] = {}  # what each finding is relative to
        self.measured: set[str] = set()  # the codes of the figures that were held to a limit
        self.fallen_again: set[str] = set()  # those that are over it against the previous run
        self.drift: DriftRow | None = None

        # An open failure stays measured against what it fell behind, or the next night would clear it.
        references = list(filter(None, [*baselines.fallen_behind, baselines.previous, baselines.border]))
        for reference in references:
            for lost in lost_checks(reference, record):
                if lost.key not in self.references:
                    self._add(reference, lost)
        if record.row.figures.runner:
            for reference in filter(None, [*references, baselines.baseline]):
                self._add_failures(reference)
            if baselines.previous and not self._is_noise(baselines.previous):
                self._add_changes(baselines.previous)
            self._add_io_changes()

    def _add(self, reference: CaseRecord, finding: Finding) -> None:
        self.findings.append(finding)
        self.references[finding.key] = reference

    def _add_failures(self, reference: CaseRecord) -> None:
        failed = {finding.code for finding in self.findings}
        for each in drift.measure(reference, self._record, self._limits):
            if each.limit is not None:
                self.measured.add(each.code)
            if each.over_limit and reference is self._baselines.previous:
                self.fallen_again.add(each.code)
            if each.over_limit and each.code not in failed:
                layer = self._blamed_layer(reference) if each.code == drift.ACCURACY else None
                name = "the baseline, run" if reference is self._baselines.baseline else "run"
                message = f"{each.text} (against {name} {reference.owner.run_id})"
                message += f"; the values first change at layer {layer}" if layer else ""
                details = Details(DRIFT_CHECK, each.value, each.limit, each.code, new_in=each.new_in)
                self._add(
                    reference, Finding(each.kind, each.stage, message, layer, each.code, details=details)
                )

    def _add_changes(self, previous: CaseRecord) -> None:
        record, failed = self._record, {finding.code for finding in self.findings}
        measures = drift.measure(previous, record, self._limits)
        for each in measures:
            if each.worse and each.code not in failed:
                self._add(
                    previous, Finding(each.kind, each.stage, each.text, None, each.code, Severity.NOTICE)
                )
        layer = self._first_changed_layer(previous)
        old, new = previous.row.figures, record.row.figures
        bits = {
            "outputs": differ(old.output_digest, new.output_digest),
            "layers": layer is not None,
            "program": differ(old.pte_digest, new.pte_digest),
            "io": bool(drift.io_changes(previous.io, record.io)),
        }
        changed = [name for name, differs in bits.items() if differs]
        changed += [each.code for each in measures if each.changed]
        accuracy = next((each for each in measures if each.code == drift.ACCURACY), None)
        if accuracy and accuracy.over_limit and not changed:
            changed = [drift.ACCURACY]  # the runtime's outputs are the same, so eager's have moved
        if not changed:
            return
        if drift.ACCURACY not in failed and (notice := _bits_notice(changed[0], layer, accuracy)):
            self._add(previous, notice)
        baseline, changes = self._baselines.baseline, what_changed(previous, record)
        self.drift = DriftRow(
            previous_run_id=previous.owner.run_id,
            changed=tuple(changed),
            layer=layer.layer if layer else None,
            delta_db=drift.accuracy_delta(previous, record),
            baseline_delta_db=drift.accuracy_delta(baseline, record) if baseline else None,
            cause=str(changes),
            first_stage=changes.first_stage,
        )

    def _add_io_changes(self) -> None:
        """Editing a model is what usually moves its scales, so they are also compared across series."""
        last = self._baselines.last
        earlier = last if last and last.io else self._baselines.previous
        if earlier and (changes := drift.io_changes(earlier.io, self._record.io)):
            message = f"quantization changed, which firmware may have compiled in: {'; '.join(changes)}"
            self._add(earlier, Finding(Kind.DRIFT, Stage.QUANTIZE, message, None, "io", Severity.NOTICE))

    def _is_noise(self, previous: CaseRecord) -> bool:
        """A nondeterministic case differs every night. That is reported only if some cause changed too."""
        findings = [*self._record.findings, *(each.finding for each in previous.still_open)]
        if not any(finding.kind.traits.unsteady for finding in findings):
            return False
        return all(cause.startswith(SUITE_CAUSES) for cause in what_changed(previous, self._record).causes)

    def _blamed_layer(self, reference: CaseRecord) -> str | None:
        """The layer is part of the failure's identity, so an open failure keeps the one that it has."""
        anchor = self._baselines.anchor or self._baselines.last
        for each in anchor.still_open if anchor and not self._baselines.accepted else ():
            if each.reference_id and each.finding.code == drift.ACCURACY:
                return each.finding.layer
        if reference.row.series != self._record.row.series:
            return None  # every layer of an edited model has changed
        layer = self._first_changed_layer(reference)
        return layer.layer if layer else None

    def _first_changed_layer(self, reference: CaseRecord) -> LayerRow | None:
        if not differ(reference.row.lineage.layers_digest, self._record.row.lineage.layers_digest):
            return None
        return self._first_changed(reference, self._layers)


def _bits_notice(code: str, layer: LayerRow | None, accuracy: drift.Measure | None) -> Finding | None:
    """`code` is the most important thing that changed."""
    where = f", first at layer {layer.layer} ({layer.op})" if layer else ""
    messages = {
        "outputs": f"the outputs changed{where}" + (f"; {accuracy.text}" if accuracy else ""),
        "layers": f"the outputs are the same, but values changed{where}",
        "program": "the program changed, and its outputs did not",
    }
    if code not in messages:
        return None
    stage = Stage.LOWER if code == "program" else Stage.RUN
    return Finding(Kind.DRIFT, stage, messages[code], layer.layer if layer else None, code, Severity.NOTICE)
