"""The buttons of Prefect's UI, on one `etdrift serve`. Each test has a suite of its own."""

import re
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect

from tests.browser import browser, page  # noqa: F401
from tests.flows.harness import QUICK, Gate, Served, all_ended, is_alive, model
from tests.flows.prefect_ui import logged_in
from tests.support import sql

pytestmark = pytest.mark.journeys

TYPO = "regression/typo-on-demand"
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    gates = {name: Gate(folder, name) for name in ("paused", "next", "timed", "cancelled", "twice")}
    suites = {
        "paused": [gates["paused"].entry, gates["next"].entry, model("last")],
        "timed": [gates["timed"].entry, model("last")],
        "cancelled": [model("quick"), gates["cancelled"].entry, model("last")],
        "twice": [gates["twice"].entry],
        **{name: [model("quick")] for name in ("typo", "hunted")},
    }
    for name, models in suites.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"models": models, **QUICK}))
    with Served(folder, *(f"{name}.yaml" for name in suites), "--jobs", 1) as served:
        served.ready()
        (folder / "typo.yaml").write_text("models: [quick\ntargets: portable\n")
        yield SimpleNamespace(served=served, gates=gates)


@pytest.fixture(scope="module")
def ui(site, browser):  # noqa: F811
    with logged_in(browser, site.served) as ui:
        yield ui


@pytest.fixture(autouse=True)
def idle_browser(ui):
    yield
    ui.leave()


def _at_its_gate(site, suite):
    run = site.served.submit(f"regression/{suite}-on-demand").json()
    site.served.until(site.gates[suite].worker)
    return run


def _history(site, suite):
    query = f"""SELECT r.status, count(model) AS cases FROM runs r LEFT JOIN cases USING (run_id)
        WHERE r.suite = '{suite}' GROUP BY run_id, r.status ORDER BY run_id"""
    return [(row["status"], row["cases"]) for row in sql(site.served.store, query)]


def test_pause_lets_the_running_case_end_and_resume_continues_the_run(site, ui):
    served, run = site.served, _at_its_gate(site, "paused")
    flow = served.flow_process()
    ui.pause(run, seconds=3600)
    site.gates["paused"].open()
    served.until(lambda: "[1/3]" in served.output or not is_alive(flow))
    assert _history(site, "paused") == [("running", 1)]
    served.until(lambda: served.state(run) == "Paused")
    site.gates["next"].open()  # its case may have started in the moment before the run saw the pause
    shown = ui.shows(run, r"UTC Paused (?=.*Paused. Nothing more starts).* \[1/3\] pass paused / portable")
    assert "[3/3]" not in shown
    ui.resume(run)
    served.ended(run)
    assert ui.shows(run, r"UTC Completed .* cases of paused .* \[3/3\]").count("cases of paused") == 1
    assert _history(site, "paused") == [("finished", 3)]


def test_a_pause_ends_by_itself_after_its_timeout(site, ui):
    served, run = site.served, _at_its_gate(site, "timed")
    ui.pause(run, seconds=5)
    served.reaches(run, "RUNNING", *ENDED)
    site.gates["timed"].open()
    assert served.ended(run)["state_name"] == "Completed"
    ui.shows(run, r"UTC Completed .* Pausing .* Resumed .* \[2/2\]")
    assert _history(site, "timed") == [("finished", 2)]


def test_a_double_click_on_submit_starts_one_run(site, ui):
    """A quick browser disables the button before the second click, so the form is also sent once more."""
    served, deployment = site.served, "regression/twice-on-demand"
    _at_its_gate(site, "twice")  # so that the further requests wait
    for clicks in (2, 1):
        ui.open_form(deployment)
        ui.submit(deployment, clicks)
    site.gates["twice"].open()
    runs = [served.ended(run) for run in served.runs(deployment)]
    ui.page.goto(f"{served.url}/v2/deployments/deployment/{served.deployment(deployment)}")
    assert len(runs) > 2
    for state, count in (("Completed", 2), ("Duplicate", len(runs) - 2)):
        expect(ui.page.get_by_role("tabpanel").get_by_text(state, exact=True)).to_have_count(count)
    assert _history(site, "twice") == [("finished", 1)] * 2


@pytest.fixture(scope="module")
def mistyped(site, ui):
    """A run of a suite that is no valid YAML, under the name that the form suggests."""
    ui.open_form(TYPO)
    (run,) = ui.submit(TYPO)
    return site.served.ended(run)


