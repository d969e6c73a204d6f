"""Times history at ten times the usual size: 3,650 runs of 50 cases, with 20 million layer rows.

    python benchmarks/history.py [FOLDER]

One run is recorded for real. The others are its rows shifted back in time, in the files that merging leaves.
It also times the report and the site of 500 cases with a year of history. FOLDER keeps those and the stores.
"""

import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from etdrift import results
from etdrift.case import Case, ModelSpec, Source, Target
from etdrift.history.analysis.baselines import BaselineFinder
from etdrift.history.analysis.judge import Judge
from etdrift.history.recording import RunRequest, begin_run
from etdrift.history.storage import schema
from etdrift.history.storage.compaction import FAN_IN, ROW_GROUP_ROWS
from etdrift.history.storage.database import Database
from etdrift.history.storage.rows import Owner
from etdrift.history.storage.store import Store
from etdrift.history.storage.views import file_list
from etdrift.support.digests import digest
from etdrift.support.git import Checkout
from etdrift.vocabulary import BuildStage, Check, LayerStatus, Stage, Trigger

RUNS = (365, 3650)
CASES = 50
LAYERS = 110
LARGE_RUN_CASES = 500
HOURS_APART = 24
REPEATS = 3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def planned(count: int) -> list[Case]:
    source = Source("zoo", "ffn")
    return [
        Case("nightly", Path(), ModelSpec(f"model{n // 5}", source), Target(f"target{n % 5}", "xnnpack"))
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
            sqnr_db=130 - n / 10,
            local_sqnr_db=135 + math.sin(n * sqnr),
            float_sqnr_db=sqnr + math.sin(n),
            limit_db=90,
        )
        for n in range(LAYERS)
    )
    return results.CaseResult(
        results.ToolchainFacts("current", Path("python"), "3.11", packages),
        results.MachineFacts("host", "CPU", "avx2"),
        results.Identity("weights", "inputs", "calibration", "code"),
        figures=results.Figures(
            "host", seed, 10_000, seed, LAYERS, 1, 100, 0, sram_bytes=4096, latency_ms=sqnr
        ),
        stages_done=frozenset(Stage),
        checks_done=dict.fromkeys(Check),
        outputs=tuple(
            results.OutputRow("forward", n, "logits", "float32", seed, 120.0, sqnr) for n in range(4)
        ),
        layers=tuple(layers),
        builds=tuple(results.BuildRow(n, n, stage, seed) for n in (1, 2) for stage in BuildStage),
        operators=tuple(results.OperatorRow(f"op{n}", 10, 0) for n in range(10)),
        seconds=dict.fromkeys(Stage, 1.0),
    )


def record(store: Store, cases: Sequence[Case], release: int) -> Cost:
    """Opens a run, judges and writes every case, and closes it."""
    outcomes = [measured(case, release) for case in cases]
    start, cpu_start = time.perf_counter(), time.process_time()
    with begin_run(
        store, RunRequest("nightly", store.path, Trigger.SCHEDULE, cases, whole_suite=True)
    ) as run:
        for case, result in zip(cases, outcomes, strict=True):
            run.record(case, result)
    return spent(start, cpu_start)


def triage(store: Store, cases: Sequence[Case], release: int) -> Cost:
    """The share of `record` that reads history: finds what each case is compared with, and judges it."""
    outcomes = [measured(case, release) for case in cases]
    start, cpu_start = time.perf_counter(), time.process_time()
    with closing(Database(store, frugal=True)) as database:
        keys = [case.key for case in cases]
        finder = BaselineFinder(database, "nightly", keys, {}, time.time_ns(), gate=False)
        judge = Judge(finder, Checkout(), datetime.now(UTC), aside=False)
        for case, result in zip(cases, outcomes, strict=True):
            record, _ = judge.judge(Owner(time.time_ns(), "new", *case.key), case, result)
            assert record.findings, "an upgrade that changes every value is a finding"
    return spent(start, cpu_start)


def spent(start: float, cpu_start: float) -> Cost:
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Cost(time.perf_counter() - start, time.process_time() - cpu_start, megabytes)


