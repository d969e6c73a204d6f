"""Each file in deploy/, checked by the program that reads it, where that is installed."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from etdrift.cli.main import create_app
from etdrift.server.offer import Offer
from etdrift.server.process import NO_ANALYTICS, embedded_server
from etdrift.suite.loading import load_suite
from tests.flows.harness import environment
from tests.support import ETDRIFT

DEPLOY = Path(__file__).parents[2] / "deploy"
# `prefect work-pool create` would fetch a list of worker types from the internet.
_CREATE_POOL = """
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

template = ProcessWorker.get_default_base_job_template()
with get_client(sync_client=True) as client:
    client.create_work_pool(WorkPoolCreate(name="etdrift", type="process", base_job_template=template))
"""
_LIST = """
import json
from prefect import get_client

with get_client(sync_client=True) as client:
    print(json.dumps([each.model_dump(mode="json") for each in client.read_deployments()]))
"""


def _run(program, *arguments, **options):
    if not (path := shutil.which(program)):
        pytest.skip(f"{program} is not on PATH")
    done = subprocess.run([path, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def _parse(words):
    """Raises if etdrift has no such command or flag."""
    command = typer.main.get_command(create_app()).commands[words[0]]
    return command.make_context(words[0], list(words[1:])).params


@pytest.mark.journeys
def test_prefect_deploys_to_a_process_pool(tmp_path, monkeypatch):
    with embedded_server() as server:
        variables = environment(
            PREFECT_HOME=str(tmp_path),
            PREFECT_API_URL=server.address.api_url,
            PREFECT_API_AUTH_STRING=server.address.password,
            **NO_ANALYTICS,
        )
        options = {"cwd": tmp_path, "env": variables}
        _run(sys.executable, "-c", _CREATE_POOL, **options)
        deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml"]
        _run(sys.executable, "-m", "prefect", *deploy, **options)
        deployed = {
            each["name"]: each for each in json.loads(_run(sys.executable, "-c", _LIST, **options).stdout)
        }
    assert sorted(deployed) == [
        f"nightly-{role}" for role in ("backfill", "bisect", "hunt", "on-demand", "scheduled")
    ]
    scheduled = deployed["nightly-scheduled"]
    assert scheduled["work_pool_name"] == "etdrift"
    for name, value in scheduled["job_variables"]["env"].items():
        monkeypatch.setenv(name, value)
    suite = load_suite(Offer.from_environment().suites[scheduled["parameters"]["suite"]])
    assert scheduled["schedules"][0]["schedule"]["cron"] == suite.schedule.cron


def test_compose_publishes_one_port_on_loopback():
    variables = environment(POSTGRES_PASSWORD="a", PREFECT_LOGIN="b:c")
    done = _run(
        "docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json", env=variables
    )
    services = json.loads(done.stdout)["services"]
    assert [port["host_ip"] for each in services.values() for port in each.get("ports", ())] == ["127.0.0.1"]
    assert _parse(services["etdrift"]["command"][1:])["suites"]


def test_systemd_accepts_the_unit(tmp_path):
    unit = (DEPLOY / "etdrift.service").read_text()
    assert _parse(shlex.split(re.search("ExecStart=(.*)", unit)[1])[1:])["suites"]
    (tmp_path / "etdrift.service").write_text(unit.replace("/opt/etdrift/.venv/bin/etdrift", ETDRIFT))
    assert "etdrift.service" not in _run("systemd-analyze", "verify", tmp_path / "etdrift.service").stderr


def test_actionlint_accepts_the_workflow():
    assert _run("actionlint", DEPLOY / "github-workflow.yaml").stdout == ""


def test_the_workflow_uses_flags_that_exist():
    jobs = yaml.safe_load((DEPLOY / "github-workflow.yaml").read_text())["jobs"]
    nightly, gate = (
        [
            _parse(shlex.split(line)[1:])
            for step in job["steps"]
            for line in step.get("run", "").splitlines()
            if line.startswith(("etdrift run ", "etdrift report "))
        ]
        for job in (jobs["nightly"], jobs["gate"])
    )
    assert (bool(nightly[0]["against"]), bool(gate[0]["against"])) == (False, True)
