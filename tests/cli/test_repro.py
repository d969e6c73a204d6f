"""`etdrift repro`, with a script that runs in a process of its own."""

import shutil
import subprocess
import sys

import pytest

from etdrift.errors import UserError
from etdrift.findings import Finding, Kind
from etdrift.history.queries.case_details import find_case
from etdrift.history.storage.store import Store
from etdrift.repro.search import reproduce
from etdrift.vocabulary import Stage
from tests.history.nights import MISMATCH, NO_NETWORK, night, result
from tests.support import CASES, etdrift, run_suite


@pytest.mark.journeys
def test_the_folder_stands_alone(tmp_path):
    suite = tmp_path / "suite"
    suite.mkdir()
    for name in ("models.py", "passes.py"):
        shutil.copy(CASES / name, suite)
    target = {"name": "planted", "extends": "xnnpack-fp32", "passes": ["passes.py:wrong_kernel"]}
    ran = run_suite(suite, models=[{"source": "models.py:tower"}], targets=[target], checks=["layers"])

    done = etdrift("repro", "tower", "planted", "--output", tmp_path / "bug", "--store", ran.store)

    assert done.returncode == 0 and "layer 2.1 alone, 1 operator (tanh)" in done.stdout, done.stderr
    shutil.rmtree(suite)
    bug = (tmp_path / "bug").rename(tmp_path / "sent")
    assert {path.name for path in bug.iterdir()} == {"repro.py", "data.pt", "report.md", "passes.py"}
    script, report = (bug / "repro.py").read_text(), (bug / "report.md").read_text()
    assert "etdrift" not in script and str(tmp_path) not in script + report
    assert len(script.splitlines()) < 140 and "| executorch | 1." in report and "FAULT: output 0" in report
    sent = subprocess.run([sys.executable, bug / "repro.py"], cwd="/", capture_output=True, text=True)
    assert sent.returncode == 1 and "FAULT: output 0" in sent.stdout, sent.stderr


@pytest.mark.parametrize(
    ("findings", "kind", "said"),
    [
        ([], None, "no failure to reproduce: its status is pass"),
        ([MISMATCH], Kind.CRASH, "has no crash, only mismatch"),
        ([NO_NETWORK], None, "the hub cannot be reached"),
        ([Finding(Kind.OVER_BUDGET, Stage.LOWER, "too large")], None, "only over_budget: too large"),
        ([MISMATCH], None, "is not empty: name a new folder, or add --force"),
    ],
)
def test_what_cannot_be_done_is_refused_and_no_file_is_touched(tmp_path, findings, kind, said):
    store = Store.create(tmp_path / "store")
    night(store, result(*findings))
    mine = tmp_path / "bug" / "repro.py"
    mine.parent.mkdir()
    mine.write_text("mine")

    with pytest.raises(UserError, match=said):
        reproduce(find_case(store, "ffn", "xnnpack-int8"), mine.parent, kind)

    assert mine.read_text() == "mine"
