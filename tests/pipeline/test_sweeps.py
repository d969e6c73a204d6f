"""Bisection and backfill, over made-up results that go through real history."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from etdrift.errors import MachineError, UserError
from etdrift.findings import Finding, Kind
from etdrift.history.queries.summary import read_run
from etdrift.history.recording import RunRequest, begin_run
from etdrift.history.storage.store import Store
from etdrift.pipeline.backfill import backfill
from etdrift.pipeline.bisection.ranges import _between
from etdrift.pipeline.bisection.ranges import bisect_toolchains as bisect
from etdrift.pipeline.suite_run import RunOptions
from etdrift.report.terminal.comparisons import print_backfill, print_bisection
from etdrift.vocabulary import Stage
from tests.history.nights import MISMATCH, query, result, unloaded
from tests.support import model, write_suite

pytestmark = pytest.mark.thorough

RAISES = Finding(Kind.ERROR, Stage.LOWER, "AssertionError: no scale", code="AssertionError")
NO_EXPORT = Finding(Kind.ERROR, Stage.EXPORT, "TypeError: unsupported", code="TypeError")
CRASH = Finding(Kind.CRASH, Stage.RUN, "the process died of SIGSEGV", code="SIGSEGV")
UNSTEADY = Finding(Kind.NONDETERMINISTIC_BUILD, Stage.PARTITION, "two builds differ")
RELEASES = ["1.1.0", "1.2.0", "1.3.1", "1.4.1", "1.5.1", "1.6.0"]


class World:
    """Each toolchain gives what `outcomes` has for it: a result, an error or a finding. The others pass."""

    def __init__(self, folder, outcomes, toolchains=(), models=("models.py:tower",), **keys):
        suite = write_suite(
            folder, models=[model(each, "portable") for each in models], targets=["portable"], **keys
        )
        self.options = RunOptions(str(suite), folder / "store", toolchains=tuple(toolchains))
        self.outcomes, self.tried = outcomes, []

    @property
    def store(self):
        return Store.open(self.options.store)

    def bisect(self, good, bad):
        return bisect(self.options, good, bad, self.run_suite)

    def run_suite(self, options):
        suite, cases = options.select()
        name = cases[0].toolchain.name
        self.tried.append(name)
        outcome = self.outcomes.get(name) or result(release=name)
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, Finding):
            outcome = result(outcome, release=name)
        store = Store.create(options.store)
        request = RunRequest(
            suite.name, suite.folder, options.trigger, cases, predecessors=options.predecessors
        )
        with begin_run(store, request) as run:
            for case in cases:
                run.record(case, outcome)
        return read_run(store, run.run_id)


def from_release(first, outcome):
    return dict.fromkeys(RELEASES[RELEASES.index(first) :], outcome)


@pytest.mark.parametrize("first", ["1.2.0", "1.6.0"])
def test_the_first_bad_release_is_the_last_line_after_what_changed(tmp_path, capsys, first):
    world = World(tmp_path, from_release(first, RAISES))

    found = world.bisect("1.1", "1.6.0")
    print_bisection(found, world.store)

    printed = capsys.readouterr().out
    assert printed.splitlines()[-1] == f"first bad: {first}" and found.exit_status() == 0
    assert f"changed: executorch {RELEASES[RELEASES.index(first) - 1]} -> {first}" in printed
    assert RAISES.message in printed and len(world.tried) <= 5
    assert query(world.store, "SELECT DISTINCT trigger FROM runs") == [("bisect",)]


@pytest.mark.parametrize(
    ("good", "bad", "between"),
    [
        ("1.1", "1.5.1", ["1.2.0", "1.3.1", "1.4.1"]),
        ("1.4.1", "1.1.0", ["1.3.1", "1.2.0"]),
        ("1.1.0", "1.2.0", []),
        ("1.2", "1.2.0+cpu", []),
        ("1.3.0", "1.4.1", ["1.3.1"]),
        ("unknown", "1.4.1", []),
    ],
)
def test_the_releases_between_two_ends(good, bad, between):
    ends = (
        SimpleNamespace(key=SimpleNamespace(toolchain=each), row=SimpleNamespace(executorch_version=each))
        for each in (good, bad)
    )

    assert _between(SimpleNamespace(toolchain_names=()), (), *ends) == between


def test_drift_that_creeps_in_is_measured_from_the_good_end(tmp_path):
    outcomes = {name: result(db=40 - 1.2 * index, release=name) for index, name in enumerate(RELEASES)}

    assert World(tmp_path, outcomes).bisect("1.1.0", "1.6.0").conclusion == "first bad: 1.4.1"


@pytest.mark.parametrize(
    "obstacle",
    [
        NO_EXPORT,
        MachineError("uv could not build the toolchain"),
        replace(unloaded(), skip_reason="no Vulkan"),
    ],
)
def test_a_release_that_cannot_be_tested_is_never_blamed_alone(tmp_path, obstacle):
    found = World(tmp_path, from_release("1.5.1", RAISES) | {"1.4.1": obstacle}).bisect("1.1.0", "1.6.0")

    assert (found.conclusion, found.exit_status()) == ("first bad: one of 1.4.1, 1.5.1", 3)


def test_the_search_goes_round_a_release_that_cannot_be_tested(tmp_path):
    world = World(tmp_path, from_release("1.3.1", MISMATCH) | {"1.4.1": CRASH})

    assert world.bisect("1.1.0", "1.6.0").conclusion == "first bad: 1.3.1"
    assert "1.4.1" in world.tried


def test_a_failure_that_cannot_hide_the_one_sought_is_good(tmp_path):
    outcomes = {"1.1.0": UNSTEADY, "1.4.1": CRASH} | from_release("1.5.1", RAISES)

    assert World(tmp_path, outcomes).bisect("1.1.0", "1.6.0").conclusion == "first bad: 1.5.1"


@pytest.mark.parametrize(
    ("outcomes", "said"),
    [
        ({}, "passes in 1.6.0, which was given as --bad"),
        ({"1.2.0": RAISES}, "swap --good and --bad"),
        (from_release("1.2.0", RAISES), "already fails in 1.2.0"),
        ({"1.2.0": NO_EXPORT, "1.6.0": RAISES}, "fails otherwise: error at export"),
    ],
)
def test_both_ends_are_verified(tmp_path, outcomes, said):
    with pytest.raises(UserError, match=said):
        World(tmp_path, outcomes).bisect("1.2.0", "1.6.0")


def test_the_suites_own_toolchains_are_searched_in_their_order(tmp_path):
    toolchains = [{"name": name, "release": "1.6.0"} for name in ("mon", "tue", "wed", "thu")]
    world = World(tmp_path, {"wed": MISMATCH, "thu": MISMATCH})
    write_suite(
        tmp_path, models=[model("models.py:tower", "portable")], targets=["portable"], toolchains=toolchains
    )

    assert world.bisect("mon", "thu").conclusion == "first bad: wed"


def test_a_given_list_takes_the_place_of_the_releases(tmp_path):
    world = World(tmp_path, from_release("1.2.0", RAISES), toolchains=["1.4.1"])

    assert world.bisect("1.1.0", "1.6.0").conclusion == "first bad: 1.4.1"


def test_mistakes_are_found_before_anything_runs(tmp_path):
    world = World(tmp_path, {}, models=["models.py:tower", "models.py:prelu"])
    with pytest.raises(UserError, match="one case, not 2"):
        world.bisect("1.2.0", "1.6.0")
    with pytest.raises(UserError, match="name the toolchains"):
        backfill(world.options, world.run_suite)
    with pytest.raises(UserError, match=r"both 1\.3\.1"):
        World(tmp_path, {}).bisect("1.3", "1.3.1")
    assert not world.tried


def test_a_backfill_compares_each_release_with_the_last_that_ran(tmp_path, capsys):
    outcomes = {"1.2.0": MISMATCH, "1.4.1": MachineError("no network"), "1.6.0": result(db=39)}
    world = World(tmp_path, outcomes, toolchains=["1.6.0", "1.2.0", "1.4.1", "1.3.1"])

    filled = backfill(world.options, world.run_suite)
    print_backfill(filled, world.store)

    printed = capsys.readouterr().out
    assert world.tried == ["1.2.0", "1.3.1", "1.4.1", "1.6.0"] and filled.exit_status() == 3
    assert "fixed   tower / portable   mismatch in layer blocks.0.act" in printed
    assert "1.4.1: not run\n  no network" in printed
    ((toolchain, cause),) = query(world.store, "SELECT toolchain, cause FROM drift")
    assert toolchain == "1.6.0" and cause.startswith("executorch 1.3.1 -> 1.6.0")
