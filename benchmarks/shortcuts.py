"""Measures what each shortcut saves: the CPU time of real builds with all of them, and with all but that one.

Each variant is a fork of this process. They all build the same case at the same time on one core, so that
whatever else the machine does slows them alike. The variant "nothing" shows what noise is left.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from multiprocessing.synchronize import Barrier
from pathlib import Path

import yaml

from etdrift.case import Case
from etdrift.registry.backends import backend_of
from etdrift.suite.loading import load_suite
from etdrift.worker.builder.building import Builder
from etdrift.worker.process import shortcuts, warmup
from etdrift.worker.process.isolation import isolated

MODELS = ["conv2d_plain", "keyword_spotter", "attention"]
TARGETS = ["xnnpack-fp32", "xnnpack-int8", "ethos-u55-128"]
BASELINE, REHEARSAL = "baseline", "rehearsal"


def build(case: Case) -> tuple[float, float, str]:
    """The CPU time until it is exported and until it is lowered, and the program's digest."""

    def cpu_seconds() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    gc.set_threshold(200_000)  # as in a worker
    gc.enable()
    started, builder = cpu_seconds(), Builder(case, Path(tempfile.mkdtemp(dir=case.folder)))
    builder.load()
    builder.export()
    exported = cpu_seconds() - started
    builder.quantize()
    digest = builder.lower().digest
    return exported, cpu_seconds() - started, digest


def variant(without: str, cases: Sequence[Case], barrier: Barrier, report: Callable[..., None]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Vela prints a summary of each build
    backends = {case.target.backend: backend_of(case.target) for case in cases}.values()
    for shortcut in {each: None for backend in backends for each in shortcuts.offered(backend)}:
        if shortcut.__name__ != without:
            shortcut()
    if without != REHEARSAL:
        for target in (each for backend in backends for each in backend.rehearsals):
            warmup.rehearse(target)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    try:
        for case in cases:
            barrier.wait()
            report((without, case, *isolated(partial(build, case))))
    except BaseException:
        barrier.abort()
        raise


def measure(cases: Sequence[Case]) -> None:
    offered = (each for case in cases for each in shortcuts.offered(backend_of(case.target)))
    names = [BASELINE, "nothing", REHEARSAL, *dict.fromkeys(each.__name__ for each in offered)]
    forks = multiprocessing.get_context("fork")
    barrier, reports = forks.Barrier(len(names)), forks.Queue()
    variants = [forks.Process(target=variant, args=(name, cases, barrier, reports.put)) for name in names]
    for each in variants:
        each.start()
    seconds: Counter[tuple[str, str]] = Counter()
    programs = set()
    for _ in range(len(names) * len(cases)):
        without, case, exported, lowered, digest = reports.get(timeout=900)
        programs.add((case.key, digest))
        for column in (case.target.name, "all"):
            seconds[without, column] += lowered
            seconds["export", column] += exported if without == BASELINE else 0
    if len(programs) != len(cases):
        sys.exit("a shortcut changed a program's bytes")

    def print_row(title: str, cell: Callable[[str], str]) -> None:
        print(f"{title:36}", *(f"{cell(column):>14}" for column in (*TARGETS, "all")))

    def share(name: str, less: int, column: str) -> str:
        return f"{seconds[name, column] / seconds[BASELINE, column] - less:.1%}"

    print_row("", str)
    print_row("With all shortcuts", lambda column: f"{seconds[BASELINE, column]:.1f} s")
    print_row("Of that, loading and exporting", partial(share, "export", 0))
    for name in names[1:]:
        print_row(f"Without {name}", partial(share, name, 1))


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for flatc
    gc.disable()
    warmup.import_what_all_need()
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "suite.yaml")
        suite.write_text(yaml.safe_dump({"models": [f"zoo:{name}" for name in MODELS], "targets": TARGETS}))
        cases = load_suite(str(suite)).cases()
        for case in cases:
            import_module(backend_of(case.target).implementation)
        measure(cases)


if __name__ == "__main__":
    main()
