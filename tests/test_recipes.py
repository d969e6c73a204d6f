"""docs/architecture.md says that a runner is one file and one row."""

import os
import shutil
import subprocess
import sys

from tests.support import ROOT, Ran, model, write_suite

RUNNER = """
from etdrift.runners.host.runner import HostRunner


class DoublingRunner(HostRunner):
    def call(self, method, inputs):
        self.counters = {"calls": 1}
        return super().call(method, [2 * value for value in inputs])
"""
ROW = """RunnerTraits("doubling", "doubling:DoublingRunner", (Backend.PORTABLE,), has_counters=True),"""


def test_a_runner_is_one_file_and_one_row(tmp_path):
    package = shutil.copytree(ROOT / "etdrift", tmp_path / "etdrift")
    (package / "worker/runners/doubling.py").write_text(RUNNER)
    table = package / "registry/runners.py"
    before, end, after = table.read_text().partition("\n)\n")
    table.write_text(f"{before}\n    {ROW}{end}{after}")
    targets = ["portable", {"name": "mine", "extends": "portable", "runner": "doubling"}]
    suite = write_suite(tmp_path, models=[model("models.py:tower", "*")], targets=targets, checks="layers")

    done = subprocess.run(
        [sys.executable, "-m", "etdrift", "run", suite, "--direct", "--store", tmp_path / "store"],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    ran = Ran(tmp_path / "store", done.returncode, done.stdout, done.stderr)
    assert [ran.case("tower", target=name)["runner"] for name in ("portable", "mine")] == ["host", "doubling"]
    assert ran.failure("tower")["layer"] == "0.0"
    assert [(row["target"], row["name"]) for row in ran.rows("counters", "tower")] == [("mine", "calls")]
