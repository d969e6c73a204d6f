"""One `etdrift serve`, from its start to a kill and a restart. The tests follow each other in time."""

import os
import re
import shutil
import signal
import stat
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from etdrift.history.storage.store import Store
from etdrift.server.home import ServerHome
from tests.browser import browser  # noqa: F401
from tests.flows.harness import QUICK, Gate, Served, all_ended, environment, model, receiver
from tests.flows.prefect_ui import PrefectUi, logged_in
from tests.support import CASES, etdrift_process, sql

pytestmark = pytest.mark.journeys

SECRET = "a-token-of-the-hub"
ON_DEMAND, TICKING = "regression/demo-on-demand", "regression/ticking-scheduled"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    gate = Gate(folder, "slow")
    with receiver() as (url, received):
        wrong = {"name": "wrong", "extends": "portable", "passes": [f"{CASES}/passes.py:wrong_kernel"]}
        suites = {
            "demo": {
                "models": [{"name": "tower", "source": f"{CASES}/models.py:tower"}, model("bad", "broken")],
                "targets": ["portable", wrong],
                "checks": ["outputs", "layers"],
                "notify": [{"webhook_env": "HOOK"}, {"block": "custom-webhook/chat"}],
            },
            "ticking": {
                "models": [model("quick"), gate.entry],
                **QUICK,
                "schedule": "* * * * *",
                "notify": [{"webhook_env": "HOOK"}],
            },
        }
        for name, keys in suites.items():
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(keys))
        arguments = (folder, "demo.yaml", "ticking.yaml", "--jobs", 2)
        with Served(*arguments, HOOK=f"{url}/hidden-path", HUB_TOKEN=SECRET) as served:
            yield SimpleNamespace(
                served=served.ready(), folder=folder, gate=gate, hook=url, received=received
            )


@pytest.fixture
def ui(site, browser):  # noqa: F811
    with logged_in(browser, site.served) as ui:
        yield ui.page


def _overdue(served):
    waiting = served.runs(TICKING, "SCHEDULED")
    return {r["id"] for r in waiting if datetime.fromisoformat(r["expected_start_time"]) < datetime.now(UTC)}


def _make_block(served, url):
    kind = served.api("/block_types/slug/custom-webhook").json()["id"]
    (schema, *_) = served.api(
        "/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [kind]}}}
    ).json()
    data = {"name": "chat", "url": url, "json_data": {"subject": "{{subject}}", "body": "{{body}}"}}
    block = {"name": "chat", "data": data, "block_type_id": kind, "block_schema_id": schema["id"]}
    served.api("/block_documents/", block).raise_for_status()


