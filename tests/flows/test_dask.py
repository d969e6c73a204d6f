"""A real Dask cluster on loopback, with two workers of one thread."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from etdrift.pipeline.job import Job
from etdrift.pipeline.remote import RemoteJob, run_remote_job
from etdrift.suite.loading import load_suite
from tests.flows.harness import QUICK, Command, Gate, Served, all_ended, model, until
from tests.support import sql, write_suite

pytestmark = pytest.mark.journeys

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("DO_NOT_TRACK", "1")
        with distributed.LocalCluster(**settings) as cluster:
            yield cluster


@pytest.fixture(scope="module")
def story(cluster, tmp_path_factory):
    """`etdrift run --dask` on a store that is served with `--dask`. One worker is killed in mid-case."""
    folder = tmp_path_factory.mktemp("dask")
    gates = [Gate(folder, name) for name in ("lost", "next")]
    suite = write_suite(folder, models=[gates[0].entry, model("quick"), gates[1].entry], **QUICK)
    dask = ["--dask", cluster.scheduler_address]
    with Served(folder, suite, *dask) as served:
        served.ready()
        with Command(folder, "run", suite, *dask, "--store", served.store) as command:
            doomed, survivor = (command.until(gate.worker) for gate in gates)
            seen = SimpleNamespace(store=served.store, warm_parent=survivor.parent())
            seen.parents_of_survivor = survivor.parents()[1].children()
            orphans = [doomed, doomed.parent()]
            doomed.parents()[1].kill()
            all_ended(orphans)
            gates[1].open()
            seen.second_parent = command.until(gates[0].worker).parent()
            gates[0].open()
            seen.status, seen.output = command.wait(), command.output
        (run,) = served.api("/flow_runs/filter", {}).json()
        seen.run = run
        until(lambda: served.tasks(run).get("publish") == "Completed")
        # The workers' tasks reach the server on their own.
        steps = [f"{step} {name} / portable" for step in ("export", "match") for name in ("quick", "next")]
        until(lambda: all(served.tasks(run).get(step) not in (None, "Pending", "Running") for step in steps))
        seen.steps = [served.tasks(run)[step] for step in steps]
    return seen


def test_a_lost_workers_case_is_run_again(story):
    assert story.status == 0, story.output
    rows = sql(story.store, "SELECT status, pte_path, log_path FROM cases")
    assert [row["status"] for row in rows] == ["pass"] * 3
    assert all(row[name].startswith(str(story.store)) for row in rows for name in ("pte_path", "log_path"))


def test_a_worker_keeps_one_warm_parent_until_the_run_ends(story):
    assert story.parents_of_survivor == [story.warm_parent]  # in its second case
    all_ended([story.warm_parent, story.second_parent])


def test_a_run_on_a_served_store_shows_in_its_ui_with_the_workers_tasks(story):
    assert story.run["state_name"] == "Completed"
    assert story.steps == ["Completed"] * 4


def test_a_worker_without_the_suites_files_is_a_fault_of_the_machine(tmp_path):
    (tmp_path / "net.py").write_text("def net(): ...\n")
    (case,) = load_suite(
        write_suite(tmp_path, models=[{"name": "n", "source": "net.py:net"}], **QUICK)
    ).cases()
    sent = RemoteJob(Job(case), "a run")
    (tmp_path / "net.py").unlink()
    (finding,) = run_remote_job(sent).findings
    assert finding.machine_fault
    assert f"cannot read {tmp_path / 'net.py'}" in finding.message


def test_tasks_and_flows_reach_a_cluster_that_imports_in_another_order():
    send = """
import sys, cloudpickle
from etdrift.flows import regression, served
from etdrift.tasks.case import run_remote_case
flows = [regression.regression, regression.backfill, regression.bisect]
flows += [served.regression, served.backfill, served.bisect]
cloudpickle.dump([run_remote_case, *flows], sys.stdout.buffer)
"""
    receive = """
import pickle, sys, typing
from prefect.client.schemas.objects import State
State[typing.Any]
print(len(pickle.load(sys.stdin.buffer)))
"""
    sent = subprocess.check_output([sys.executable, "-c", send])
    assert subprocess.check_output([sys.executable, "-c", receive], input=sent) == b"7\n"


def test_a_served_suite_hunts_after_its_nightly_and_from_its_form(cluster, tmp_path):
    keys = {"schedule": "* * * * *", "hunt": {"minutes": 0.02, "pieces": False}}
    suite = write_suite(tmp_path, name="demo", models=[model("quick")], **QUICK, **keys)
    with Served(tmp_path, suite, "--dask", cluster.scheduler_address) as served:
        served.ready()
        asked = served.ended(served.submit("hunt/demo-hunt", seed=3).json())
        assert asked["state_name"] == "Completed", served.output
        found = served.api("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [asked["id"]]}}})
        assert ["portable" in each["data"] for each in found.json()] == [True]
        served.until(lambda: sql(served.store, "FROM hunts WHERE seed <> 3"))
    assert all(row["models"] for row in sql(served.store, "FROM hunts"))
    assert sql(served.store, "SELECT DISTINCT model FROM cases") == [{"model": "quick"}]