def add_past(store: Store, runs: int) -> None:
    originals = {table: sorted((store.tables / table).glob("0-*")) for table in schema.TABLES}
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    age = 1
    while age < runs:
        left = runs - age
        level = 2 if left % FAN_IN**2 == 0 else 1 if left % FAN_IN == 0 else 0
        ages = range(age, age + FAN_IN**level)
        for table in schema.TABLES:
            if sources := originals[table]:
                order = "ORDER BY model, target, case_id" if table in schema.CASE_TABLES else ""
                connection.execute(
                    f"COPY (SELECT t.* REPLACE ({_shifted(table, level)}) "
                    f"FROM read_parquet({file_list(sources)}) t, "
                    f"range({ages.start}, {ages.stop}) ages(age) {order}) "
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
        # An upgrade every month.
        "environment": "if(age < 30, environment, environment[:60] || (age // 30))",
        "version": "if(age < 30 OR package <> 'executorch', version, printf('0.%d.0', 200 - age // 30))",
        "float_sqnr_db": "float_sqnr_db + sin(age // 30)",
        "latency_ms": "latency_ms + sin(age)",
    }
    if table == "layers":
        shifts["digest"] = "digest[:60] || (age // 30)"
    return ", ".join(f"{value} AS {name}" for name, value in shifts.items() if name in schema.columns(table))


def command(store: Store, *arguments: str) -> Cost:
    start = time.perf_counter()
    line = [sys.executable, "-m", "etdrift", *arguments, "--store", str(store.path)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"this failed: {' '.join(line)}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a new process, so that one step's peak memory is not counted in the next one's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def made_store(folder: Path, runs: int, cases: Sequence[Case]) -> Store:
    store = Store.create(folder / f"{runs}x{len(cases)}")
    apart(record, store, cases, 0)
    apart(add_past, store, runs)
    print(f"{runs:,} runs of {len(cases)} cases, {runs * len(cases) * LAYERS:,} layer rows")
    return store


def show(name: str, costs: Iterable[Cost]) -> None:
    best = min(costs)
    print(
        f"  {name}: {best.seconds:.2f} s, {best.cpu_seconds:.2f} s of CPU, {best.megabytes:.0f} MB",
        flush=True,
    )


def time_long_history(folder: Path, runs: int) -> None:
    cases = planned(CASES)
    store = made_store(folder, runs, cases)
    trend = ("trend", "model3", "target2", "--layer", "blocks.50")
    show("trend --layer", (command(store, *trend) for _ in range(REPEATS)))
    latest = "SELECT model, target, float_sqnr_db FROM latest"
    show("sql, the latest results", (command(store, "sql", latest) for _ in range(REPEATS)))
    show("trend", (command(store, *trend[:3]) for _ in range(REPEATS)))
    show("show", (command(store, "show") for _ in range(REPEATS)))
    show("triage, all changed", (apart(triage, store, cases, 1) for _ in range(REPEATS)))
    show("triage, writing and maintenance", [apart(record, store, cases, 1)])


def time_large_run(folder: Path) -> None:
    cases, page = planned(LARGE_RUN_CASES), folder / "report.html"
    store = made_store(folder, RUNS[0], cases)
    site = ("report", "--site", str(folder / "site"))
    show("report --site", [command(store, *site)])
    print(
        f"  the site's size: {sum(file.stat().st_size for file in (folder / 'site').rglob('*')) / 1e6:.0f} MB"
    )
    apart(record, store, cases, 0)
    show("report --site, after a quiet night", [command(store, *site)])
    show("triage, writing and maintenance", [apart(record, store, cases, 1)])
    show("report --site, after a night that changed every case", [command(store, *site)])
    show("report", (command(store, "report", "--output", str(page)) for _ in range(REPEATS)))
    print(f"  the report's size: {page.stat().st_size / 1e6:.1f} MB")
    runs, series = (max((folder / "site" / name).glob("*.html")) for name in ("runs", "series"))
    time_pages([page, folder / "site/index.html", folder / "site/determinism.html", series, runs])


def time_pages(pages: Sequence[Path]) -> None:
    """Until everything that the page opens with is drawn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for page in pages:
            times = []
            for _ in range(REPEATS):
                tab = browser.new_page()
                tab.goto(page.absolute().as_uri())
                times.append(
                    tab.wait_for_function(
                        "() => document.body.dataset.state && performance.now()"
                    ).json_value()
                )
                tab.close()
            print(f"  Chromium opens {page.parent.name}/{page.name}: {min(times) / 1000:.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        for runs in RUNS:
            time_long_history(folder, runs)
        time_large_run(folder)


if __name__ == "__main__":
    main()
