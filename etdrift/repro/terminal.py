"""A reproducer, for the terminal."""

from etdrift.report.terminal.text import print_sections, text
from etdrift.repro.bug_report import CompilerReport, Reproduction
from etdrift.repro.drafts import DATA, REPORT, SCRIPT
from etdrift.repro.plan import describe_ending


def print_reproduction(found: Reproduction | CompilerReport) -> None:
    head, *lines = _compiler_lines(found) if isinstance(found, CompilerReport) else _script_lines(found)
    style = "bold green" if found.shown else "bold red"
    print_sections([[text(head, style), *(text(f"  {line}") for line in lines)]])


def _compiler_lines(report: CompilerReport) -> list[str]:
    if report.fault is None:
        return [f"Could not reproduce {report.compiler}'s fault in {report.case.key}"]
    return [
        f"Reproduced {report.compiler}'s fault in {report.case.key}",
        report.fault,
        f"{report.folder / REPORT} is the text of a bug report for {report.compiler}'s maintainers",
        f"{report.folder} holds your model's weights and data: check that you may share them",
    ]


def _script_lines(reproduction: Reproduction) -> list[str]:
    folder, finding = reproduction.draft.folder, reproduction.plan.finding
    what = f"{finding.kind}{f' at {finding.stage}' if finding.stage else ''} of {reproduction.case.key}"
    missed = f"Could not reproduce the {what}, even with the whole model"
    lines = [
        f"Reproduced the {what}" if reproduction.shown else missed,
        f"{folder / SCRIPT} has {reproduction.contents}",
        f"it {describe_ending(reproduction.run)}",
        *reproduction.notes,
        *([f"it also needs {', '.join(reproduction.draft.needs)}"] if reproduction.draft.needs else []),
        f"run it with {reproduction.toolchain.python}",
        f"{folder / REPORT} is the text of a bug report",
    ]
    if (folder / DATA).exists():
        lines.append(f"{folder / DATA} comes from your model and its data: check that you may share it")
    return lines
