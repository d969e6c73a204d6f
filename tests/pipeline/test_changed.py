"""`run --changed`: what moves a case's fingerprint, and a real run with it."""

import json
from dataclasses import replace

import pytest
from junitparser import JUnitXml

from etdrift.pipeline.attempt import CaseStoppedError
from etdrift.pipeline.fingerprints import surroundings
from etdrift.pipeline.job import Job, Steps, run_job
from etdrift.pipeline.workers import Workers
from etdrift.results import ToolchainFacts
from etdrift.suite.loading import load_suite
from tests.support import etdrift, sql

FILES = {
    "models.py": """
import os, pathlib, torch
from helpers import activation

class Net(torch.nn.Linear):
    def forward(self, x):
        return activation(super().forward(x)) * self.gain

def net():
    module = Net(4, 3)
    module.gain = float(pathlib.Path("gain.txt").read_text())
    shapes = ({0: torch.export.Dim("batch", max=int(pathlib.Path("batch.txt").read_text()))},)
    return {"module": module, "inputs": [(torch.randn(2, 4),)], "dynamic_shapes": shapes}

def other():
    return torch.nn.Linear(4, 8), (torch.ones(1, 4),)
""",
    "helpers.py": "def activation(x):\n    return x.relu()  # plain\n",
    "tools.py": """
def keep(module):
    from limits import MOST
    assert MOST

def score(outputs, labels):
    return 1.0
""",
    "limits.py": "MOST = 1\n",
    "gain.txt": "2.0",
    "batch.txt": "8",
    "labels.txt": "0\n1\n",
    "suite.yaml": """
name: gate
targets: [{name: own, extends: portable, passes: ["tools.py:keep"]}]
models: [{source: "models.py:net", labels: labels.txt, metric: "tools.py:score", tags: [small]}]
""",
}
SAME, OTHER, IN_DOUBT = "same", "other", "in doubt"
EDITS = [
    ("helpers.py", "# plain", "# a comment", SAME),
    ("models.py", "Linear(4, 8)", "Linear(4, 9)", SAME),
    ("suite.yaml", "name: gate", "name: nightly", SAME),
    ("suite.yaml", "[small]", "[tiny]", SAME),
    ("helpers.py", "relu", "sigmoid", OTHER),
    ("gain.txt", "2.0", "2.5", OTHER),
    ("batch.txt", "8", "9", OTHER),
    ("labels.txt", "1", "2", OTHER),
    ("limits.py", "1", "2", OTHER),
    ("tools.py", "1.0", "0.5", OTHER),
    ("helpers.py", "def ", "import executorch.exir\nexecutorch.exir.patched = True\ndef ", OTHER),
    ("suite.yaml", "name: gate", "limits: {cpu_ops: 1}", OTHER),
    ("limits.py", "1", "open('gain.txt').read()", IN_DOUBT),
    ("limits.py", "MOST = 1", "import os\nMOST = os.getcwd()", IN_DOUBT),
    ("tools.py", "return 1.0", "import torch\n    return torch.load('best.pt')", IN_DOUBT),
]


def project(folder, edit=None):
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(*edit[1:3]) if edit and edit[0] == name else text)
    return folder / "suite.yaml"


def stop(_):
    raise CaseStoppedError


@pytest.fixture(scope="module")
def fingerprint_of(tmp_path_factory):
    workers = Workers()

    def of(edit=None):
        (case,) = load_suite(str(project(tmp_path_factory.mktemp("checkout"), edit))).cases()
        result = run_job(Job(case), workers, Steps(lower=stop))
        assert not result.findings
        return result.fingerprint

    yield of
    workers.close()


@pytest.fixture(scope="module")
def unedited(fingerprint_of):
    return fingerprint_of()


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: f"{edit[0]} {edit[2][:20]}")
def test_what_an_edit_does_to_the_fingerprint(fingerprint_of, unedited, edit):
    assert unedited and edit[1] in FILES[edit[0]]
    assert {unedited: SAME, None: IN_DOUBT}.get(fingerprint_of(edit), OTHER) == edit[3]


def test_a_toolchain_counts_by_its_content(tmp_path, monkeypatch):
    toolchain = ToolchainFacts("current", tmp_path, "3.11.2", {"torch": "2.15.0"}, folders=(tmp_path,))
    (tmp_path / "lowering.py").write_text("steps = 1")
    seen = [surroundings(toolchain), surroundings(replace(toolchain, packages={"torch": "2.15.1"}))]
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__/lowering.pyc").touch()
    assert surroundings(toolchain) == seen[0]
    (tmp_path / "lowering.py").write_text("steps = 2")
    seen.append(surroundings(toolchain))
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    assert len({*seen, surroundings(toolchain)}) == 4
    assert surroundings(replace(toolchain, commit="1a2b")) is None


def test_a_gate_runs_what_changed_and_keeps_an_old_failure(tmp_path):
    suite, nightly, gate = project(tmp_path / "project"), tmp_path / "nightly", tmp_path / "gate"
    suite.write_text("""
checks: [outputs]
targets: [portable, xnnpack-fp32]
models:
  - models.py:net
  - {source: "models.py:other", limits: {cpu_ops: 0}}
""")
    assert etdrift("run", suite, "--direct", "--store", nightly).returncode == 1
    (suite.parent / "gain.txt").write_text("3.0")
    flags = "--against", nightly, "--store", gate, "--junit", tmp_path / "junit.xml", "--format=json"
    done = etdrift("run", suite, "--changed", "--fail-on=new", *flags)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [each["model"] for each in result["cases"]] == ["net", "net"]
    assert {(each["model"], each["target"], each["open_failure"]) for each in result["unchanged"]} == {
        ("other", "portable", "over_budget at lower"),
        ("other", "xnnpack-fp32", None),
    }
    (tests,) = JUnitXml.fromfile(str(tmp_path / "junit.xml"))
    assert (tests.tests, tests.failures, tests.skipped) == (4, 1, 1)
    assert sql(nightly, "SELECT model, target FROM open_failures") == [
        {"model": "other", "target": "portable"}
    ]
