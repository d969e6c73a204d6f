"""The result of a library call. The reports' fields have the names and meanings of the views' columns."""

import io
import json
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console

from etdrift.case import CaseKey
from etdrift.compare.evidence import Evidence, tap_file
from etdrift.errors import UserError
from etdrift.history.queries.summary import CaseSummary, RunSummary
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.pipeline.suite_run import RunOptions
from etdrift.pipeline.workers import lasting_workers
from etdrift.report import wording
from etdrift.report.terminal.summary import print_summary
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import FailOn, LayerStatus

if TYPE_CHECKING:
    import pyarrow

Report = TypeVar("Report", "FindingReport", "CheckReport", "CaseReport")


@dataclass(frozen=True)
class FindingReport:
    """A row of the view `findings`. `details` is parsed."""

    run_id: str = field(repr=False)
    model: str
    target: str
    toolchain: str = field(repr=False)
    kind: str
    severity: str
    stage: str | None
    layer: str | None
    code: str | None
    message: str
    triage: str | None
    machine_fault: bool = field(repr=False)
    since: datetime | None = field(repr=False)
    since_run_id: str | None = field(repr=False)
    cause: str | None = field(repr=False)
    first_stage: str | None = field(repr=False)
    expected_reason: str | None = field(repr=False)
    log_path: str | None = field(repr=False)
    details: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class CheckReport:
    """A row of the view `checks`."""

    name: str
    outcome: str
    reason: str | None
    requested: bool


@dataclass(frozen=True)
class CaseReport:
    """The main columns of the view `cases`. `row` has them all."""

    model: str
    target: str
    toolchain: str
    status: str
    runner: str | None
    skip_reason: str | None
    sqnr_db: float | None
    float_sqnr_db: float | None
    layers_matched: int
    findings: tuple[FindingReport, ...]
    checks: tuple[CheckReport, ...] = field(repr=False)
    row: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True, eq=False)
class LayerTensors:
    """A tap's torch tensors, for the sample on which it was worst. Quantized ones are dequantized."""

    actual: Any  # the runtime's
    expected: Any  # the reference's, from the same inputs
    inputs: tuple[Any, ...]  # as the runtime had them
    sample: int
    scale: float | None  # one step, if the tensor is quantized


def _from_row(report: type[Report], row: Mapping[str, Any], /, **others: Any) -> Report:
    return report(**{each.name: {**row, **others}[each.name] for each in fields(report)})


class CallFolder:
    """One call's files, which last as long as something holds this. It also keeps the workers warm."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=lasting_workers().scratch))
        self.taps, self.store = self.path / "taps", self.path / "store"
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class VerificationError(AssertionError):
    """Its message is the summary that the command prints."""

    result: "Result"


class Result:
    """One run. It is made by `verify` and `run` alone."""

    def __init__(
        self, summary: RunSummary, options: RunOptions, fail_on: Collection[FailOn], folder: CallFolder
    ) -> None:
        self.run_id = summary.run_id
        self.exit_status = summary.exit_status(fail_on)
        self._summary, self._options = summary, options
        self._store = Store.open(options.store)
        self._folder = folder  # it is deleted when nothing holds this

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    def __bool__(self) -> bool:
        """So that `assert verify(...)` cannot pass by mistake."""
        return self.ok

    @cached_property
    def cases(self) -> list[CaseReport]:
        """In the order of the suite."""
        rows = defaultdict[tuple[str, CaseKey], list[dict[str, Any]]](list)
        with reading(self._store) as database:
            for view in ("cases", "findings", "checks"):
                for row in database.rows("view_of_run", view, run_id=self.run_id):
                    rows[view, _key(row)].append(row)

        def report(key: CaseKey) -> CaseReport:
            (row,) = rows["cases", key]
            findings = tuple(
                _from_row(FindingReport, each, details=json.loads(each["details"] or "{}"))
                for each in rows["findings", key]
            )
            checks = tuple(_from_row(CheckReport, each) for each in rows["checks", key])
            return _from_row(CaseReport, row, findings=findings, checks=checks, row=row)

        return [report(case.key) for case in self._summary.cases]

    @cached_property
    def layers(self) -> "pyarrow.Table":
        """The run's rows of the view `layers`."""
        with reading(self._store) as database:
            return database.arrow("layers_of_run", run_id=self.run_id)

    def raise_for_failures(self) -> None:
        __tracebackhide__ = True  # for pytest
        if not self.ok:
            error = VerificationError(str(self))
            error.result = self
            raise error

    def tensors(
        self,
        layer: str | None = None,
        target: str | None = None,
        *,
        model: str | None = None,
        toolchain: str | None = None,
        method: str | None = None,
        position: int | None = None,
    ) -> LayerTensors:
        """A layer's first wrong tap, or else its last. With no layer, the first wrong tap of all."""
        chosen = {"model": model, "target": target, "toolchain": toolchain, "method": method}
        rows = self._taps({**chosen, "layer": layer, "position": position})
        wrong = [row for row in rows if row["status"] == LayerStatus.FAIL]
        if not wrong and layer is None and position is None:
            raise UserError("no layer is wrong; name one of those in `layers`")
        for column in chosen:
            if len(values := dict.fromkeys(row[column] for row in wrong or rows)) > 1:
                raise UserError(f"which {column}? Give `{column}=` one of {', '.join(values)}")
        saved = Evidence.load(self._file_of(wrong[0] if wrong else rows[-1]))
        from torch import from_numpy

        actual, expected, *inputs = map(from_numpy, (saved.actual, saved.expected, *saved.inputs))
        return LayerTensors(actual, expected, tuple(inputs), saved.sample, saved.scale)

    def _taps(self, wanted: dict[str, Any]) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.layers.to_pylist()
        if not rows:
            raise UserError("no layer was matched; each case's `checks` say why")
        for column, value in wanted.items():
            if value is not None:
                names = list(dict.fromkeys(str(row[column]) for row in rows))
                if not (rows := [row for row in rows if row[column] == value]):
                    raise UserError(f"no tap has the {column} {value!r}; {suggestion(str(value), names)}")
        return rows

    def _file_of(self, row: dict[str, Any]) -> Path:
        key = _key(row)
        if row["status"] not in (LayerStatus.PASS, LayerStatus.FAIL):
            raise UserError(f"the layer {row['layer']} was not compared: {row['reason']}")
        if folder := self._options.taps_of(key):
            return tap_file(folder, row["method"], row["position"])
        case: CaseSummary = next(each for each in self._summary.cases if each.key == key)
        own = self._taps(key._asdict())
        if case.tensors_path and [row] == [each for each in own if each["status"] == LayerStatus.FAIL][:1]:
            return case.tensors_path
        raise UserError("only the first wrong layer's tensors were kept; run again with `tensors=True`")

    def __str__(self) -> str:
        text = io.StringIO()
        console = Console(
            file=text, soft_wrap=True, highlight=False, force_terminal=False, force_jupyter=False
        )
        is_temporary = self._options.store == self._folder.store
        print_summary(self._summary, None if is_temporary else self._store, console=console)
        return text.getvalue().rstrip()

    def __repr__(self) -> str:
        return f"<Result: {wording.tally(self._summary)}>" if self.ok else str(self)

    def _repr_html_(self) -> str:
        from etdrift.report.html.page import notebook_html

        return notebook_html(self._summary, self._store)


def _key(row: dict[str, Any]) -> CaseKey:
    return CaseKey(row["model"], row["target"], row["toolchain"])
