"""Turns the differences between a record and its baselines into findings and a row of `drift`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from etdrift.case import DriftLimits
from etdrift.findings import Details, Finding, FindingKey, Kind
from etdrift.history.analysis import drift
from etdrift.history.analysis.baselines import Baselines
from etdrift.history.analysis.changes import differ, what_changed
from etdrift.history.analysis.layer_digests import LayerDigests
from etdrift.history.analysis.lost_checks import lost_checks
from etdrift.history.analysis.provenance import SUITE_CAUSES
from etdrift.history.storage.records import Record
from etdrift.history.storage.rows import DriftRow
from etdrift.results import LayerRow
from etdrift.vocabulary import CheckName, Severity, Stage


@dataclass
class Regressions:
    findings: list[Finding] = field(default_factory=list)
    references: dict[FindingKey, Record] = field(default_factory=dict)  # what each finding is relative to
    measured: set[str] = field(default_factory=set)  # the codes of the figures that were held to a limit
    fallen_again: set[str] = field(default_factory=set)  # those over it against the previous run
    drift: DriftRow | None = None


@dataclass(frozen=True)
class Comparison:
    record: Record
    layers: Sequence[LayerRow]
    baselines: Baselines
    limits: DriftLimits
    earlier_layers: LayerDigests

    def regressions(self) -> Regressions:
        found, baselines = Regressions(), self.baselines
        for reference in filter(None, [*baselines.fallen_behind, baselines.previous, baselines.border]):
            for lost in lost_checks(reference, self.record):
                if lost.key not in found.references:
                    _add(found, reference, lost)
        if self.record.row.figures.runner is None:
            return found
        self._add_failures(found)
        previous = self.baselines.previous
        if previous and not self._is_noise(previous):
            self._add_changes(found, previous)
        # Editing a model is what usually moves its scales, so they are also compared across series.
        earlier = self.baselines.last if self.baselines.last and self.baselines.last.io else previous
        if earlier and (changes := drift.io_changes(earlier.io, self.record.io)):
            message = f"quantization changed, which firmware may have compiled in: {'; '.join(changes)}"
            _add(found, earlier, Finding(Kind.DRIFT, Stage.QUANTIZE, message, None, "io", Severity.NOTICE))
        return found

    def _add_failures(self, found: Regressions) -> None:
        """An open failure stays measured against what it fell behind, or the next night would clear it."""
        baselines = self.baselines
        failed = set()
        references = [*baselines.fallen_behind, baselines.previous, baselines.border, baselines.baseline]
        for reference in filter(None, references):
            for each in drift.measure(reference, self.record, self.limits):
                if each.limit is not None:
                    found.measured.add(each.code)
                if each.over_limit and reference is baselines.previous:
                    found.fallen_again.add(each.code)
                if each.over_limit and each.code not in failed:
                    failed.add(each.code)
                    layer = self._blamed_layer(reference) if each.code == drift.ACCURACY else None
                    name = "the baseline, run" if reference is baselines.baseline else "run"
                    message = f"{each.text} (against {name} {reference.owner.run_id})"
                    message += f"; the first layer that changed is {layer}" if layer else ""
                    details = Details(CheckName.DRIFT, each.value, each.limit, each.code, new_in=each.new_in)
                    _add(
                        found,
                        reference,
                        Finding(each.kind, each.stage, message, layer, each.code, details=details),
                    )

    def _add_changes(self, found: Regressions, previous: Record) -> None:
        failed = {finding.code for finding in found.findings}
        measures = drift.measure(previous, self.record, self.limits)
        for each in measures:
            if each.worse and each.code not in failed:
                _add(
                    found,
                    previous,
                    Finding(each.kind, each.stage, each.text, None, each.code, Severity.NOTICE),
                )
        layer = self._first_changed_layer(previous)
        old, new = previous.row.figures, self.record.row.figures
        bits = {
            "outputs": differ(old.output_digest, new.output_digest),
            "layers": layer is not None,
            "program": differ(old.pte_digest, new.pte_digest),
            "io": bool(drift.io_changes(previous.io, self.record.io)),
        }
        changed = [name for name, differs in bits.items() if differs]
        changed += [each.code for each in measures if each.changed]
        accuracy = next((each for each in measures if each.code == drift.ACCURACY), None)
        if accuracy and accuracy.over_limit and not changed:
            changed = [drift.ACCURACY]  # the runtime gives what it gave, so it is eager that moved
        if not changed:
            return
        if drift.ACCURACY not in failed and (notice := _bits_notice(bits, layer, accuracy)):
            _add(found, previous, notice)
        baseline = self.baselines.baseline
        changes = what_changed(previous, self.record)
        found.drift = DriftRow(
            previous_run_id=previous.owner.run_id,
            changed=tuple(changed),
            layer=layer.layer if layer else None,
            delta_db=drift.accuracy_delta(previous, self.record),
            baseline_delta_db=drift.accuracy_delta(baseline, self.record) if baseline else None,
            cause=str(changes),
            first_stage=changes.first_stage,
        )

    def _is_noise(self, previous: Record) -> bool:
        """A case that is known not to repeat differs every night, and has a finding that says so."""
        findings = [
            *self.record.findings,
            *(each.finding for each in previous.tracked if not each.fixed_run_id),
        ]
        if not any(finding.kind.traits.unsteady for finding in findings):
            return False
        return all(cause.startswith(SUITE_CAUSES) for cause in what_changed(previous, self.record).causes)

    def _blamed_layer(self, reference: Record) -> str | None:
        """The layer is part of the failure's identity, so it stays while that is open."""
        anchor = self.baselines.anchor or self.baselines.last
        for each in anchor.tracked if anchor and not self.baselines.accepted else ():
            if each.reference_id and each.finding.code == drift.ACCURACY and not each.fixed_run_id:
                return each.finding.layer
        if reference.row.series != self.record.row.series:
            return None  # every layer of an edited model has changed
        layer = self._first_changed_layer(reference)
        return layer.layer if layer else None

    def _first_changed_layer(self, reference: Record) -> LayerRow | None:
        if not differ(reference.row.lineage.layers_digest, self.record.row.lineage.layers_digest):
            return None
        return self.earlier_layers.first_changed(reference, self.layers)


def _bits_notice(
    bits: dict[str, bool], layer: LayerRow | None, accuracy: drift.Measure | None
) -> Finding | None:
    where = f", first at layer {layer.layer} ({layer.op})" if layer else ""
    if bits["outputs"]:
        stage, code, message = Stage.RUN, "outputs", f"the outputs changed{where}"
        message += f"; {accuracy.text}" if accuracy else ""
    elif layer:
        stage, code, message = Stage.RUN, "layers", f"the outputs are the same, but values changed{where}"
    elif bits["program"]:
        stage, code, message = Stage.LOWER, "program", "the program changed, and its outputs did not"
    else:
        return None
    return Finding(Kind.DRIFT, stage, message, layer.layer if layer else None, code, Severity.NOTICE)


def _add(found: Regressions, reference: Record, finding: Finding) -> None:
    found.findings.append(finding)
    found.references[finding.key] = reference
