"""The causes of a change: what a case ran under, and which of that differs between two of its records."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etdrift import __version__
from etdrift.case import Case
from etdrift.findings import Kind
from etdrift.history.storage.definitions import to_json
from etdrift.history.storage.records import CaseRecord
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FindingRow, SeriesParts
from etdrift.history.storage.upgrades import as_first_released, released_backend_options
from etdrift.registry.plugins import SOURCE_SUFFIX, plugin_causes
from etdrift.results import BuildRow, CaseResult
from etdrift.support.digests import digest, etdrift_digest, file_digest
from etdrift.support.git import Checkout
from etdrift.vocabulary import BuildStage, Stage

# These move with every commit to the user's repository, whatever it touches.
SUITE_CAUSES = ("suite commit", "suite's uncommitted changes")
ETDRIFT, ETDRIFT_SOURCE = "etdrift", f"etdrift{SOURCE_SUFFIX}"
SOURCE_FILE = "the file "
NOTHING = "nothing"
# The packages that compute, which are named first and always.
MAIN_PACKAGES = ("executorch", "torch", "torchao", "ethos-u-vela", "tosa-tools", "numpy")
# An upgrade moves dozens of others. The `packages` view has them all.
_OTHER_PACKAGES_SHOWN = 3
_USERS_CODE = ("pass ", "quantize ", "lower ")
_PART_NAMES = {
    "weights_digest": "weights",
    "inputs_digest": "inputs",
    "calibration_digest": "calibration data",
    "code_digest": "model's code",
    "target_digest": "target's options",
}


def causes_of(case: Case, result: CaseResult, checkout: Checkout) -> dict[str, str]:
    """The versions and digests that could explain a change. Packages are stored apart, once for a run."""
    toolchain = result.toolchain
    settings = (
        case.checks,
        case.tolerances,
        as_first_released(case.limits),
        as_first_released(case.drift),
        case.determinism,
        case.timeout,
        *(["allow_idle_target"] if case.allow_idle_target else []),
        *([case.check_options] if case.check_options else []),
        *([board] if (board := case.target.options.get("board_memory")) else []),
    )
    # What is no part of the series: the fields that etdrift's own defaults fill in, and the IR's check.
    options = (
        case.target.quantization and as_first_released(case.target.quantization),
        *released_backend_options(case.target.options),
        *([] if case.target.check_ir_validity is None else [case.target.check_ir_validity]),
    )
    found = {
        ETDRIFT: __version__,
        ETDRIFT_SOURCE: etdrift_digest(),
        "CPU": result.machine.cpu_model,
        "CPU flags": digest(*sorted(result.machine.cpu_flags.split())),
        "checks and limits": digest(to_json(settings)),
        "target settings": digest(to_json(options)),
        **dict(zip(SUITE_CAUSES, (checkout.commit, checkout.changes_digest), strict=True)),
        "Python": toolchain and toolchain.python_version,
        "toolchain commit": toolchain and toolchain.commit,
        "toolchain's uncommitted changes": toolchain and toolchain.changes_digest,
    }
    # "none" is a value, so that a checkout that becomes dirty counts as a change even if the case errs.
    own = {name: value if isinstance(value, str) else "none" for name, value in found.items()}
    source = Path(case.model.source.location)
    if source.is_absolute() and source.suffix == ".py":
        with suppress(OSError):
            own[SOURCE_FILE + source.name] = file_digest(source)
    return own | plugin_causes(case) | {redact(name): redact(value) for name, value in result.causes.items()}


@dataclass(frozen=True)
class Changes:
    causes: tuple[str, ...]  # such as "executorch 1.5.1 -> 1.6.0"
    first_stage: BuildStage | None  # the first whose digest differs

    @property
    def by_the_user(self) -> bool:
        """Whether the model, the target or their code was edited."""
        return any(each in _PART_NAMES.values() or each.startswith(_USERS_CODE) for each in self.causes)

    @property
    def cause(self) -> str:
        return ", ".join(self.causes) or NOTHING

    def __str__(self) -> str:
        return describe_cause(self.cause, self.first_stage)


def describe_cause(cause: str, first_stage: BuildStage | None) -> str:
    return f"{cause}; the build first differs at {first_stage}" if first_stage else cause


def what_changed(before: CaseRecord, after: CaseRecord) -> Changes:
    causes = edited_parts(before.row.parts, after.row.parts)
    if differ(*(runners := (before.row.figures.runner, after.row.figures.runner))):
        causes.append(_change("runner", *runners))
    # A case that stopped early has no packages or causes on record.
    if before.packages and after.packages:
        causes += _package_changes(before.packages, after.packages)
    if before.causes and after.causes:
        both_ran = bool(before.row.figures.runner and after.row.figures.runner)
        shared = before.causes.keys() & after.causes
        moved = {name for name in shared if before.causes[name] != after.causes[name]}
        upgrade = moved & {ETDRIFT, ETDRIFT_SOURCE}
        # Another version of etdrift may record other causes, so then only those of both count.
        names = before.causes.keys() | after.causes.keys() if both_ran and not upgrade else shared
        # A package's version says it all. Its source is named only if it changed under the same version.
        names -= {name for name in names if name.endswith(SOURCE_SUFFIX)} - moved
        names -= {name + SOURCE_SUFFIX for name in moved} | ({ETDRIFT} - moved)
        if upgrade and not other_bits(before, after):
            names -= {*SUITE_CAUSES}  # the commit that brought the upgrade changed nothing else of this case
        # A file changes with every model in it, so it counts only where the model's own digests are missing.
        unloaded = any(_did_not_load(each) for each in (before, after))
        causes += [
            _change(name, before.causes.get(name), after.causes.get(name))
            for name in sorted(names)
            if before.causes.get(name) != after.causes.get(name)
            and (unloaded or not name.startswith(SOURCE_FILE))
        ]
    return Changes(tuple(dict.fromkeys(causes)), first_differing_stage(before.builds, after.builds))


def other_bits(before: CaseRecord, after: CaseRecord) -> bool:
    """Whether the program or its outputs are known to differ."""
    old, new = before.row.figures, after.row.figures
    return differ(old.pte_digest, new.pte_digest) or differ(old.output_digest, new.output_digest)


def new_check_cause(finding: FindingRow, before: CaseRecord, after: CaseRecord) -> str | None:
    """If the earlier run's etdrift had no check for the finding, a cause that says so."""
    old, now = (each.causes.get(ETDRIFT) for each in (before, after))
    data = finding.data
    if finding.kind is Kind.CHECK_FAILED and data.new_in and all(c.name != data.check for c in before.checks):
        old = "0"  # a checkout may lack a check of the release that it names
    if old is None or now is None or _release(old) >= _release(now) or finding.kind.traits.unsteady:
        return None
    if finding.kind is Kind.UNCHECKED and any(each.name == data.check and each.ran for each in before.checks):
        return None  # the check ran before and is now lost, which every release reports
    others = [each for each in what_changed(before, after).causes if not each.startswith(f"{ETDRIFT} ")]
    if data.new_in and _release(old) < _release(data.new_in):
        also = f"; also changed: {', '.join(others)}" if others else ""
        return f"the check is new in etdrift {data.new_in}, and the fault may be older{also}"
    same_program = before.row.figures.pte_digest == after.row.figures.pte_digest
    if same_program and finding.kind.traits.check and not others:
        return f"the check is new since etdrift {old}, and the program is the same"
    return None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _did_not_load(record: CaseRecord) -> bool:
    return any(each.stage is Stage.LOAD and each.kind.traits.unfinished for each in record.findings)


