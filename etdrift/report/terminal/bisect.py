"""A bisection, for the terminal."""

from rich.text import Text

from etdrift.history.queries.sweeps import Bisection, Verdict
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.store import Store
from etdrift.report import wording
from etdrift.report.terminal.text import columns, print_sections, text
from etdrift.vocabulary import Triage

_STYLES = {Verdict.GOOD: "green", Verdict.BAD: "red", Verdict.UNTESTABLE: "yellow"}


def print_bisection(bisection: Bisection, store: Store, *, of_commits: bool = False) -> None:
    """A commit's files are gone by now, so it has no reproducer."""
    good, bad, flag = bisection.last_good, bisection.first_bad, wording.store_flag(store)
    rows: list[list[str | Text]] = [
        [step.name, text(step.verdict, _STYLES[step.verdict]), redact(step.note).partition("\n")[0]]
        for step in bisection.steps
    ]
    lines: list[Text] = [text(f"From {bisection.span[0]} to {bisection.span[-1]}", "bold")]
    for finding in bisection.failures:
        lines += [text(f"  {line}") for line in f"{finding.kind}: {finding.message}".splitlines()]
        if finding.triage is Triage.FLAKY:
            lines.append(text("  this failure comes and goes, so a good one may only have been lucky"))
    commands = wording.next_commands(bad)
    lines += [
        text(f"  changed: {bisection.changes}"),
        text(f"  compare: etdrift diff {good.owner.run_id} {bad.owner.run_id}{flag}", "dim"),
        *(
            text(f"  {label}: {each}{flag}", "dim")
            for label, each in commands.items()
            if label == "reproduce" and not of_commits
        ),
    ]
    print_sections(
        [
            [text(f"Bisection of {bad.key.model} / {bad.key.target}", "bold")],
            columns(["commit" if of_commits else "toolchain", "verdict", ""], rows),
            lines,
            [text(bisection.conclusion, "bold")],
        ]
    )
