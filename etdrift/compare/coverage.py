"""Verdicts on whether a check had anything to look at."""

from collections.abc import Iterator

from etdrift.compare.measurements import Built
from etdrift.findings import Finding, unchecked
from etdrift.vocabulary import Backend, CheckName, Stage

SHIPPED_PROGRAM = unchecked(
    CheckName.LAYERS,
    "shipped program",
    "a shipped program is not built here: its layers and its build's determinism are not checked",
    Stage.LOWER,
)


def judge_delegation(backend: Backend, built: Built) -> Iterator[Finding]:
    if not built.partitions:
        message = f"the partitioner delegated nothing, so this case tests CPU kernels and not {backend}"
        yield unchecked(CheckName.DELEGATION, "no delegate", message, Stage.PARTITION)