def differ(before: object, after: object) -> bool:
    """Whether both were measured, and differ."""
    return None not in (before, after) and before != after


def delta_db(before: float, after: float) -> float:
    return 0.0 if before == after else after - before  # infinity less infinity is NaN


def edited_parts(before: SeriesParts, after: SeriesParts) -> list[str]:
    pairs = {name: (getattr(before, part), getattr(after, part)) for part, name in _PART_NAMES.items()}
    return [name for name, (old, new) in pairs.items() if differ(old, new)]


def first_differing_stage(before: Sequence[BuildRow], after: Sequence[BuildRow]) -> BuildStage | None:
    old, new = ({row.stage: row.digest for row in rows if row.attempt == 1} for rows in (before, after))
    return next(
        (stage for stage in BuildStage if stage in old.keys() & new and old[stage] != new[stage]), None
    )


def _package_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    others = sorted(changed.difference(MAIN_PACKAGES))
    shown = [name for name in MAIN_PACKAGES if name in changed]
    if len(others) <= _OTHER_PACKAGES_SHOWN:
        shown, others = shown + others, []
    described = [_change(name, before.get(name), after.get(name)) for name in shown]
    rest = "other packages" if shown else "packages other than torch and ExecuTorch"
    return described + ([f"{len(others)} {rest}"] if others else [])


def _change(name: str, before: str | None, after: str | None) -> str:
    return f"{name} {_short(before)} -> {_short(after)}"


def _short(value: str | None) -> str:
    if value is None:
        return "none"
    return value[:8] if re.fullmatch(r"[0-9a-f]{32,}", value) else value
