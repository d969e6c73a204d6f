"""A fork server's shortcuts must leave every program byte for byte what a plain process builds."""

import os
import subprocess

import psutil
import pytest
import torch
from torchao.quantization.pt2e.observer import HistogramObserver

from etdrift.pipeline.job import Job, run_job
from etdrift.pipeline.workers import Workers
from etdrift.pool.pool import HASH_SEEDS
from etdrift.protocol import Service
from etdrift.suite.loading import load_suite
from etdrift.support.digests import file_digest
from etdrift.worker.process import shortcuts
from tests.support import CASES, model, write_suite

BUILDS = {
    "corners.py:in_place_residual": ["xnnpack-int8", "xnnpack-fp32", "ethos-u55-128", "portable"],
    "corners.py:minimum_mask": ["xnnpack-int8", "tosa-fp"],
    "corners.py:late_operator": ["xnnpack-fp32"],
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    suite = write_suite(
        tmp_path_factory.mktemp("shortcuts"),
        models=[model(source, *targets) for source, targets in BUILDS.items()],
        targets=["portable"],
        checks=["outputs"],
    )
    return load_suite(str(suite)).cases()


@pytest.fixture(scope="module")
def workers(cases):
    workers = Workers()
    workers.warm_up(cases)
    yield workers
    workers.close()


@pytest.mark.journeys
def test_programs_are_those_of_a_plain_process(cases, workers, tmp_path):
    builds = [f"{case.model.name}:{case.target.name}" for case in cases]
    python = workers.toolchain(cases[0].toolchain).python
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PYTHONHASHSEED": str(HASH_SEEDS[0]), "OMP_NUM_THREADS": "1", "PATH": path}
    subprocess.run([python, CASES / "plain_build.py", *builds], cwd=tmp_path, env=environment, check=True)
    ours = {build: run_job(Job(case), workers) for build, case in zip(builds, cases, strict=True)}
    assert {build: result.figures.pte_digest for build, result in ours.items()} == {
        build: file_digest(tmp_path / f"{build}.pte") for build in builds
    }


def test_the_quick_search_of_a_histogram_finds_the_same_range(monkeypatch):
    def ranges():
        torch.manual_seed(0)
        for values in (
            torch.randn(5000),
            torch.randn(300).relu() ** 3,
            torch.rand(7),
            torch.randn(10**5).exp(),
        ):
            observer = HistogramObserver()
            observer(values)
            yield [float(each) for each in observer._non_linear_param_search()]

    plain, search = list(ranges()), HistogramObserver._non_linear_param_search
    monkeypatch.setattr(HistogramObserver, "_non_linear_param_search", search)  # so that it is put back
    shortcuts.search_histograms_quickly()
    assert HistogramObserver._non_linear_param_search is not search and list(ranges()) == plain


def shortcuts_in(child):
    """How many were taken, and the warm-ups that failed."""
    process = child.open(Service("importlib:import_module"), 60, "etdrift.worker.process.warmup")
    return process.shortcuts_taken(), process.failures()


def test_the_shortcuts_were_on_and_the_parent_has_one_thread(cases, workers):
    toolchain = workers.toolchain(cases[0].toolchain)
    with workers.pool.child(toolchain, environment=workers.environment(cases[0])) as child:
        assert shortcuts_in(child) == (7, {})
        assert psutil.Process(child.pid).parent().num_threads() == 1


def test_a_suite_can_turn_them_off(tmp_path):
    suite = write_suite(tmp_path, models=["zoo:attention"], targets=["portable"], shortcuts=False)
    (case,), workers = load_suite(str(suite)).cases(), Workers()
    try:
        with workers.pool.child(
            workers.toolchain(case.toolchain), environment=workers.environment(case)
        ) as child:
            assert shortcuts_in(child) == (0, {})
    finally:
        workers.close()
