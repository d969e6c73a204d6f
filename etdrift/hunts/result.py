"""What a hunt found: as the Python call returns it, as JSON, as text, and as a notification."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.text import Text

from etdrift.history.queries.faults import Fault, read_faults
from etdrift.history.storage.rows import HuntRow
from etdrift.history.storage.runs import reading
from etdrift.hunts.ledger import Ledger
from etdrift.report.links import SiteLinks
from etdrift.report.markdown import text_table
from etdrift.report.notification import Item, Notification
from etdrift.report.terminal.text import columns, print_sections, text
from etdrift.report.wording import counted, near
from etdrift.support.text import printable

NEW, KNOWN, FIXED = "new", "known", "fixed"
_INDENT = " " * 6
_LISTED, _MESSAGE_CHARACTERS = 10, 400


@dataclass(frozen=True)
class FaultReport:
    fault_id: str
    target: str
    kind: str
    stage: str | None
    layer: str | None
    message: str
    operators: tuple[str, ...]  # of the shrunk model
    source: str  # file.py:factory
    yours: bool  # it needs the user's own code
    triage: str  # new, which includes one that is back; known; or fixed
    targets: tuple[str, ...]  # all on which it was ever seen
    models: int  # of this hunt that had it
    reproduced: bool | None  # whether its reproducer shows it

    @property
    def folder(self) -> Path:
        return Path(self.source).parent

    @property
    def title(self) -> str:
        where = f" at {self.stage}" if self.stage else ""
        return f"{self.kind}{where}, in {' > '.join(self.operators)}"


@dataclass(frozen=True)
class Hunt:
    hunt_id: str
    suite: str
    seed: int
    models: int
    faults: tuple[FaultReport, ...]  # those that it saw, or saw to be fixed
    lacking: tuple[FaultReport, ...]
    targets: tuple[HuntRow, ...]
    unrepeated: int  # failures that did not show again

    @property
    def new_faults(self) -> tuple[FaultReport, ...]:
        return self._with(NEW)

    @property
    def exit_status(self) -> int:
        return int(bool(self.new_faults))

    @property
    def tally(self) -> str:
        new, known, fixed = (len(self._with(each)) for each in (NEW, KNOWN, FIXED))
        return f"{counted(self.models, 'model')}: {counted(new, 'new fault')}, {known} known, {fixed} fixed"

    def _with(self, triage: str) -> tuple[FaultReport, ...]:
        return tuple(each for each in self.faults if each.triage == triage)

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"exit_status": self.exit_status}, indent=2, default=str)


def summarize(ledger: Ledger, rows: Sequence[HuntRow], unrepeated: int) -> Hunt:
    def reports(faults: Sequence[Fault]) -> Iterator[FaultReport]:
        for fault in sorted(faults, key=lambda each: each.first_seen):
            seen = {target: count for (each, target), count in ledger.seen.items() if each == fault.fault_id}
            lost = [target for each, target in sorted(ledger.fixed) if each == fault.fault_id]
            if seen or lost:
                triage = NEW if fault.fault_id in ledger.new else KNOWN if seen else FIXED
                target = fault.target if fault.target in (*seen, *lost) else next(iter(seen or lost))
                shared = {
                    name: getattr(fault, name) for name in ("fault_id", "kind", "stage", "layer", "message")
                }
                yield FaultReport(
                    **shared,
                    target=target,
                    operators=tuple(fault.operators),
                    source=fault.source,
                    yours=fault.yours,
                    triage=triage,
                    targets=tuple(fault.targets),
                    models=sum(seen.values()),
                    reproduced=fault.reproduced,
                )

    with reading(ledger.store) as database:
        faults, lacking = (tuple(reports(read_faults(database, view))) for view in ("faults", "lacking"))
    models = sum(row.models for row in rows)
    return Hunt(ledger.hunt_id, rows[0].suite, rows[0].seed, models, faults, lacking, tuple(rows), unrepeated)


def print_hunt(hunt: Hunt, store_flag: str) -> None:
    title = text(
        f"Hunt {hunt.hunt_id} (ExecuTorch {hunt.targets[0].executorch_version}, seed {hunt.seed})", "bold"
    )
    new = [line for fault in hunt.new_faults for line in _explanation(fault)]
    lists = {
        "Fixed": [each for each in hunt.faults if each.triage == FIXED],
        "Known faults that are still there": [each for each in hunt.faults if each.triage == KNOWN],
        "Not supported by the backend or its kernels, and no faults": [
            e for e in hunt.lacking if e.triage != FIXED
        ],
    }
    unrepeated = f"{counted(hunt.unrepeated, 'failure')} did not show again, and so got no entry"
    header, cells = _tried(hunt.targets)
    query = "SELECT fault_id, targets, kind, times_seen, source FROM faults WHERE fixed_at IS NULL"
    print_sections(
        [
            [title],
            columns(header, cells, right=range(1, len(header))),
            [text("New faults", "bold"), *new] if new else [],
            *(_listed(heading, faults) for heading, faults in lists.items() if faults),
            [text(unrepeated)] if hunt.unrepeated else [],
            [
                text(hunt.tally, "bold red" if hunt.exit_status else "bold green"),
                *([text(f'All open faults: etdrift sql "{query}"{store_flag}')] if hunt.faults else []),
            ],
        ]
    )


def _tried(rows: Sequence[HuntRow]) -> tuple[list[str], list[list[str]]]:
    shown = {
        "models": "models",
        "operators": "operators",
        "changed": "changed by your code",
        "unchecked": "not fully checked",
        "pairs": "operator pairs so far",
        "modes": "NPU modes so far",
    }
    names = [
        name for name in shown if any(getattr(row, name) not in (None, 0) for row in rows) or name == "models"
    ]
    names += ["changed"] if "changed" not in names and any(row.changed is not None for row in rows) else []
    cells = [
        [row.target, *("" if getattr(row, name) is None else f"{getattr(row, name):,}" for name in names)]
        for row in rows
    ]
    return ["target", *map(shown.__getitem__, names)], cells


def _explanation(fault: FaultReport) -> Iterator[Text]:
    whose = ", and it needs your code" if fault.yours else ""
    label = text("FAULT ", "bold red")
    yield Text.assemble(
        label, text(fault.fault_id, "bold"), text(f"   {fault.title} on {', '.join(fault.targets)}{whose}")
    )
    yield text(_INDENT + _first_line(fault))
    yield text(f"{_INDENT}model: {shlex.quote(f'{near(fault.folder)}/model.py:model')}", "dim")
    if (report := fault.folder / "report.md").exists():
        caveat = "" if fault.reproduced else ", whose reproducer does not show it"
        yield text(f"{_INDENT}bug report: {near(report)}{caveat}", "dim")


def _listed(heading: str, faults: Sequence[FaultReport]) -> list[Text]:
    lines = [text(f"  {each.fault_id}   {each.title} on {each.target}") for each in faults[:_LISTED]]
    more = [text(f"  and {len(faults) - _LISTED} more", "dim")] if faults[_LISTED:] else []
    return [text(heading, "bold"), *lines, *more]


def _first_line(fault: FaultReport) -> str:
    line = fault.message.partition("\n")[0]
    return line if len(line) <= _MESSAGE_CHARACTERS else f"{line[:_MESSAGE_CHARACTERS]}..."


def hunt_markdown(hunt: Hunt) -> str:
    rows = [(each.triage, each.fault_id, each.target, each.title, _first_line(each)) for each in hunt.faults]
    table = text_table(("triage", "fault", "target", "what", "message"), rows) if rows else ""
    return f"**{hunt.tally}**, with seed {hunt.seed}\n\n{text_table(*_tried(hunt.targets))}\n\n{table}"


def notification_of(hunt: Hunt, site: SiteLinks | None) -> Notification | None:
    new, fixed = hunt.new_faults, [each for each in hunt.faults if each.triage == FIXED]
    if not (new or fixed):
        return None
    words = [f"the hunt found {counted(len(new), 'new fault')}"] if new else []
    subject = f"etdrift {hunt.suite}: " + ", ".join([*words, *([f"{len(fixed)} fixed"] if fixed else [])])
    lines = [
        f"{label}: {each.fault_id} on {each.target}: {each.title}"
        for label, faults in (("New", new), ("Fixed", fixed))
        for each in faults[:_LISTED]
    ]
    url = f"{site.root}faults.html" if site else None
    body = printable("\n".join([subject, *lines, f"Hunt {hunt.hunt_id}: {hunt.tally}", *filter(None, [url])]))

    def items(faults: Sequence[FaultReport]) -> tuple[Item, ...]:
        toolchain = hunt.targets[0].toolchain
        return tuple(
            Item(each.fault_id, each.target, toolchain, each.kind, each.stage, each.layer, each.message, None)
            for each in faults
        )

    return Notification(subject, body, hunt.suite, None, items(new), items(fixed), report_url=url)
