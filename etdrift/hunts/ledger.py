"""The faults and the coverage of all hunts in a store, with what this one adds."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from etdrift.history.storage.batches import BatchWriter
from etdrift.history.storage.database import Database
from etdrift.history.storage.files import write_text
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import CoverageRow, FaultModelRow, SightingRow
from etdrift.history.storage.schema import from_columns
from etdrift.hunts.coverage import Coverage
from etdrift.hunts.symptoms import Failure
from etdrift.support.digests import digest

MODEL_FILE = "model.py"
_NAMED_OPERATORS = 3


class Ledger:
    def __init__(self, database: Database, targets: Sequence[str], toolchain: str, release: str) -> None:
        now = datetime.now(UTC)
        self.hunt_id = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        self.store, self._toolchain, self._release = database.store, toolchain, release
        self.models = [
            from_columns(FaultModelRow, row | {"level": 0}) for row in database.rows("fault_models")
        ]
        self._gone = {
            (row["fault_id"], row["target"]) for row in database.rows("gone_faults", toolchain=toolchain)
        }
        self.coverage = {target: Coverage() for target in targets}
        for row in database.rows("coverage", targets=list(targets)):
            counts = (Counter({row["feature"]: row[column]}) for column in ("tried", "reached", "changed"))
            self.coverage[row["target"]].add(Coverage(*counts))
        self.new: dict[str, None] = {}  # the faults that are new or back, in the order of their finding
        self.fixed: set[tuple[str, str]] = set()  # faults with the targets that lost them in this hunt
        self.seen: Counter[tuple[str, str]] = Counter()  # by fault and target: generated models that had it
        self._unwritten_seen: Counter[tuple[str, str]] = Counter()
        self._unwritten_coverage: defaultdict[str, Coverage] = defaultdict(Coverage)

    def models_on(self, target: str) -> list[FaultModelRow]:
        return [each for each in self.models if each.target == target]

    def patterns_on(self, target: str) -> list[tuple[str, ...]]:
        """Of the faults that are still there."""
        return [each.pattern for each in self.models_on(target) if (each.fault_id, target) not in self._gone]

    def cover(self, target: str, added: Coverage) -> None:
        self.coverage[target].add(added)
        self._unwritten_coverage[target].add(added)

    def see(self, fault_id: str, target: str, models: int = 1) -> None:
        """A replay is no further model."""
        if (fault_id, target) in self._gone:
            self._gone.remove((fault_id, target))
            self.fixed.discard((fault_id, target))
            self.new[fault_id] = None
        self.seen[fault_id, target] += models
        self._unwritten_seen[fault_id, target] += models

    def miss(self, fault_id: str, target: str) -> None:
        if (fault_id, target) not in self._gone:
            self._gone.add((fault_id, target))
            self.fixed.add((fault_id, target))
            self._write("sightings", [self._sighting(fault_id, target, None)])

    def add(
        self, failure: Failure, target: str, yours: bool, layer: str | None
    ) -> tuple[FaultModelRow, bool]:
        """Files a shrunk model under its fault, and says whether that is a new one."""
        ours = (each for each in self.models if each.yours == yours and not (yours and each.target != target))
        known = next((each for each in ours if failure.has_cause_of(each, target)), None)
        finding, sketch, now = failure.finding, failure.specimen.sketch, datetime.now(UTC)
        pattern = tuple(sorted(sketch.features()))
        suffix = digest(failure.symptom, target if yours else "", *pattern)[:6]
        row = FaultModelRow(
            fault_id=known.fault_id if known else "-".join([*sketch.operators[:_NAMED_OPERATORS], suffix]),
            hunt_id=self.hunt_id,
            found_at=now,
            written_at=now,
            target=target,
            kind=finding.kind,
            stage=finding.stage,
            layer=layer,
            code=finding.code,
            check=finding.check,
            message=redact(finding.message),
            operators=sketch.operators,
            yours=yours,
            lacking=failure.is_lacking,
            source_text=failure.specimen.readable_code,
            symptom=failure.symptom,
            culprit=failure.culprit,
            conditions=tuple(sorted(failure.conditions())),
            pattern=pattern,
        )
        self._keep(row)
        if not known:
            self.new[row.fault_id] = None
            self.restore_file(row)
        self.flush(coverage=False)
        return row, not known

    def add_target(self, known: FaultModelRow, target: str) -> None:
        now = datetime.now(UTC)
        self._keep(replace(known, hunt_id=self.hunt_id, found_at=now, written_at=now, target=target))

    def confirm(self, row: FaultModelRow, reproduced: bool) -> None:
        self._write("fault_models", [replace(row, reproduced=reproduced, written_at=datetime.now(UTC))])

    def folder(self, fault_id: str) -> Path:
        return self.store.path / "faults" / fault_id

    def restore_file(self, row: FaultModelRow) -> None:
        """One that somebody has edited stays."""
        if not (path := self.folder(row.fault_id) / MODEL_FILE).exists():
            with self.store.writing():
                write_text(path, row.source_text)

    def flush(self, coverage: bool = True) -> None:
        self._write("sightings", [self._sighting(*key, count) for key, count in self._unwritten_seen.items()])
        self._unwritten_seen.clear()
        if coverage:
            self._write("coverage", list(self._coverage_rows()))
            self._unwritten_coverage.clear()

    def _keep(self, row: FaultModelRow) -> None:
        self.models.append(row)
        self._write("fault_models", [row])
        self.see(row.fault_id, row.target)

    def _coverage_rows(self) -> Iterator[CoverageRow]:
        now = datetime.now(UTC)
        for target, added in self._unwritten_coverage.items():
            for feature, tried in added.tried.items():
                yield CoverageRow(
                    self.hunt_id, now, target, feature, tried, added.reached[feature], added.changed[feature]
                )

    def _sighting(self, fault_id: str, target: str, models: int | None) -> SightingRow:
        at, seen = datetime.now(UTC), models is not None
        return SightingRow(
            fault_id, self.hunt_id, at, target, self._toolchain, self._release, seen, models or 0
        )

    def _write(self, table: str, rows: Sequence[object]) -> None:
        """Each write is a file of its own that never changes, so a merge may take it at any time."""
        if rows:
            BatchWriter(self.store, "hunt").add(table, rows)
