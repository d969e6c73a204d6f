"""When two failures are the same failure, and when they have the same cause."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from etdrift.errors import RAISED_IN
from etdrift.findings import IN_THE_TOSA, Finding, Kind
from etdrift.history.storage.redaction import redact
from etdrift.history.storage.rows import FaultModelRow
from etdrift.hunts.sketch import Specimen
from etdrift.results import CaseResult
from etdrift.vocabulary import Stage

# An operator or a dtype that has no kernel, and says so.
_LACKING = re.compile(
    r"Missing out variants|Missing operator|0x14 is OperatorMissing|Unhandled dtype|is not in Core ATen opset"
    r"|is not Aten Canonical"
)
_LAYER = re.compile(r"^layer \S+: ")
_PLACE = re.compile(rf"{re.escape(RAISED_IN)}(\w+, [^:;)]+)")
_CHECK = re.compile(r"Check failed \(.*?\): ")  # these brackets hold a kernel's condition, which is the cause
# What differs between two models with one error.
_PARTICULARS = re.compile(
    r"\[[^\]]*\]|\([^()]*\)|\{[^{}]*\}"  # lists and shapes
    r"|%?\b\w+_(default|tensor|scalar)\w*|TOSA-\S+|\b[A-Z_]{2,}\b"  # nodes, and TOSA's names
    r"|`[^`]*`|torch\.\w+|\b\w*\d\w*\b"  # names, dtypes and numbers
)
_TELLING_WORDS = 14
_JOINED = "needs a neighbour"
# An NPU's compiler merges these into the operator beside them, so a fault in that shows with many operators.
_MERGED = {f"{_JOINED}: slice", f"{_JOINED}: join"}
_OTHER_TYPE = re.compile(r"it is (\w+)\[[^\]]*\] where it should be (\w+)\[")
# Inputs that a backend may fail to look out for. Each of its operators then raises in words of its own.
_ODD_INPUTS = {
    "integers": "no floats",
    "mask": "no floats",
    "channels_last": "channels_last",
    "dynamic shapes": "dynamic shapes",
    "shared weights": "shared weights",
}


@dataclass(frozen=True)
class Failure:
    """One finding of one generated model."""

    specimen: Specimen
    finding: Finding
    symptom: str  # equal for the same failure of any model

    @property
    def suspect(self) -> str | None:
        """The step that the finding names."""
        name = (self.finding.layer or "").partition(".")[0]
        return name if any(step.name == name for step in self.specimen.sketch.steps) else None

    @property
    def is_lacking(self) -> bool:
        return self.finding.kind is Kind.ERROR and bool(_LACKING.search(self.finding.message))

    @property
    def explains_itself(self) -> bool:
        """Errors, wrong shapes and builds that differ say their cause. Wrong numbers say where to look."""
        is_error = self.finding.kind is Kind.ERROR and not self.finding.details.fault_of
        return is_error or self.finding.kind is Kind.NONDETERMINISTIC_BUILD or bool(_wrong_type(self.finding))

    @property
    def culprit(self) -> str:
        """The operator that is wrong, or all of them if the finding names none."""
        ops = {step.name: step.op for step in self.specimen.sketch.steps}
        return ops[self.suspect] if self.suspect else " ".join(sorted(set(ops.values())))

    def conditions(self) -> set[str]:
        """Of a shrunk model: what its culprit needs in order to fail."""
        sketch = self.specimen.sketch
        own = [step for step in sketch.steps if self.suspect in (None, step.name)]
        found = sketch.traits().union(*map(sketch.traits_of, own))
        beside = {self.specimen.families[step.op] for step in sketch.steps if step not in own}
        return found | {f"{_JOINED}: {family}" for family in beside}

    def is_like(self, other: "Failure") -> bool:
        """Whether a smaller model still has this failure."""
        finding = self.finding
        # Quantizing and lowering merge layers, so the one that they name may move.
        stays = finding.kind is Kind.MISMATCH and finding.stage is Stage.RUN and self.suspect
        return other.symptom == self.symptom and (not stays or other.suspect == self.suspect)

    def has_cause_of(self, known: FaultModelRow, target: str) -> bool:
        """Both are shrunk. One cause may show under fewer or more conditions, but not under other ones."""
        if known.symptom != self.symptom:
            return not (self.is_lacking or known.lacking) and self._shows_otherwise(known, target)
        ours, theirs = self.conditions(), set(known.conditions)
        if self.explains_itself or (known.culprit, ours) == (self.culprit, theirs):
            return True
        # In a command stream, the neighbours only decide whether a compiler's mistake with an operator shows.
        if self.finding.details.fault_of and (self.suspect is None or known.culprit == self.culprit):
            return True
        if not (ours and theirs):  # it fails for some shapes, which says nothing of other faults
            return False
        if self.finding.details.fault_of and ours & theirs & _MERGED:
            return True
        if known.culprit == self.culprit:
            # A backend's mistake with an operator shows beside many others. A user's pass looks for one.
            if not known.yours:
                ours, theirs = ({each.partition(":")[0] for each in side} for side in (ours, theirs))
            return ours <= theirs or theirs <= ours
        # Operators of a family share their code.
        family = self.specimen.families.get
        ours, theirs = ({each.rpartition(".")[2] for each in side} for side in (ours, theirs))
        return ours == theirs and family(known.culprit, known.culprit) == family(self.culprit)

    def _shows_otherwise(self, known: FaultModelRow, target: str) -> bool:
        """Whether it is a further finding of the same model, or another error at the same odd input."""
        finding = self.finding
        # Where several operators must meet, even two backends that raise are likely to share the code.
        both_raise = known.kind is finding.kind is Kind.ERROR and len(known.operators) > 1
        if (known.target == target or both_raise) and self.specimen.sketch.features() == set(known.pattern):
            return True
        ours, theirs = (
            {*map(_ODD_INPUTS.get, each)} - {None} for each in (self.conditions(), known.conditions)
        )
        alike = (known.kind, known.stage, known.code) == (Kind.ERROR, finding.stage, finding.code)
        same_maker = known.target == target or finding.stage is Stage.RUN  # targets share the runtime
        return finding.kind is Kind.ERROR and alike and same_maker and bool(ours) and ours == theirs


def failures(specimen: Specimen, result: CaseResult, backend: str) -> Iterator[Failure]:
    return (Failure(specimen, finding, symptom) for finding, symptom in _with_symptoms(result, backend))


def symptoms(result: CaseResult, backend: str) -> set[str]:
    return {symptom for _, symptom in _with_symptoms(result, backend)}


def _with_symptoms(result: CaseResult, backend: str) -> Iterator[tuple[Finding, str]]:
    """A check that broke off shows no fault in the program itself."""
    on_cpu = {row.layer.partition(".")[0] for row in result.fallbacks}
    for finding in result.failures:
        if finding.kind is not Kind.UNCHECKED and not finding.machine_fault:
            yield finding, redact(_symptom(finding, backend, on_cpu, result.figures.partitions != 0))


def _symptom(finding: Finding, backend: str, on_cpu: Collection[str], delegated: bool) -> str:
    if finding.kind is Kind.ERROR and not finding.details.fault_of:
        return error_symptom(finding.kind, finding.message)
    if finding.kind is Kind.NONDETERMINISTIC_BUILD:
        return f"{finding.kind} at {finding.stage}"
    code = (
        None if finding.kind is Kind.CRASH else finding.code
    )  # a corrupt heap ends in one signal or another
    # Who computed it, since several targets may share that.
    in_torch = finding.kind is Kind.MISMATCH and not (finding.details.fault_of or code == IN_THE_TOSA)
    if finding.stage in (Stage.EXPORT, Stage.QUANTIZE) or (finding.stage is Stage.LOWER and in_torch):
        maker = str(finding.stage)
    elif (finding.layer or "").partition(".")[0] in on_cpu or not delegated:
        maker, code = "the CPU's kernels", None if code == IN_THE_TOSA else code
    else:
        maker = IN_THE_TOSA if code == IN_THE_TOSA else finding.details.fault_of or backend
        code = None if code in (IN_THE_TOSA, "npu") else code
    return ": ".join(filter(None, (f"{finding.kind} in {maker}", code, _wrong_type(finding))))


def _wrong_type(finding: Finding) -> str | None:
    found = _OTHER_TYPE.search(finding.message) if finding.kind is Kind.MISMATCH else None
    return found and ("another shape" if found[1] == found[2] else f"{found[1]} for {found[2]}")


def error_symptom(kind: Kind, message: str) -> str:
    """An error's words and the function that raised it. Any other kind is known by its name alone."""
    if kind is not Kind.ERROR:
        return kind
    text = _LAYER.sub("", message)
    place = _PLACE.search(text)
    return f"error: {_gist(text.partition(RAISED_IN)[0])}" + (f" in {place[1]}" if place else "")


def _gist(message: str) -> str:
    """An operator that lacks a kernel is named late, and that name is the cause."""
    head = re.split(r"\n|[;.] ", message)[0]  # the rest follows from the first sentence
    head = _CHECK.sub(lambda check: re.sub(r"\W", " ", check[0]), head)
    for _ in range(3):  # brackets may be nested
        head = _PARTICULARS.sub(" ", head)
    operators = sorted(set(re.findall(r"\w+::\w+|aten\.\w+", message))) if _LACKING.search(message) else []
    return " ".join([*re.findall(r"[A-Za-z_]{2,}", head)[:_TELLING_WORDS], *operators])
