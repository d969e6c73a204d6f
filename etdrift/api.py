"""The public calls. A name that is imported `as` itself is public too: see `etdrift.__all__`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

import duckdb

from etdrift.advice import adviser
from etdrift.advice.result import Advice as Advice
from etdrift.compare.sensitivity import Goal
from etdrift.errors import EtdriftError as EtdriftError
from etdrift.errors import UserError
from etdrift.exports import exporter
from etdrift.exports.exporter import Export as Export
from etdrift.history.storage import views
from etdrift.history.storage.quarantine import quarantine_damaged
from etdrift.history.storage.store import Store, default_store
from etdrift.hunts.result import FaultReport as FaultReport
from etdrift.hunts.result import Hunt as Hunt
from etdrift.hunts.search import HuntOptions, hunt_and_notify
from etdrift.library.in_memory import VerifyOptions, in_memory_suite
from etdrift.library.result import CallFolder
from etdrift.library.result import CaseReport as CaseReport
from etdrift.library.result import CheckReport as CheckReport
from etdrift.library.result import FindingReport as FindingReport
from etdrift.library.result import LayerTensors as LayerTensors
from etdrift.library.result import Result as Result
from etdrift.library.result import VerificationError as VerificationError
from etdrift.pipeline.notifications import notified
from etdrift.pipeline.suite_run import RunOptions, run_cases, run_suite
from etdrift.pool.machine import default_jobs
from etdrift.report.files import ReportFiles
from etdrift.support.random_state import kept_random_state
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import FailOn

Location = str | os.PathLike[str]
Names = str | Iterable[str]
TargetLike = str | Mapping[str, Any]


@kept_random_state()
def verify(
    module: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    targets: TargetLike | Iterable[TargetLike] = "xnnpack-fp32",
    name: str | None = None,
    store: Location | None = None,
    jobs: int | None = None,
    tensors: bool = True,
    fail_on: Names = ("any", "skipped"),
    **options: Unpack[VerifyOptions],
) -> Result:
    """Runs every check on a module in memory, in worker processes.

    `module` is a `torch.nn.Module` or an `ExportedProgram`, and `args` and `kwargs` are its example.
    `options` are the keys of a factory, a target and the settings, as Python objects. History is written
    only to a `store`. `tensors=False` keeps those of the first wrong layer alone.
    """
    rule, jobs = _fail_on(fail_on), _jobs(jobs)
    folder = CallFolder()
    suite, cases = in_memory_suite(module, args, kwargs, targets, name, options, folder.path)
    taps = folder.taps if tensors else None
    run_options = RunOptions(suite.name, _path(store) or folder.store, jobs=jobs, taps=taps)
    return Result(run_cases(suite, cases, run_options), run_options, rule, folder)


@kept_random_state()
def run(
    suite: Location,
    *,
    models: Names = (),
    targets: Names = (),
    toolchains: Names = (),
    tags: Names = (),
    store: Location | None = None,
    against: Location | None = None,
    jobs: int | None = None,
    direct: bool = True,
    dask: str | None = None,
    resume: bool = False,
    fail_on: Names = "any",
    junit: Location | None = None,
    markdown: Location | None = None,
    tensors: bool = False,
) -> Result:
    """`etdrift run` as a function, with its flags as arguments. It prints nothing.

    It goes through Prefect only with `direct=False` or `dask`. `tensors=True` keeps those of every layer.
    """
    rule, files, folder = _fail_on(fail_on), ReportFiles(_path(junit), _path(markdown)), CallFolder()
    files.check_writable()
    if tensors and dask:
        raise UserError("`tensors` stay on the machine that made them, so it cannot go with `dask`")
    options = RunOptions(
        os.fspath(suite),
        _path(store) or default_store(),
        _names(models),
        _names(targets),
        _names(toolchains),
        _names(tags),
        _jobs(jobs),
        against=_path(against),
        resume=resume,
        dask=dask,
        taps=folder.taps if tensors else None,
    )
    if direct and not dask:
        summary = notified(run_suite, options)
    else:
        from etdrift.cli import execution

        execution.check_dask(dask)
        summary = execution.run_suite(options, direct=False)
    files.write(summary, Store.open(options.store))
    return Result(summary, options, rule, folder)


@kept_random_state()
def advise(
    suite: Location,
    *,
    model: str | None = None,
    target: str | None = None,
    toolchain: str | None = None,
    metric: float | None = None,
    float_sqnr_db: float | None = None,
    top1_agreement: float | None = None,
    time_budget: float = adviser.DEFAULT_SECONDS,
) -> Advice:
    """`etdrift advise` as a function, with its flags as arguments. It prints nothing."""
    return adviser.advise(
        os.fspath(suite), model, target, toolchain, Goal(float_sqnr_db, metric, top1_agreement), time_budget
    )


@kept_random_state()
def export(
    suite: Location,
    *,
    output: Location,
    model: str | None = None,
    target: str | None = None,
    toolchain: str | None = None,
    force: bool = False,
) -> Export:
    """`etdrift export` as a function, with its flags as arguments. It raises if the case fails."""
    folder = Path(output).expanduser().absolute()
    return exporter.export(os.fspath(suite), model, target, toolchain, folder, force)


@kept_random_state()
def hunt(
    suite: Location | None = None,
    *,
    targets: Names = (),
    minutes: float | None = None,
    seed: int | None = None,
    max_models: int | None = None,
    models: Names = (),
    toolchain: str | None = None,
    store: Location | None = None,
    jobs: int | None = None,
    direct: bool = True,
    dask: str | None = None,
) -> Hunt:
    """`etdrift hunt` as a function, with its flags as arguments. It prints nothing."""
    chosen = _names(models), _names(targets), _names(toolchain or ())
    run_options = RunOptions(
        os.fspath(suite or ""), _path(store) or default_store(), *chosen, jobs=_jobs(jobs), dask=dask
    )
    options = HuntOptions(run_options, minutes, seed, max_models)
    if direct and not dask:
        return hunt_and_notify(options)
    from etdrift.cli import execution

    execution.check_dask(dask)
    return execution.hunt(options, direct=False)


def connect(store: Location | None = None) -> duckdb.DuckDBPyConnection:
    """A connection of the caller's own, in memory, with the store's views. It blocks no run."""
    opened = Store.open(_path(store) or default_store(), read_only=True)
    connection = duckdb.connect()
    connection.execute(views.definitions(opened, quarantine_damaged(opened, thorough=False)))
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser().absolute()


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _jobs(jobs: int | None) -> int:
    if jobs is not None and jobs < 1:
        raise UserError(f"jobs is {jobs}; give 1 or more, or leave it out")
    return jobs or default_jobs()


def _fail_on(names: Names) -> frozenset[FailOn]:
    for name in _names(names):
        if name not in list(FailOn):
            raise UserError(f"fail_on has {name!r}; {suggestion(str(name), list(FailOn))}")
    return frozenset(map(FailOn, _names(names)))
