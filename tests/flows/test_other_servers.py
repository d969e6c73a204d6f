"""`serve` on PostgreSQL, and runs against a Prefect server that etdrift did not start."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from etdrift.server.process import NO_ANALYTICS
from tests.flows.harness import QUICK, ApiClient, Command, Served, environment, model, until
from tests.support import ETDRIFT, etdrift_process, sql, write_suite

pytestmark = pytest.mark.journeys

DATABASE_PASSWORD = "known-to-the-database"
LOGIN = "team:known-to-the-server"
ON_DEMAND = "regression/demo-on-demand"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def postgres():
    """Its URL, and a function that answers a query."""
    if not (initdb := shutil.which("initdb")):
        pytest.skip("PostgreSQL's initdb is not on PATH")
    programs, port = Path(initdb).resolve().parent, str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        how = {"cwd": folder, "user": "nobody" if os.getuid() == 0 else None}
        Path(folder, "password").write_text(DATABASE_PASSWORD)
        if how["user"]:
            shutil.chown(folder, how["user"])
        subprocess.run(
            [initdb, "data", "-Uprefect", "-Ascram-sha-256", "--pwfile=password", "-EUTF8"], check=True, **how
        )
        url = f"prefect:{DATABASE_PASSWORD}@127.0.0.1:{port}/postgres"

        def ask(query):
            line = [programs / "psql", f"postgresql://{url}", "-Atc", query]
            return subprocess.run(line, capture_output=True, text=True).stdout.split()

        with subprocess.Popen(
            [programs / "postgres", "-Ddata", "-h127.0.0.1", "-p", port, "-k", folder], **how
        ) as server:
            try:
                until(lambda: server.poll() is not None or ask("SELECT 1"))
                yield f"postgresql+asyncpg://{url}", ask
            finally:
                server.send_signal(signal.SIGINT)


def test_serve_on_postgresql(postgres, tmp_path):
    url, ask = postgres
    suite = write_suite(tmp_path, name="demo", models=[model("quick")], **QUICK)
    with Served(tmp_path, suite, PREFECT_SERVER_DATABASE_CONNECTION_URL=url) as served:
        run = served.ready().submit(ON_DEMAND).json()
        assert served.ended(run)["state_type"] == "COMPLETED", served.output
        served.until(lambda: served.tasks(run).get("quick / portable") == "Completed")
        assert ask("SELECT id FROM flow_run WHERE state_type = 'COMPLETED'") == [run["id"]]
        assert etdrift_process("run", suite, "--direct", "--store", served.store).returncode == 0
        (latest,) = sql(served.store, "SELECT max(run_id) AS id FROM runs")
        served.until((served.store / f"reports/runs/{latest['id']}.html").exists)
        served.process.send_signal(signal.SIGINT)
        assert served.wait() == 0 and DATABASE_PASSWORD not in served.output
    suite = write_suite(tmp_path, name="other", models=[model("quick")], **QUICK)
    with Served(tmp_path, suite, PREFECT_SERVER_DATABASE_CONNECTION_URL=url) as served:
        assert [each["id"] for each in served.ready().runs(ON_DEMAND)] == [run["id"]]
        assert served.api(f"/deployments/name/{ON_DEMAND}").json()["paused"]


def test_a_wrong_password_for_the_database_is_named_and_not_shown(postgres, tmp_path):
    url = postgres[0].replace(DATABASE_PASSWORD, "not-the-password")
    with Served(tmp_path, "smoke", PREFECT_SERVER_DATABASE_CONNECTION_URL=url) as served:
        assert served.wait() == 3
        assert "password authentication failed" in served.output and "not-the-password" not in served.output


@pytest.fixture(scope="module")
def team_server(tmp_path_factory):
    """`prefect server start`, with a password. It gives a client of its API."""
    folder, port = tmp_path_factory.mktemp("team"), free_port()
    settings = {"PREFECT_HOME": str(folder), "PREFECT_SERVER_API_AUTH_STRING": LOGIN, **NO_ANALYTICS}
    start = "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"
    with (
        Command(folder, *start, program=Path(ETDRIFT).with_name("prefect"), **settings) as server,
        ApiClient(f"http://127.0.0.1:{port}", LOGIN) as api,
    ):

        def answers():
            with suppress(httpx.TransportError):
                return api.get("/health").is_success

        server.until(answers)
        yield api


def settings_for(api, login=LOGIN):
    return {"PREFECT_API_URL": str(api.base_url).rstrip("/"), "PREFECT_API_AUTH_STRING": login}


def test_a_run_shows_on_the_teams_server(team_server, tmp_path):
    suite = write_suite(tmp_path, name="shell", models=[model("quick"), model("bad", "broken")], **QUICK)
    arguments = "run", suite, "--store", tmp_path / "store"
    refused = etdrift_process(*arguments, env=environment(**settings_for(team_server, "team:wrong")))
    assert refused.returncode == 3 and "refused the login" in refused.stderr
    site = {"ETDRIFT_SITE_URL": "https://example.org/history"}
    done = etdrift_process(*arguments, env=environment(**settings_for(team_server), **site))
    assert done.returncode == 1 and "Starting Prefect" not in done.stderr
    (run,) = sql(tmp_path / "store", "FROM runs")
    assert team_server.get(f"/flow_runs/{run['flow_run_id']}").json()["state_name"] == "Regressed"
    of_run = {"flow_runs": {"id": {"any_": [run["flow_run_id"]]}}}

    def cases():
        tasks = team_server.post("/task_runs/filter", json=of_run).json()
        return {(each["name"], each["state_name"]) for each in tasks}

    until(lambda: cases() >= {("quick / portable", "Completed"), ("bad / portable", "Failed")})
    assert (
        f"https://example.org/history/runs/{run['run_id']}.html"
        in team_server.post("/artifacts/filter", json=of_run).text
    )


def test_serve_takes_runs_from_the_teams_server(team_server, tmp_path):
    suite = write_suite(tmp_path, name="demo", models=[model("quick")], **QUICK)
    with Served(tmp_path, suite, **settings_for(team_server), PREFECT_RUNNER_POLL_FREQUENCY="1") as served:
        served.says("Serving until")
        assert "as configured" in served.output and "Starting Prefect" not in served.output
        deployment = team_server.get(f"/deployments/name/{ON_DEMAND}").json()["id"]
        run = team_server.post(f"/deployments/{deployment}/create_flow_run", json={}).json()["id"]
        served.until(lambda: team_server.get(f"/flow_runs/{run}").json()["end_time"])
        assert team_server.get(f"/flow_runs/{run}").json()["state_type"] == "COMPLETED", served.output
        assert sql(served.store, "SELECT trigger, flow_run_id FROM runs") == [
            {"trigger": "manual", "flow_run_id": run}
        ]
