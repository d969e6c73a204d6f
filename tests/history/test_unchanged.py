"""Which last results `--changed` lets stand, and how a run that ran nothing again reads."""

from dataclasses import replace

import pytest
from typer.testing import CliRunner

from etdrift.case import DriftLimits
from etdrift.cli.main import create_app
from etdrift.findings import Finding, Kind, unchecked
from etdrift.history.queries.summary import read_run
from etdrift.history.recording import begin_run, resume_run
from etdrift.report import wording
from etdrift.report.notification import notification_for
from etdrift.vocabulary import CheckName, FailOn, Stage
from tests.history.nights import case, night, query, request, result

pytestmark = pytest.mark.thorough

WRONG = Finding(Kind.MISMATCH, Stage.RUN, "wrong", layer="up")


def ended(*findings, **fields):
    return replace(result(), findings=findings, fingerprint="same", **fields)


def standing(store, planned):
    with begin_run(store, request(store, [planned], only_changed=True)) as run:
        return run.standing_fingerprint(planned)


@pytest.mark.parametrize(
    ("nights", "stands"),
    [
        ([], False),
        ([ended()], True),
        ([ended(WRONG)], True),
        ([ended(Finding(Kind.ERROR, Stage.LOWER, "refused"))], True),
        ([ended(unchecked(CheckName.QUANTIZATION, "nothing_quantized", "it quantized nothing"))], True),
        ([result()], False),
        ([ended(WRONG, flaky=frozenset({WRONG.key}))], False),
        ([ended(Finding(Kind.TIMEOUT, Stage.LOWER, "slow"))], False),
        ([ended(Finding(Kind.CRASH, Stage.RUN, "SIGSEGV"))], False),
        ([ended(Finding(Kind.NONDETERMINISTIC_BUILD, Stage.LOWER, "other bytes")), ended()], False),
        ([ended(unchecked(CheckName.LAYERS, "layers", "the tapped build timed out"))], False),
    ],
)
def test_which_results_stand(store, nights, stands):
    for each in nights:
        night(store, each)
    assert standing(store, case()) == ("same" if stands else None)


def test_a_limit_on_latency_is_always_measured(store):
    night(store, ended())
    assert standing(store, case(drift=DriftLimits(latency_percent=10))) is None


def test_a_run_that_ran_nothing_again(store, tmp_path):
    cases = [case("good"), case("bad")]
    for planned, outcome in zip(cases, (ended(), ended(WRONG)), strict=True):
        night(store, outcome, planned)
    with begin_run(store, request(store, cases, only_changed=True)) as run:
        run.record_unchanged(cases[0])
    assert read_run(store).exit_status() == 3
    with resume_run(store, cases[0].suite) as run:
        assert run.remaining == cases[1:]
        run.record_unchanged(cases[1])
    summary = read_run(store)
    assert wording.tally(summary) == "2 not run again (1 still failing)"
    assert (summary.exit_status(), summary.exit_status({FailOn.NEW})) == (1, 0)
    assert notification_for(summary) is None
    assert query(store, f"FROM cases WHERE run_id = '{run.run_id}'") == []
    assert query(store, "SELECT model FROM open_failures") == [("bad",)]

    def command(*arguments):
        done = CliRunner().invoke(
            create_app(), [*map(str, arguments), "--store", store.path], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return done.output

    for name in ("run.html", "run.md"):
        command("report", "--output", tmp_path / name)
    command("report", "--site", tmp_path / "site")
    pages = (tmp_path / "run.html", tmp_path / "run.md", tmp_path / f"site/runs/{run.run_id}.html")
    for text in (command("show"), *(each.read_text() for each in pages)):
        assert "Still failing, and not run again" in text and "mismatch in layer up in run" in text
    command("drop", run.run_id, "--yes")
    assert query(store, "FROM unchanged") == []
