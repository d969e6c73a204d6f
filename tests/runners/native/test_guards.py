"""Each guard of the native runner, against a kernel that is linked in to trip it."""

import os
import platform
import shlex

import psutil
import pytest

from etdrift.runners.native.installer import find_compiler
from etdrift.support.cores import ARM
from etdrift.support.user_cache import user_cache
from tests.support import CASES, breadth, model, planted, run_suite

PLANTED = {
    "into_a_neighbour": ("planned", {"fault": "write_past", "alone": False}),
    "past_the_arena": ("planned", {"fault": "write_past", "offset": 8192}),
    "past_an_output": ("callers", {"fault": "write_past", "offset": 3}),
    "before_an_output": ("callers", {"fault": "write_past", "offset": -257}),
    "reads_far": ("callers", {"fault": "read_past", "offset": 16}),
    "reads_as_xnnpack_may": ("callers", {"fault": "read_past", "offset": 15}),
    "planned_input": ("planned", {"fault": "write_input"}),
    "callers_input": ("callers", {"fault": "write_input"}),
    "unwritten": ("planned", {"fault": "skip_last"}),
    "aborts": ("planned", {"fault": "abort"}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, arm_tools):
    """With compilers first on PATH that link the planted kernel, into a cache of their own."""
    folder = tmp_path_factory.mktemp("guards")
    for compiler in map(find_compiler, {platform.machine(), ARM}):
        real, kernel = map(shlex.quote, map(str, (compiler.path, CASES / "planted_kernel.cpp")))
        wrapper = folder / compiler.path.name
        wrapper.write_text(f'#!/bin/sh\n[ $# = 1 ] && exec {real} "$@"\nexec {real} {kernel} "$@"\n')
        wrapper.chmod(0o755)
    (user_cache() / "runtimes").mkdir(parents=True, exist_ok=True)
    (folder / "runtimes").symlink_to(user_cache() / "runtimes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("ETDRIFT_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="module", params=["native", pytest.param("cortex-a53", marks=breadth)])
def ran(request, folder, tmp_path_factory):
    on_core = {"extends": "portable", "cpu": request.param}
    targets = [
        {"name": "planned", **on_core},
        {"name": "callers", "lower": f"{CASES}/planted.py:lower_with_callers_buffers", **on_core},
    ]
    models = [
        model("planted.py:poking", target, name=name, options=options, checks=["outputs", "bounds"])
        for name, (target, options) in PLANTED.items()
    ]
    expected = [planted("buffer_overflow", "uninitialized_read", "input_written", "mismatch", "crash")]
    return run_suite(tmp_path_factory.mktemp("ran"), models=models, targets=targets, expected=expected)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("into_a_neighbour", "buffer_overflow", "past the end of the result of planted::poke.out"),
        ("past_the_arena", "buffer_overflow", "a guard page past the end of arena 1, which has 512 bytes"),
        ("past_an_output", "buffer_overflow", "wrote bytes 259 to 260, past the end of output 0"),
        ("before_an_output", "buffer_overflow", "before the start of output 0"),
        ("reads_far", "buffer_overflow", "touched byte 272, a guard page past the end of output 0"),
        ("planned_input", "input_written", "planted::poke.out (instruction 0) wrote to input 0"),
        ("callers_input", "input_written", "wrote to input 0"),
        ("unwritten", "uninitialized_read", "the output, sample 0, has other values"),
        ("aborts", "crash", "SIGABRT"),
    ],
)
def test_a_planted_fault_is_named(ran, name, kind, words):
    (finding,) = ran.rows("findings", name, kind=kind)
    assert words in finding["message"] and finding["severity"] == "failure"


def test_an_overflow_that_spoils_nothing_is_the_only_failure(ran):
    outcomes = {row["name"]: row["outcome"] for row in ran.rows("checks", "into_a_neighbour")}
    assert (outcomes["outputs"], outcomes["bounds"]) == ("passed", "failed")


def test_xnnpacks_sixteen_bytes_may_be_read(ran):
    ran.assert_healthy("reads_as_xnnpack_may")


@pytest.mark.journeys  # it waits out its timeout
def test_a_hang_costs_its_check_alone_and_leaves_no_process(folder, tmp_path):
    keys = {"options": {"fault": "hang_on_poison"}, "timeout": 20, "checks": ["outputs", "bounds", "layers"]}
    target = {"name": "here", "extends": "portable", "runner": "native"}
    ran = run_suite(
        tmp_path, models=[model("planted.py:poking", "here", name="hangs", **keys)], targets=[target]
    )
    checks = {row["name"]: row for row in ran.rows("checks", "hangs")}
    assert "did not finish in time" in checks["bounds"]["reason"]
    assert [checks[name]["outcome"] for name in ("bounds", "outputs", "layers")] == [
        "not_run",
        "passed",
        "passed",
    ]
    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [each for each in commands if str(folder / "runners") in each]


def run_emulated(tmp_path, **options):
    keys = {"options": options, "timeout": 20, "checks": ["outputs", "bounds"]}
    target = {"name": "core", "extends": "portable", "cpu": "cortex-a53"}
    return run_suite(
        tmp_path, models=[model("planted.py:poking", "core", name="m", **keys)], targets=[target]
    )


@pytest.mark.journeys  # it outlasts its timeout
def test_a_slow_emulation_is_no_timeout(folder, tmp_path):
    run_emulated(tmp_path, fault="spin", offset=22).assert_healthy("m")


@pytest.mark.journeys  # it waits out its timeout
def test_a_deadlock_under_qemu_is_one(folder, tmp_path):
    ran = run_emulated(tmp_path, fault="hang_on_poison")
    failure = ran.failure("m")
    assert "did not finish in time" in failure["message"] and not failure["machine_fault"]


@pytest.mark.thorough
def test_an_emulation_that_is_given_up_neither_passes_nor_blames_the_model(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("etdrift.pool.child._EMULATION_TIMEOUTS", 0.25)
    ran = run_emulated(tmp_path, fault="spin", offset=3600)
    failure = ran.failure("m")
    assert (failure["kind"], failure["machine_fault"], ran.case("m")["status"]) == ("error", True, "error")
    assert "the emulation was given up" in failure["message"] and ran.returncode == 3
    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [each for each in commands if str(folder / "runners") in each]
