"""What firmware must know of an exported program, and what is not known of it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from etdrift import __version__
from etdrift.case import Case
from etdrift.exports.contents import PROGRAM, MethodFiles
from etdrift.findings import Kind
from etdrift.history.analysis.drift import worst
from etdrift.history.analysis.observation import check_rows
from etdrift.history.storage.redaction import redact
from etdrift.pte.reader import read_program
from etdrift.registry.backends import backend_of
from etdrift.registry.runners import RUNNERS, Capability
from etdrift.results import CaseResult
from etdrift.support.digests import file_digest

_MEMORY = ("pte_bytes", "planned_bytes", "sram_bytes", "flash_bytes", "memory_mode")
_FIGURES = ("npu_cycles", "npu_cycles_estimated", "metric_name", "metric_eager", "metric_runtime")


def manifest(
    case: Case, result: CaseResult, methods: Mapping[str, MethodFiles], folder: Path
) -> dict[str, Any]:
    """`folder` has all the other files."""
    assert result.toolchain
    packages, figures = result.toolchain.packages, vars(result.figures)
    names = ("executorch", "torch", "torchao", *backend_of(case.target).packages)
    declared = read_program(folder / PROGRAM).methods
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return {
        "model": case.model.name,
        "target": case.target.name,
        "versions": {"etdrift": __version__, **{name: packages[name] for name in names if name in packages}},
        "sha256": {path.relative_to(folder).as_posix(): file_digest(path) for path in files},
        "methods": {
            name: {**asdict(each), "arena_bytes": list(declared[name].arenas.values())}
            for name, each in methods.items()
        },
        "memory": {name: figures[name] for name in _MEMORY},
        "kernels": sorted({name for method in declared.values() for name in method.kernel_calls}),
        "delegates": sorted({each.backend for method in declared.values() for each in method.delegates}),
        "runner": result.figures.runner,
        "figures": {
            "float_sqnr_db": _finite(worst([row.float_sqnr_db for row in result.outputs])),
            **{name: _finite(figures[name]) for name in _FIGURES},
        },
        "passed": [row.name for row in check_rows(case, result) if row.ran],
        "not_checked": [redact(each) for each in dict.fromkeys(_not_checked(case, result))],
    }


def _not_checked(case: Case, result: CaseResult) -> Iterator[str]:
    runner = RUNNERS[result.figures.runner or ""]
    if not runner.has(Capability.EXTERNAL):
        yield f"no FVP or board has run the program: the vectors' outputs are those of {runner.name}"
    reasons = [f"{row.name}: {row.reason}" for row in check_rows(case, result) if row.reason]
    yield from reasons
    gaps = (each.message for each in result.findings if each.kind is Kind.UNCHECKED)
    yield from (each for each in gaps if not any(each in reason for reason in reasons))
    yield "drift: the case was not compared with its history"


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so those become text."""
    return str(value) if isinstance(value, float) and value - value != 0 else value
