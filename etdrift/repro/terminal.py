"""A reproducer, for the terminal."""

from etdrift.report.terminal.text import print_sections, text
from etdrift.repro.bug_report import Reproduction
from etdrift.repro.drafts import DATA, REPORT, SCRIPT
from etdrift.repro.plan import describe_ending
from etdrift.repro.vela_report import VelaReport


def _print_vela_report(report: VelaReport) -> None:
    if report.fault is None:
        print_sections([[text(f"Could not reproduce Vela's fault in {report.case.key}", "bold red")]])
        return
    lines = [
        report.fault,
        f"{report.folder / REPORT} is the text of a bug report for Vela's maintainers",
        f"{report.folder} holds your model's weights and data: check that you may share them",
    ]
    head = text(f"Reproduced Vela's fault in {report.case.key}", "bold green")
    print_sections([[head, *(text(f"  {line}") for line in lines)]])


def print_reproduction(reproduction: Reproduction | VelaReport) -> None:
    if isinstance(reproduction, VelaReport):
        _print_vela_report(reproduction)
        return
    folder, finding = reproduction.draft.folder, reproduction.plan.finding
    what = f"{finding.kind}{f' at {finding.stage}' if finding.stage else ''} of {reproduction.case.key}"
    if reproduction.shown:
        head = text(f"Reproduced the {what}", "bold green")
    else:
        head = text(f"Could not reproduce the {what}, even with the whole model", "bold red")
    lines = [
        f"{folder / SCRIPT} has {reproduction.contents}",
        f"it {describe_ending(reproduction.run)}",
        *reproduction.notes,
        *([f"it also needs {', '.join(reproduction.draft.needs)}"] if reproduction.draft.needs else []),
        f"run it with {reproduction.toolchain.python}",
        f"{folder / REPORT} is the text of a bug report",
    ]
    if (folder / DATA).exists():
        lines.append(f"{folder / DATA} comes from your model and its data: check that you may share it")
    print_sections([[head, *(text(f"  {line}") for line in lines)]])
