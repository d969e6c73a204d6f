"""A finished reproducer: its summary for the terminal, and the bug report that goes with it."""

import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from etdrift.case import Case
from etdrift.history.storage.redaction import redact
from etdrift.registry.backends import backend_of
from etdrift.registry.runners import runner_of
from etdrift.report.wording import counted
from etdrift.repro.drafts import DATA, REPORT, SCRIPT, Draft, Scope, ScriptRun, UserCode
from etdrift.repro.plan import Plan, describe_ending
from etdrift.repro.script import templates, title
from etdrift.results import MachineFacts, ToolchainFacts

_PACKAGES = ("executorch", "torch", "torchao", "numpy")
_OUTPUT_LINES = 40
_LINE_CHARACTERS = 400


@dataclass(frozen=True)
class Reproduction:
    case: Case
    plan: Plan
    draft: Draft
    run: ScriptRun
    toolchain: ToolchainFacts
    machine: MachineFacts
    environment: Mapping[str, str]  # that the script needs
    notes: tuple[str, ...] = ()  # why the script may pass or fail otherwise than the case did

    @property
    def shown(self) -> bool:
        return self.plan.shown_by(self.run)

    @property
    def command(self) -> str:
        seed = "" if self.plan.hash_seed == 1 else f"PYTHONHASHSEED={self.plan.hash_seed} "
        return f"{seed}python {SCRIPT}"

    @property
    def contents(self) -> str:
        draft = self.draft
        operators = counted(len(draft.operators), "operator")
        if draft.scope is Scope.LAYER:
            named = ", ".join(draft.operators) or "only quantization"
            return f"layer {draft.layer} alone, {operators} ({named}), with its real inputs"
        if draft.scope is Scope.GRAPH:
            return f"the whole model, as its exported graph of {operators}"
        return "the whole model, made by its own code"

    def summary(self) -> Iterator[str]:
        folder, finding = self.draft.folder, self.plan.finding
        what = f"the {finding.kind}{f' at {finding.stage}' if finding.stage else ''} of {self.case.key}"
        yield f"Reproduced {what}" if self.shown else f"Could not reproduce {what}, even with the whole model"
        yield f"{folder / SCRIPT} has {self.contents}"
        yield f"it {describe_ending(self.run)}"
        yield from self.notes
        if self.draft.needs:
            yield f"it also needs {', '.join(self.draft.needs)}"
        yield f"run it with {self.toolchain.python}"
        yield f"{folder / REPORT} is the text of a bug report"
        if (folder / DATA).exists():
            yield f"{folder / DATA} comes from your model and its data: check that you may share it"


@dataclass(frozen=True)
class CompilerReport:
    """What a fault of a backend's own compiler gets in place of a script."""

    case: Case
    folder: Path
    compiler: str
    fault: str | None  # None when it did not show again

    @property
    def shown(self) -> bool:
        return self.fault is not None

    def summary(self) -> Iterator[str]:
        what = f"{self.compiler}'s fault in {self.case.key}"
        yield f"Reproduced {what}" if self.shown else f"Could not reproduce {what}"
        if self.fault is not None:
            yield self.fault
            yield f"{self.folder / REPORT} is the text of a bug report for {self.compiler}'s maintainers"
            yield f"{self.folder} holds your model's weights and data: check that you may share them"


def write_report(reproduction: Reproduction) -> None:
    case, plan = reproduction.case, reproduction.plan
    draft, toolchain = reproduction.draft, reproduction.toolchain
    backend = backend_of(case.target)
    extra, packages = backend.extra, (*_PACKAGES, *backend.packages, *draft.needs)
    versions = {name: toolchain.packages[name] for name in packages if name in toolchain.packages}
    if backend.plugin:
        versions[backend.plugin.name] = backend.plugin.version
    if toolchain.commit:
        versions["ExecuTorch commit"] = toolchain.commit + (
            ", with edits" if toolchain.changes_digest else ""
        )
    versions |= {
        "Python": toolchain.python_version,
        "System": f"{platform.system()} {platform.machine()}",
        "CPU": reproduction.machine.cpu_model,
    }
    template = templates().get_template("report.md.jinja")
    text = template.render(
        title=title(case, plan, draft),
        case=case,
        finding=plan.finding,
        reproduction=reproduction,
        has_users_code=draft.user != UserCode(),
        needs=", ".join(["torch", f"executorch[{extra}]" if extra else "executorch", *draft.needs]),
        script=runner_of(case.target).script,
        ending=describe_ending(reproduction.run).partition(" (")[0],
        output=_excerpt(reproduction),
        versions=versions,
    )
    without_home = re.sub(rf"(?<![\w/.]){re.escape(str(Path.home()))}/", "~/", text)
    (draft.folder / REPORT).write_text(redact(without_home), encoding="utf-8")


def _excerpt(reproduction: Reproduction) -> str:
    output = reproduction.run.output.replace(f"{reproduction.draft.folder}/", "")
    output = re.sub(r'File "[^"]*/(site|dist)-packages/', 'File "', output).replace("```", "'''")
    lines = [line[:_LINE_CHARACTERS] for line in output.strip().splitlines() if line.strip(" ^~")]
    lines = [line for line in lines if not line.startswith("Extension modules:")]
    if len(lines) > 2 * _OUTPUT_LINES:
        lines = [*lines[:_OUTPUT_LINES], "...", *lines[-_OUTPUT_LINES:]]
    return "\n".join(lines)