def test_it_is_closed_by_default(site):
    served = site.served
    assert stat.S_IMODE(served.password_file.stat().st_mode) == 0o600
    assert served.password not in served.output
    family = {each.pid for each in served.family()}
    listening = [c.laddr.ip for c in psutil.net_connections() if c.pid in family and c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    with httpx.Client(base_url=f"{served.url}/api", timeout=120, trust_env=False) as client:
        assert client.get("/admin/settings").status_code == 401
        client.auth = tuple(served.password.split(":"))
        assert client.post("/deployments/filter").status_code == 403  # no CSRF token
        for origin, allowed in ((served.url, True), ("http://127.0.0.1:1", False)):
            headers = client.get("/health", headers={"Origin": origin}).headers
            assert ("access-control-allow-origin" in headers) is allowed


def test_the_site_is_behind_the_password(site):
    served = site.served
    login = tuple(served.password.split(":"))
    with httpx.Client(base_url=served.url, timeout=120, trust_env=False, follow_redirects=True) as client:
        served.until(lambda: client.get("/reports", auth=login).is_success)
        for wrong in (None, (login[0], "pässword")):
            assert client.get("/reports/index.html", auth=wrong).status_code == 401
        for path in ("/reports/nothing.html", "/reports/%2e%2e/format.json"):
            assert client.get(path, auth=login).status_code == 404


def test_a_password_that_prefect_cannot_take_is_refused(tmp_path):
    home = ServerHome(Store.create(tmp_path))
    with home.claimed():
        home.password_file.write_text("etdrift:pässword")
    done = etdrift_process("serve", "smoke", "--store", tmp_path, env=environment())
    shutil.rmtree(home.path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1) and "ASCII" in done.stderr


def test_a_store_and_a_port_are_served_once(site, tmp_path):
    again = etdrift_process("serve", "smoke", "--store", site.served.store, env=environment())
    assert again.returncode == 2
    assert f"already being served at {site.served.url}" in again.stderr
    port = site.served.url.rpartition(":")[2]
    taken = etdrift_process("serve", "smoke", "--port", port, "--store", tmp_path, env=environment())
    assert taken.returncode == 2
    assert f"cannot listen on port {port}: address already in use" in taken.stderr


def test_a_form_takes_no_path_and_no_package(site):
    for parameters in ({"suite": "other.yaml"}, {"toolchains": ["/bin/python"]}, {"toolchains": ["1.2.0"]}):
        assert "Validation failed" in site.served.submit(ON_DEMAND, **parameters).text
    ends = {"model": "tower", "target": "wrong", "good": "1.2.0", "bad": "./python"}
    assert "field 'bad'" in site.served.submit("bisect/demo-bisect", **ends).text
    # The form has a switch that turns its check off, so the flow checks too.
    run = site.served.submit("backfill/demo-backfill", enforced=False, toolchains=["./python"]).json()
    assert "'./python' is not among the served toolchains" in site.served.ended(run)["state"]["message"]


def test_log_in_submit_the_form_and_read_the_result(site, ui):
    served = site.served
    _make_block(served, f"{site.hook}/block")
    ui.goto(f"{served.url}/v2/deployments/deployment/{served.deployment(ON_DEMAND)}/run")
    ui.get_by_text("Only these models. With none chosen, all of them run.").wait_for()
    ui.get_by_role("button", name="Select targets").click()
    ui.get_by_role("option", name="wrong").click()
    ui.keyboard.press("Escape")
    ui.get_by_label("Run Name").fill("Try the wrong pass")
    (run,) = PrefectUi(ui, served).submit(ON_DEMAND)
    run = served.ended(run)
    assert (run["state_type"], run["state_name"]) == ("FAILED", "Regressed")
    assert run["name"] == "Try the wrong pass"

    ui.goto(f"{served.url}/v2/runs/flow-run/{run['id']}")
    ui.get_by_role("tab", name="Artifacts").click()
    ui.get_by_role("link", name="demo-matrix").wait_for()
    ui.get_by_role("link", name="demo-summary").click()
    ui.get_by_test_id("markdown-display").get_by_text("layer 2.1 (tanh)").wait_for()
    ui.get_by_test_id("markdown-display").get_by_text(f"--all --store {served.store}").wait_for()
    link = ui.get_by_role("link", name="In the report").first.get_attribute("href")
    assert link.startswith("/reports/")  # so it works through a tunnel on any port
    ui.goto(served.url + link)
    ui.locator(".case.current [aria-current]").get_by_text("2.1").wait_for()
    ui.get_by_role("link", name="Every figure of this case").first.click()
    ui.locator("[data-figure=float_sqnr_db] svg").wait_for()

    tasks = served.api("/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}}).json()
    (red,) = (task["id"] for task in tasks if task["name"] == "tower / wrong")
    ui.goto(f"{served.url}/v2/runs/task-run/{red}")
    ui.get_by_text(re.compile("tower / wrong: mismatch: layer 2.1")).wait_for()
    ui.get_by_role("tab", name="Artifacts").click()
    ui.get_by_role("link", name="demo-layers-tower-wrong").click()
    ui.wait_for_function("document.querySelector('img[alt=\"Error by layer\"]')?.naturalWidth > 500")


@pytest.fixture(scope="module")
def regressed(site):
    """The form's run. Where there is no browser, the API asks for it."""
    if not site.served.runs(ON_DEMAND):
        with suppress(httpx.HTTPStatusError):  # the form's test may have got that far
            _make_block(site.served, f"{site.hook}/block")
        site.served.submit(ON_DEMAND, targets=["wrong"])
    return site.served.ended(*site.served.runs(ON_DEMAND))


def _all_tasks_ended(served, run, names):
    """The server learns of tasks late, and in any order."""
    tasks = served.tasks(run)
    return tasks.keys() >= set(names) and not {"Pending", "Running"} & set(tasks.values())


def test_each_step_shows_as_a_task(site, regressed):
    steps = [f"{step} tower / wrong" for step in ("export", "lower", "run", "match", "record")]
    wanted = dict.fromkeys([*steps, "record bad / wrong", "publish"], "Completed")
    wanted |= dict.fromkeys(["tower / wrong", "bad / wrong", "export bad / wrong"], "Failed")
    site.served.until(lambda: _all_tasks_ended(site.served, regressed, wanted))
    assert site.served.tasks(regressed) == wanted


def test_a_served_run_is_in_history_and_has_a_report(site, regressed):
    (row,) = sql(site.served.store, "SELECT run_id, trigger, flow_run_id FROM runs WHERE suite = 'demo'")
    assert (row["trigger"], row["flow_run_id"]) == ("manual", regressed["id"])
    report = (site.served.store / "reports/demo/latest.html").read_text()
    assert row["run_id"] in report and f"--run {row['run_id']} --store {site.served.store}" in report
    assert "Traceback" not in site.served.output


def test_news_reaches_the_webhook_and_the_block(site, regressed):
    received = dict(site.received)
    assert received["/hidden-path"]["url"] == f"{site.served.url}/v2/runs/flow-run/{regressed['id']}"
    assert received["/hidden-path"]["report_url"].startswith(f"{site.served.url}/reports/runs/")
    assert received["/block"]["subject"] == "etdrift demo: 2 new failures"
    assert "New: tower / wrong, mismatch in layer 2.1" in received["/block"]["body"]


def test_no_secret_is_kept_or_shown(site, regressed):
    kept = []
    for path in site.served.store.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # the schedule's run is writing meanwhile
            kept.append(path.read_bytes())
    everything = b"".join([*kept, site.served.output.encode(), repr(site.received).encode()])
    assert b"the hub refused [redacted $HUB_TOKEN]" in everything
    assert SECRET.encode() not in everything
    assert not any(b"hidden-path" in content for content in [*kept, site.served.output.encode()])


def _artifacts(served, run):
    found = served.api("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run["id"]]}}}).json()
    assert len({each["key"] for each in found}) == len(found)
    return {each["key"]: each["data"] for each in found}


def test_a_retry_has_one_summary_which_explains_a_known_failure(site, regressed):
    served = site.served
    served.api(
        f"/flow_runs/{regressed['id']}/set_state", {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}}
    )
    served.reaches(regressed, "RUNNING")
    served.ended(regressed)
    artifacts = _artifacts(served, regressed)
    assert all(
        words in artifacts["demo-summary"] for words in ("Known failures", "local SQNR", "[Its first run]")
    )
    assert "![Over the nights]" in artifacts["demo-layers-tower-wrong"] and " dB" in artifacts["demo-trends"]


def test_a_named_run_of_another_case_keeps_its_name_and_hides_no_failure(site, regressed):
    served = site.served
    body = {"name": "my-test", "parameters": {"models": ["tower"], "targets": ["portable"]}}
    run = served.ended(
        served.api(f"/deployments/{served.deployment(ON_DEMAND)}/create_flow_run", body).json()
    )
    assert (run["name"], run["state_name"]) == ("my-test", "Completed")
    assert (
        "no new failure; 2 other cases still failing"
        in (served.store / "reports/demo/latest.html").read_text()
    )


def test_a_cancellation_that_comes_too_late_leaves_the_verdict(site, regressed):
    served = site.served
    served.api(f"/flow_runs/{regressed['id']}/set_state", {"state": {"type": "CANCELLED"}, "force": True})
    assert served.reaches(regressed, "FAILED")["state_name"] == "Regressed"


@pytest.fixture(scope="module")
def ticking(site):
    """The schedule's first run, with one case done and one that goes on."""
    site.served.until(site.gate.worker)
    site.served.says(r"pass +quick / portable")
    (run,) = site.served.runs(TICKING, "RUNNING")
    return run


def test_the_schedule_fires(site, ticking, ui):
    assert re.fullmatch(r"ticking, [\d: -]+ UTC", ticking["name"])
    ui.goto(f"{site.served.url}/v2/runs/flow-run/{ticking['id']}")
    ui.get_by_role("link", name="ticking-scheduled").wait_for()
    ui.get_by_text(re.compile(r"pass +quick / portable")).wait_for()
    assert sql(site.served.store, "SELECT trigger FROM runs WHERE suite = 'ticking'") == [
        {"trigger": "schedule"}
    ]


def test_runs_of_a_suite_do_not_overlap(site, ticking):
    site.served.until(lambda: len(_overdue(site.served)) >= 2)
    assert [run["id"] for run in site.served.runs(TICKING, "PENDING", "RUNNING")] == [ticking["id"]]


def test_cancel_stops_the_workers_and_one_run_covers_the_missed_turns(site, ticking):
    served = site.served
    missed, flow = served.until(lambda: _overdue(served)), site.gate.worker().parent().parent()
    processes = [flow, *flow.children(recursive=True)]
    served.api(f"/flow_runs/{ticking['id']}/set_state", {"state": {"type": "CANCELLING"}})
    all_ended(processes)
    assert served.ended(ticking)["state_name"] == "Cancelled"
    query = "SELECT r.status, model FROM runs r JOIN cases USING (run_id) WHERE flow_run_id = '{}'"
    assert sql(served.store, query.format(ticking["id"])) == [{"status": "interrupted", "model": "quick"}]
    assert "slow / portable" in _artifacts(served, ticking)["ticking-summary"].partition("Not run")[2]
    stopped = "slow / portable", "export slow / portable"
    served.until(lambda: _all_tasks_ended(served, ticking, stopped))
    assert [served.tasks(ticking)[name] for name in stopped] == ["Cancelled"] * 2
    served.until(lambda: served.output.count("cases of ticking") == 2)
    assert not missed & _overdue(served)


def test_a_killed_flow_is_reported(site, ticking):
    served = site.served
    (run,) = served.until(lambda: served.runs(TICKING, "RUNNING"))
    flow = served.flow_process()
    processes = flow.children(recursive=True)
    flow.kill()
    all_ended(processes)
    assert served.ended(run)["state_name"] == "Crashed"

    def news():
        """A minute that begins just as `serve` starts gets no run from Prefect, and is rightly reported."""
        subjects = (body["subject"] for _, body in site.received if body.get("suite") == "ticking")
        return [each for each in subjects if not each.endswith("did not happen")]

    assert served.until(news) == ["etdrift ticking: could not finish"]


def test_a_kill_a_restart_and_ctrl_c_leave_no_process_and_no_pile_of_runs(site, regressed):
    served = site.served
    started = served.output.count("cases of ticking")
    served.until(lambda: served.output.count("cases of ticking") > started or site.gate.worker())
    (abandoned,) = served.runs(TICKING, "RUNNING")
    added = [
        {"schedule": {"cron": f"0 {hour} 1 1 *"}, "active": active}
        for hour, active in ((3, True), (4, False))
    ]
    served.api(f"/deployments/{served.deployment(ON_DEMAND)}/schedules", added).raise_for_status()
    missed, family = served.until(lambda: _overdue(served)), served.family()
    served.process.kill()
    all_ended(family)
    suite = yaml.safe_load((site.folder / "ticking.yaml").read_text())
    del suite["schedule"]
    (site.folder / "ticking.yaml").write_text(yaml.safe_dump(suite))

    with Served(site.folder, "demo.yaml", "ticking.yaml") as again:
        assert again.ready().password == served.password
        assert again.ended(regressed)["state_name"] == "Regressed"
        assert again.ended(abandoned)["state_name"] == "Crashed"
        assert not missed & {run["id"] for run in again.runs(TICKING)}
        again.until(lambda: again.runs(TICKING, "SCHEDULED") == [])  # the scheduler may have added some late
        assert "ticking, on demand (it has no `schedule`)" in again.output
        assert '; at "0 3 1 1 *" UTC (added in the UI)' in again.output
        assert '; not at "0 4 1 1 *" UTC (added in the UI), which is paused' in again.output
        again.submit("regression/ticking-on-demand")
        again.says("cases of ticking")
        family = again.family()
        os.killpg(again.process.pid, signal.SIGINT)
        assert again.wait() == 0
        all_ended(family)
        assert "Traceback" not in again.output
    assert sql(served.store, "SELECT DISTINCT status FROM runs WHERE suite = 'ticking'") == [
        {"status": "interrupted"}
    ]