def test_the_name_that_the_form_made_up_is_replaced(ui, mistyped):
    assert ui.shows(mistyped, r"^Runs typo, [\d: -]+ UTC Failed")


def test_a_typed_name_stays_even_if_prefect_could_have_made_it_up(site, ui):
    ui.open_form(TYPO)
    ui.page.get_by_label("Run Name").click(click_count=3)
    ui.page.keyboard.type("tiny-llama")
    (run,) = ui.submit(TYPO)
    site.served.ended(run)
    assert ui.shows(run, "^Runs tiny-llama Failed")


def test_the_log_names_a_yaml_mistake_first(ui, mistyped):
    ui.shows(mistyped, "Could not notify anyone.* Finished in state")
    lines = ui.page.get_by_role("log").get_by_role("listitem")
    expect(lines.nth(1)).to_have_text(re.compile(r"^ERROR\s+\S*typo.yaml:2"), use_inner_text=True)
    expect(lines.nth(2)).to_contain_text("Could not notify anyone")


def test_a_cancelled_runs_matrix_has_the_models_that_did_not_run(site, ui):
    served, run = site.served, _at_its_gate(site, "cancelled")
    served.until(lambda: _history(site, "cancelled") == [("running", 1)])
    flow = served.flow_process()
    ui.cancel(run)
    all_ended([flow])
    assert served.ended(run)["state_name"] == "Cancelled"
    ui.open_run(run)
    ui.page.get_by_role("tab", name="Artifacts").click()
    ui.page.get_by_role("link", name="cancelled-matrix").click()
    matrix = ui.page.get_by_test_id("markdown-display")
    for row in ("quick ✅ pass", "cancelled not run", "last not run"):
        expect(matrix).to_contain_text(row, use_inner_text=True)


def test_a_hunt_pauses_too_and_can_then_be_cancelled(site, ui):
    served, deployment = site.served, "hunt/hunted-hunt"
    run = served.submit(deployment, minutes=600).json()
    served.says("600 minutes on portable")
    ui.pause(run, seconds=3600)
    ui.shows(run, "UTC Paused .* Paused. Nothing more starts")

    # The suite's other requests wait meanwhile, and need not start for a duplicate to be dropped.
    first, again, other = (served.submit(deployment, minutes=0, seed=seed).json() for seed in (0, 0, 1))
    assert served.ended(again)["state_name"] == "Duplicate"
    for waiting in (first, other):
        assert served.state(waiting) in ("Scheduled", "Late")
        served.api(f"/flow_runs/{waiting['id']}/set_state", {"state": {"type": "CANCELLED"}})

    flow = served.flow_process()
    processes = [flow, *flow.children(recursive=True)]
    ui.cancel(run)
    all_ended(processes)
    assert served.ended(run)["state_name"] == "Cancelled"


def test_the_site_asks_for_the_password_until_it_is_right_and_then_no_more(site, page):  # noqa: F811
    """A headless browser draws no dialog. It reports each one, and takes what would be typed into it."""
    served, dialogs = site.served, []
    served.until((served.store / "reports/index.html").exists)
    user, password = served.password.split(":")
    typed = [(user, "wrong"), None, ("", served.password), (user, password)]
    session = page.context.new_cdp_session(page)

    def answer(dialog):
        dialogs.append((dialog["authChallenge"]["origin"], dialog["authChallenge"]["realm"]))
        response = {"response": "CancelAuth"}
        if login := typed.pop(0):
            response = {"response": "ProvideCredentials", "username": login[0], "password": login[1]}
        session.send(
            "Fetch.continueWithAuth", {"requestId": dialog["requestId"], "authChallengeResponse": response}
        )

    session.on("Fetch.authRequired", answer)
    session.on(
        "Fetch.requestPaused",
        lambda each: session.send("Fetch.continueRequest", {"requestId": each["requestId"]}),
    )
    session.send("Fetch.enable", {"handleAuthRequests": True})

    page.goto(f"{served.url}/reports/")
    expect(page.locator("body")).to_contain_text("the user is before its colon, and the password after")
    assert page.reload().ok
    expect(page).to_have_title(re.compile("etdrift"))
    assert page.goto(f"{served.url}/reports/index.html").ok
    assert dialogs == [(served.url, "etdrift")] * 4
