"""Times history at ten times the usual size: 3,650 runs of 50 cases, with 20 million layer rows.

    python benchmarks/history.py

One run is recorded for real. The others are its rows shifted back in time, in the files that merging leaves.
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb

from etdrift import results
from etdrift.case import Case, ModelSpec, Source, SourceKind, Target
from etdrift.digests import digest
from etdrift.history import schema
from etdrift.history.merging import FAN_IN, ROW_GROUP_ROWS
from etdrift.history.recording import RunRequest, begin_run
from etdrift.history.store import Store
from etdrift.vocabulary import Backend, BuildStage, LayerStatus, RunnerName, Stage, Trigger

RUNS = (365, 3650)
CASES = 50
LAYERS = 110
LARGE_RUN_CASES = 600
HOURS_APART = 24
REPEATS = 3


def planned(count: int) -> list[Case]:
    source = Source(SourceKind.ZOO, "ffn")
    return [
        Case(
            "nightly", Path(), ModelSpec(f"model{n // 5}", source), Target(f"target{n % 5}", Backend.XNNPACK)
        )
        for n in range(count)
    ]


def measured(case: Case, release: int) -> results.CaseResult:
    """Every release changes every value."""
    seed = digest(str(case.key), str(release))
    sqnr = 40 + int(seed[:2], 16) / 256
    packages = {f"package{n}": "1.0" for n in range(200)} | {"executorch": f"1.{release}.0"}
    layers = (
        results.LayerRow(
            n,
            f"blocks.{n}",
            "linear",
            LayerStatus.PASS,
            digest=digest(seed, str(n)),
            float_sqnr_db=sqnr + math.sin(n),
        )
        for n in range(LAYERS)
    )
    return results.CaseResult(
        results.ToolchainFacts("current", Path("python"), "3.11", packages),
        results.MachineFacts("host", "CPU", "avx2"),
        results.Identity("weights", "inputs", "calibration", "code"),
        figures=results.Figures(RunnerName.HOST, seed, 10_000, seed, LAYERS, 1, 100, 0),
        stages_done=frozenset(Stage),
        outputs=tuple(
            results.OutputRow("forward", n, "logits", "float32", seed, 120.0, sqnr) for n in range(4)
        ),
        layers=tuple(layers),
        builds=tuple(results.BuildRow(n, n, stage, seed) for n in (1, 2) for stage in BuildStage),
        operators=tuple(results.OperatorRow(f"op{n}", 10, 0) for n in range(10)),
        seconds=dict.fromkeys(Stage, 1.0),
    )


def record(store: Store, cases: Sequence[Case], release: int) -> float:
    """Seconds to open the run, judge and write every case, and close it."""
    start, making = time.perf_counter(), 0.0
    with begin_run(store, RunRequest("nightly", store.path, Trigger.SCHEDULE, cases)) as run:
        for case in cases:
            began = time.perf_counter()
            result = measured(case, release)
            making += time.perf_counter() - began
            run.record(case, result)
    return time.perf_counter() - start - making


def add_past(store: Store, runs: int) -> None:
    (original,) = (path.stem for path in store.tables.glob("cases/0-*"))
    connection = duckdb.connect()
    age = 1
    while age < runs:
        left = runs - age
        level = 2 if left % FAN_IN**2 == 0 else 1 if left % FAN_IN == 0 else 0
        ages = range(age, age + FAN_IN**level)
        for table in schema.TABLES:
            if (source := store.table_file(table, original)).exists():
                order = "ORDER BY model, target, case_id" if table in schema.CASE_TABLES else ""
                connection.execute(
                    f"COPY (SELECT t.* REPLACE ({_shifted(table, level)}) "
                    f"FROM '{source}' t, range({ages.start}, {ages.stop}) ages(age) {order}) "
                    f"TO '{store.table_file(table, f'{level}-past-{age}')}' "
                    f"(COMPRESSION zstd, ROW_GROUP_SIZE {ROW_GROUP_ROWS})"
                )
        age = ages.stop


def _shifted(table: str, level: int) -> str:
    hours = f"age * {HOURS_APART}"
    shifts = {
        "level": f"{level}::BIGINT",
        "run_id": "printf('2000-%05d', 99999 - age)",
        **{name: f"{name} - {hours} * 3600000000000" for name in ("case_id", "standing_id", "measured_id")},
        **{name: f"{name} - to_hours({hours})" for name in ("started_at", "written_at")},
    }
    if table == "layers":  # an upgrade every month
        shifts |= {"digest": "digest[:60] || (age // 30)", "float_sqnr_db": "float_sqnr_db + sin(age // 30)"}
    return ", ".join(f"{value} AS {name}" for name, value in shifts.items() if name in schema.columns(table))


def command_seconds(store: Store, *arguments: str) -> float:
    command = [sys.executable, "-m", "etdrift", *arguments, "--store", str(store.path)]
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return min(times)


def large_run(folder: Path) -> tuple[float, float]:
    store, cases = Store.create(folder), planned(LARGE_RUN_CASES)
    record(store, cases, release=0)
    return record(store, cases, release=1), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # First, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            seconds, megabytes = fresh.submit(large_run, Path(folder) / "large").result()
        print(f"{LARGE_RUN_CASES} changed cases: {seconds:.1f} s, {megabytes:.0f} MB")
        for runs in RUNS:
            store, cases = Store.create(Path(folder) / str(runs)), planned(CASES)
            record(store, cases, release=0)
            add_past(store, runs)
            print(f"{runs:,} runs, {runs * CASES * LAYERS:,} layer rows")
            figures = {
                "trend --layer": command_seconds(store, "trend", "model3", "target2", "--layer", "blocks.50"),
                "show": command_seconds(store, "show"),
                f"record and triage {CASES} unchanged cases": min(
                    record(store, cases, 0) for _ in range(REPEATS)
                ),
                f"record and triage {CASES} changed cases": min(
                    record(store, cases, n + 1) for n in range(REPEATS)
                ),
            }
            for name, seconds in figures.items():
                print(f"  {name}: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
