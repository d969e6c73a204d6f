"""`run --changed`: what moves a case's fingerprint, and a real run with it."""

import ctypes
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil
import pytest
import torch
from junitparser import JUnitXml

from etdrift.pipeline.attempt import CaseStoppedError
from etdrift.pipeline.fingerprints import surroundings
from etdrift.pipeline.job import Job, Steps, run_job
from etdrift.pipeline.steps import lower
from etdrift.pipeline.workers import lasting_workers
from etdrift.results import ToolchainFacts
from etdrift.suite.loading import load_suite
from etdrift.worker.builder.fingerprint import Fingerprinter
from etdrift.worker.models.model import Model
from tests.support import etdrift, sql

pytestmark = pytest.mark.thorough

FILES = {
    "models.py": """
import pathlib, sys, torch
from helpers import activation

HERE = pathlib.Path(__file__).parent
sys.path.append(str(HERE / "site-packages"))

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

def conv():
    layout = getattr(torch, pathlib.Path("layout.txt").read_text())
    return torch.nn.Conv2d(2, 2, 2).to(memory_format=layout), (torch.ones(1, 2, 3, 3),)

def custom():
    library = torch.library.Library("mine", "DEF")
    library.define("scaled(Tensor x) -> Tensor")
    library.define("scaled.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
    library.impl("scaled", lambda x: x * float((HERE / "gain.txt").read_text()), "CPU")
    library.impl("scaled", torch.empty_like, "Meta")
    module = torch.nn.Identity()
    module.forward, module.library = lambda x: torch.ops.mine.scaled(x), library
    return module, (torch.ones(2),)
""",
    "helpers.py": "def activation(x):\n    return x.relu()  # plain\n",
    "tools.py": """
import importlib, pathlib, torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import PassResult

HERE = pathlib.Path(__file__).parent
SETTINGS = type("Settings", (), {})

def swap(module):
    names = [importlib.import_module(name).OPERATOR for name in ("installed", "regis" + "try")]
    for name in {*names, SETTINGS.operator} - {"relu"}:
        for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.relu.default):
            node.target = getattr(ops.edge.aten, name).default
    return PassResult(module, True)

def score(outputs, labels):
    return float((HERE / "score.txt").read_text())

setattr(SETTINGS, "operator", (HERE / "operator.txt").read_text())
""",
    "site-packages/installed.py": "OPERATOR = 'relu'\n",
    "registry.py": "OPERATOR = 'relu'\nUNUSED = 1\n",
    "operator.txt": "relu",
    "layout.txt": "contiguous_format",
    "gain.txt": "2.0",
    "score.txt": "1.0",
    "batch.txt": "8",
    "labels.txt": "0\n1\n",
    "suite.yaml": """
name: gate
checks: [outputs]
targets: [portable, {name: own, extends: portable, passes: ["tools.py:swap"]}]
models:
  - {source: "models.py:net", labels: labels.txt, tags: [small]}
  - {source: "models.py:net", name: scored, labels: labels.txt, metric: "tools.py:score"}
  - models.py:conv
  - models.py:custom
""",
}
PLAIN, WITH_PASS = ("net", "portable"), ("net", "own")
SCORED, CONV, CUSTOM = ((name, "portable") for name in ("scored", "conv", "custom"))
# The last step that a case takes.
EXPORT, LOWER, RUN = "export", "lower", "run"
PATCH = (
    "import executorch.exir as exir, functools\n"
    "exir.ExecutorchBackendConfig.__init__ = "
    "functools.partialmethod(exir.ExecutorchBackendConfig.__init__, segment_alignment=4096)\ndef "
)
EDITS = [
    (PLAIN, "suite.yaml", "name: gate", "name: nightly", EXPORT),
    (PLAIN, "suite.yaml", "[small]", "[tiny]", EXPORT),
    (PLAIN, "helpers.py", "# plain", "# a comment", LOWER),
    (PLAIN, "models.py", "Linear(4, 8)", "Linear(4, 9)", LOWER),
    (PLAIN, "helpers.py", "def ", PATCH, RUN),
    (PLAIN, "helpers.py", "relu", "sigmoid", RUN),
    (PLAIN, "gain.txt", "2.0", "2.5", RUN),
    (PLAIN, "batch.txt", "8", "9", RUN),
    (PLAIN, "labels.txt", "1", "2", RUN),
    (PLAIN, "suite.yaml", "name: gate", "limits: {cpu_ops: 9}", RUN),
    (WITH_PASS, "registry.py", "UNUSED = 1", "UNUSED = 2", LOWER),
    (WITH_PASS, "registry.py", "relu", "tanh", RUN),
    (WITH_PASS, "site-packages/installed.py", "relu", "tanh", RUN),
    (WITH_PASS, "operator.txt", "relu", "tanh", RUN),
    (SCORED, "operator.txt", "relu", "tanh", LOWER),
    (SCORED, "score.txt", "1.0", "0.5", RUN),
    (CONV, "layout.txt", "contiguous_format", "channels_last", RUN),
    (CUSTOM, "operator.txt", "relu", "tanh", LOWER),
    (CUSTOM, "gain.txt", "2.0", "2.5", RUN),
]


def project(folder, file=None, old="", new=""):
    (folder / "site-packages").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new) if name == file else text)
    return folder / "suite.yaml"


@pytest.fixture(scope="module")
def workers():
    return lasting_workers()


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    def of(key, *edit):
        cases = load_suite(str(project(tmp_path_factory.mktemp("checkout"), *edit))).cases()
        return next(case for case in cases if case.key[:2] == key)

    return of


@pytest.fixture(scope="module")
def unedited(case_of, workers):
    """No runtime has the custom operator, so only the metric's case runs."""
    return cache(
        lambda key: (
            run_job(Job(case_of(key)), workers, Steps() if key == SCORED else Steps(run=stop)).fingerprint
        )
    )


def stop(_):
    raise CaseStoppedError


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: f"{edit[0][0]} {edit[1]} {edit[3][:20]}")
def test_how_far_a_case_goes_after_an_edit(case_of, unedited, workers, edit):
    key, file, old, new, last_step = edit
    taken = [EXPORT]
    steps = Steps(
        lower=lambda each: taken.append(LOWER) or lower(each), run=lambda _: stop(taken.append(RUN))
    )
    result = run_job(Job(case_of(key, file, old, new), unless=unedited(key)), workers, steps)
    assert unedited(key) and old in FILES[file] and not result.findings
    assert (taken[-1], result.unchanged) == (last_step, last_step != RUN)


@pytest.mark.parametrize(("appended", "in_doubt"), [(b"", False), (b"executorch", True)])
def test_a_model_that_loads_kernels_for_the_runtime_always_runs(tmp_path, appended, in_doubt):
    fingerprinter, library = Fingerprinter(), tmp_path / "kernels.so"
    library.write_bytes(Path(psutil._psutil_linux.__file__).read_bytes() + appended)
    ctypes.CDLL(str(library))
    assert (fingerprinter.of_model(Model(torch.nn.Identity(), ()), []) is None) == in_doubt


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
    done = etdrift("run", suite, "--direct", "--changed", "--fail-on=new", *flags)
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
