"""Made-up cases and results, and a way to record them night by night."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from etdrift.case import Case, ModelSpec, Source, Target, ToolchainSpec
from etdrift.findings import Finding, Kind
from etdrift.history.queries.summary import CaseSummary, RunSummary, read_run
from etdrift.history.queries.user_sql import ask
from etdrift.history.recording import RunRequest, begin_run
from etdrift.history.storage.runs import reading
from etdrift.history.storage.store import Store
from etdrift.results import (
    BuildRow,
    CaseResult,
    Figures,
    Identity,
    LayerRow,
    MachineFacts,
    OperatorRow,
    OutputRow,
    ToolchainFacts,
)
from etdrift.support.digests import digest
from etdrift.vocabulary import BuildStage, Check, CheckName, LayerStatus, Stage, Trigger

LAYERS = ("stem", "blocks.0.act", "head")
MISMATCH = Finding(
    Kind.MISMATCH, Stage.RUN, "layer blocks.0.act (gelu): local SQNR 74.0 dB, limit 90", LAYERS[1]
)
NO_NETWORK = Finding(Kind.ERROR, Stage.LOAD, "the hub cannot be reached", code="OSError", machine_fault=True)


def case(model: str = "ffn", target: str = "xnnpack-int8", toolchain: str = "current", **fields: Any) -> Case:
    spec = ModelSpec(model, Source("zoo", "ffn"))
    return Case(
        "nightly", Path("/suite"), spec, Target(target, "xnnpack"), ToolchainSpec(toolchain), **fields
    )


def result(
    *findings: Finding, db: float = 40.0, release: str = "1.6.0", weights: str = "a", **figures: Any
) -> CaseResult:
    """Another `db` is another quantizer: it changes the build, and the values from the second layer on."""
    program = f"program {db}".encode()
    failing = {finding.layer for finding in findings}
    layers = [
        LayerRow(
            position,
            name,
            "linear",
            LayerStatus.FAIL if name in failing else LayerStatus.PASS,
            digest=digest(name, weights, str(db if position else "")),
            sqnr_db=120.0,
            local_sqnr_db=74.0 if name in failing else 130.0,
            float_sqnr_db=db if position else 50.0,
        )
        for position, name in enumerate(LAYERS)
    ]
    stages = {BuildStage.EXPORT: weights, BuildStage.QUANTIZE: str(db), BuildStage.PROGRAM: str(db)}
    measured = Figures(
        "host",
        digest(program),
        10_000,
        digest(weights, str(db)),
        len(layers),
        1,
        5,
        0,
        planned_bytes=4096,
    )
    return CaseResult(
        ToolchainFacts("current", Path("/python"), "3.11.9", {"executorch": release, "torch": "2.15.0"}),
        MachineFacts("bench", "Made-up CPU", "avx2 fma"),
        Identity(weights, "inputs", "calibration", "code"),
        figures=replace(measured, **figures),
        findings=findings,
        stages_done=frozenset(Stage),
        checks_done=dict.fromkeys((*Check, CheckName.EXPORT, CheckName.DELEGATION)),
        outputs=(OutputRow("forward", 0, "logits", "float32", digest(str(db)), 120.0, db, max_abs_err=0.01),),
        layers=tuple(layers),
        builds=tuple(BuildRow(n, n, stage, digest(value)) for n in (1, 2) for stage, value in stages.items()),
        operators=(OperatorRow("aten.linear", 5, 0), OperatorRow("aten.gelu", 0, figures.get("cpu_ops", 0))),
        seconds={"export": 1.0, "run": 0.5},
        artifacts={"program.pte": program, "log.txt": b"a log\n"},
    )


def unloaded(*findings: Finding, release: str = "1.6.0") -> CaseResult:
    healthy = result(release=release)
    return CaseResult(healthy.toolchain, healthy.machine, findings=findings)


def request(store: Store, cases: Sequence[Case], **options: Any) -> RunRequest:
    return RunRequest(cases[0].suite, store.path, Trigger.CLI, cases, **options)


def record_run(store: Store, results: Sequence[tuple[Case, CaseResult]], **options: Any) -> RunSummary:
    with begin_run(store, request(store, [planned for planned, _ in results], **options)) as run:
        for planned, outcome in results:
            run.record(planned, outcome)
    return read_run(store, run.run_id)


def night(store: Store, outcome: CaseResult, planned: Case | None = None, **options: Any) -> CaseSummary:
    planned = planned or case()
    with begin_run(store, request(store, [planned], **options)) as run:
        return run.record(planned, outcome)


def query(store: Store, statement: str) -> list[tuple[Any, ...]]:
    with reading(store) as database:
        return list(ask(database, statement).rows)


def copy_of_format_1(path: Path) -> Store:
    """Three nights of ffn and cnn, which both fail from the second on. Never record this store again."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), path)
    return Store.open(path)
