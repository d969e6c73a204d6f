"""The workflow's own shell steps, run on a real store with a stand-in for GitHub's `gh`."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from etdrift.history.storage.store import Store
from etdrift.vocabulary import Triage
from tests.history.nights import MISMATCH, night, result

pytestmark = pytest.mark.thorough

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "deploy/github-workflow.yaml").read_text())
STEPS = {step.get("id"): step for step in WORKFLOW["jobs"]["nightly"]["steps"]}
GH = """#!/bin/sh
if [ "$1" = api ]; then cat "$RUNNER_TEMP/listing.json"
else mkdir "$7" && cp "$RUNNER_TEMP/$3.tar" "$7/rows.tar"; fi
"""


def backup(run, day, branch="main", repository=1, expired=False):
    made_by = {"id": run, "head_branch": branch, "repository_id": 1, "head_repository_id": repository}
    return {"created_at": f"2026-03-0{day}T03:00:00Z", "expired": expired, "workflow_run": made_by}


@pytest.fixture
def step(tmp_path):
    if not shutil.which("jq"):
        pytest.skip("jq is not on PATH")
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)

    def run(name, backups=(), new_history=""):
        (tmp_path / "listing.json").write_text(json.dumps({"artifacts": backups}))
        variables = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "RUNNER_TEMP": str(tmp_path),
            "GITHUB_REF_NAME": "main",
            "NEW_HISTORY": new_history,
        }
        command = ["bash", "-e", "-c", STEPS[name]["run"]]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_history_outlives_its_cache_and_no_program_or_tensor_leaves(step, tmp_path):
    files = dict.fromkeys(("program.pte", "program.ptd", "tensors.npz", "log.txt"), b"private bytes")
    failing, path = replace(result(MISMATCH), artifacts=files), tmp_path / ".etdrift"
    night(Store.create(path), failing)
    assert step("rows").returncode == 0
    leaving = [tmp_path / "rows.tar", *filter(Path.is_file, path.rglob("*"))]
    assert not any(b"private bytes" in each.read_bytes() for each in leaving)

    shutil.rmtree(path)
    (tmp_path / "rows.tar").rename(tmp_path / "12.tar")
    others = [backup(11, 1), backup(13, 3, repository=2), backup(14, 4, "topic"), backup(15, 5, expired=True)]
    done = step("history", [*others, backup(12, 2)])
    assert done.returncode == 0 and "::warning::" in done.stdout, done.stderr
    assert [each.triage for each in night(Store.open(path), failing).failures] == [Triage.KNOWN]


@pytest.mark.parametrize(("asked", "status", "said"), [("", 1, "::error::"), ("true", 0, "::warning::")])
def test_baselines_restart_only_when_someone_asks(step, asked, status, said):
    done = step("history", new_history=asked)
    assert done.returncode == status and done.stdout.startswith(said)


def test_the_store_is_saved_only_once_it_is_cut_to_its_rows():
    steps = [step for job in WORKFLOW["jobs"].values() for step in job["steps"]]
    leaving = [
        step for step in steps if step.get("uses", "").startswith(("actions/upload", "actions/cache/save"))
    ]
    stores = [step for step in leaving if not step["with"]["path"].startswith(("results/", "site"))]
    assert len(stores) == 2 and all("steps.rows.outcome == 'success'" in step["if"] for step in stores)


def test_the_gate_needs_nothing_that_a_fork_lacks():
    needed = json.dumps([WORKFLOW["env"], WORKFLOW["jobs"]["gate"]])
    assert "vars." not in needed and "secrets." not in needed
