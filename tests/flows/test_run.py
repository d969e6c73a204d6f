"""`etdrift run` on an embedded server, and how either kind of run ends when it is stopped."""

import os
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import psutil
import pytest
from junitparser import JUnitXml

from tests.flows.harness import QUICK, Command, Gate, all_ended, environment, model, receiver
from tests.support import breadth, etdrift, etdrift_process, sql, write_suite

# One run is stopped in each of these ways in turn, and resumed. Ctrl-C reaches the whole process group.
STOPS = {
    "flow-ctrl-c": ([], os.killpg, signal.SIGINT),
    "flow-sigterm": ([], os.kill, signal.SIGTERM),
    "flow-sigkill": ([], os.kill, signal.SIGKILL),
    "direct-ctrl-c": (["--direct"], os.killpg, signal.SIGINT),
    "direct-sigkill": (["--direct"], os.kill, signal.SIGKILL),
}
FIRST_STOPS = ["flow-ctrl-c", "direct-sigkill"]
FURTHER_STOPS = [name for name in STOPS if name not in FIRST_STOPS]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    return _stopped_and_resumed(tmp_path_factory, FIRST_STOPS)


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    return _stopped_and_resumed(tmp_path_factory, FURTHER_STOPS)


def _stopped_and_resumed(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("stopped")
    store, gates = folder / "store", [Gate(folder, name) for name in names]
    suite = write_suite(folder, name="long", models=[model("first"), *(g.entry for g in gates)], **QUICK)
    run = ["run", suite, "--jobs", 1, "--store", store]
    seen = SimpleNamespace(store=store, stops={})
    for done, (gate, name) in enumerate(zip(gates, names, strict=True), 1):
        flags, send, number = STOPS[name]
        with Command(folder, *run, *flags, *["--resume"] * (done > 1)) as command:
            command.until(gate.worker)
            command.says(rf"\[{done}/")
            family = command.family()
            if name == "flow-ctrl-c":
                seen.embedded = _knock(command.processes("etdrift.server.boot")[0])
                seen.other = _other_run(tmp_path_factory.mktemp("other"), store)
            send(command.process.pid, number)
            seen.stops[name] = SimpleNamespace(status=command.wait(), output=command.output, done=done)
            all_ended(family)
        seen.stops[name].history = _history(store)
        gate.open()
    seen.last = etdrift(*run, "--direct", "--resume")
    return seen


def _history(store):
    query = "SELECT r.status, count(*) AS cases FROM runs r JOIN cases USING (run_id) WHERE r.suite = 'long'"
    return sql(store, f"{query} GROUP BY run_id, r.status")


def _knock(server):
    """What a page of another origin gets from the run's own server."""
    (address,) = (each.laddr for each in server.net_connections() if each.status == psutil.CONN_LISTEN)
    assert address.ip == "127.0.0.1"
    url, headers = f"http://127.0.0.1:{address.port}/api/admin/settings", {"Origin": "http://127.0.0.1:1"}
    return httpx.get(url, headers=headers, trust_env=False, timeout=120), server.environ()


def _other_run(folder, store):
    (folder / "home").mkdir()
    with receiver() as (url, received):
        suite = write_suite(
            folder,
            name="short",
            models=[model("good"), model("bad", "broken")],
            notify=[{"webhook": f"{url}/down"}, {"webhook_env": "HOOK"}],
            **QUICK,
        )
        files = ["--junit", folder / "out/junit.xml", "--markdown", folder / "summary.md"]
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        variables = environment(HOME=str(folder / "home"), XDG_CACHE_HOME=cache, HOOK=f"{url}/hidden")
        done = etdrift_process("run", suite, "--store", store, *files, env=variables)
    return SimpleNamespace(done=done, folder=folder, received=received)


@pytest.mark.parametrize(
    "name", [*FIRST_STOPS, *(pytest.param(name, marks=breadth) for name in FURTHER_STOPS)]
)
def test_a_stopped_run_keeps_its_finished_cases_and_reads_as_interrupted(request, name):
    stop = request.getfixturevalue("story" if name in FIRST_STOPS else "further").stops[name]
    assert stop.history == [{"status": "interrupted", "cases": stop.done}]
    assert "Traceback" not in stop.output
    if "sigkill" not in name:
        assert stop.status == 3
        assert stop.output.splitlines()[-1].endswith("--resume runs the rest")


@pytest.mark.parametrize("run", ["story", pytest.param("further", marks=breadth)])
def test_resume_finishes_the_same_run(request, run):
    story = request.getfixturevalue(run)
    assert story.last.returncode == 0, story.last.stderr
    assert _history(story.store) == [{"status": "finished", "cases": len(story.stops) + 1}]


def test_a_second_flow_runs_on_the_store_meanwhile(story):
    assert story.other.done.returncode == 1, story.other.done.stderr
    rows = sql(
        story.store,
        "SELECT model, c.status, flow_run_id IS NOT NULL AS in_prefect "
        "FROM cases c JOIN runs r USING (run_id) WHERE r.suite = 'short' ORDER BY model",
    )
    assert [tuple(row.values()) for row in rows] == [("bad", "error", True), ("good", "pass", True)]


def test_prefect_is_quiet_and_leaves_the_home_folder_alone(story):
    starts = ("Starting Prefect", "Run ", "[", " ", "Notified", "Could not notify")
    assert [line for line in story.other.done.stderr.splitlines() if not line.startswith(starts)] == []
    assert not (story.other.folder / "home" / ".prefect").exists()


def test_the_embedded_server_is_closed(story):
    response, variables = story.embedded
    assert response.status_code == 401
    assert "access-control-allow-origin" not in response.headers
    assert variables["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"


def test_files_for_ci(story):
    (suite,) = JUnitXml.fromfile(str(story.other.folder / "out/junit.xml"))
    assert (suite.tests, suite.errors) == (2, 1)
    summary = (story.other.folder / "summary.md").read_text()
    assert "the hub refused" in summary and f"--all --store {story.store}`" in summary


def test_a_failed_delivery_stops_neither_the_run_nor_the_next_delivery(story):
    assert [path for path, _ in story.other.received] == ["/down", "/hidden"]
    assert [each["model"] for each in story.other.received[1][1]["new_failures"]] == ["bad"]
    assert "Could not notify webhook 1: it answered 503" in story.other.done.stderr
    assert "hidden" not in story.other.done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "lineal"], "linear"),
        (["--against", "nowhere"], "there is no history in"),
        (["--junit", "."], "is a folder"),
        (["--markdown", "suite.yaml/summary.md"], "suite.yaml is a file"),
        (["--dask", "tcp://127.0.0.1:1", "--direct"], "leave out --direct"),
    ],
)
def test_a_mistake_is_found_before_prefect_starts(tmp_path, flags, message):
    done = etdrift("run", write_suite(tmp_path, models=[model("linear")], **QUICK), *flags, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert message in done.stderr
    assert not (tmp_path / ".etdrift").exists()


def test_a_server_from_the_users_profile_that_does_not_answer(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/api"
        (tmp_path / "profiles.toml").write_text(f'active = "a"\n[profiles.a]\nPREFECT_API_URL = "{url}"\n')
        variables = environment(PREFECT_HOME=str(tmp_path))
        del variables["PREFECT_PROFILES_PATH"]
        done = etdrift_process("serve", "smoke", cwd=tmp_path, env=variables)
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 1), done.stderr
    assert f"the Prefect server at {url}/ does not answer" in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["serve", "--help"], ["sql", "SELECT 1"]])
def test_quick_commands_import_neither_prefect_nor_torch(story, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "etdrift", *arguments]
    variables = environment(ETDRIFT_STORE=str(story.store))
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"prefect", "torch"}
