"""A source from another package, installed as a folder on the path."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from etdrift.case import ModelSpec, Source
from etdrift.errors import UserError
from etdrift.registry.sources import SOURCES
from etdrift.worker.builder.building import identify
from etdrift.worker.models.loading import load_model
from tests.support import Ran, etdrift, etdrift_process, write_suite

LOADER = """
import torch

class Unexportable(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else x

def load(name, width=4):
    kind = {"dense/v1": torch.nn.Linear, "branching": Unexportable}[name]
    return kind(width, width), (torch.ones(1, width),)
"""
SPEC = """
from etdrift.plugin.spec import SourceSpec

SPEC = SourceSpec(name="acme", implementation="acme_models.loader:load")
"""


def install(site):
    files = {
        "acme_models/__init__.py": "",
        "acme_models/loader.py": LOADER,
        "acme_models/spec.py": SPEC,
        "acme_models/broken.py": "import a_package_that_is_missing",
        "acme_models-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme-models\nVersion: 1.0\n",
        "acme_models-1.0.dist-info/entry_points.txt": """
            [etdrift.sources]
            acme = acme_models.spec:SPEC
            broken = acme_models.broken:SPEC
        """,
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(textwrap.dedent(text))


@pytest.mark.thorough
def test_a_source_from_its_run_to_its_reproducer_and_its_removal(tmp_path):
    site, store, bug = tmp_path / "site", tmp_path / "store", tmp_path / "bug"
    install(site)
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    models = [{"source": "acme:dense/v1", "options": {"width": 8}}, "acme:branching", "broken:net"]
    expected = [{"model": "branching", "kind": "error", "reason": "planted"}]
    suite = write_suite(tmp_path, models=models, targets=["portable"], checks=["outputs"], expected=expected)
    done = etdrift_process("run", suite, "--direct", "--jobs=1", "--store", store, env=variables)
    written = etdrift_process(
        "repro", "branching", "portable", "--store", store, "--output", bug, env=variables
    )
    assert written.returncode == 0, written.stdout + written.stderr

    shutil.rmtree(site)
    ran = Ran(store, done.returncode, done.stdout, done.stderr)
    ran.assert_healthy("v1")
    assert ran.rows("causes", "v1", name="acme-models")[0]["value"] == "1.0"
    assert "the source broken of acme-models 1.0 could not be loaded" in ran.failure("net")["message"]
    assert "branching" in etdrift("show", "--store", store).stdout
    script = subprocess.run([sys.executable, bug / "repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "data-dependent" in script.stdout + script.stderr


@pytest.fixture
def acme(tmp_path, monkeypatch):
    install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(SOURCES, "specs", None)  # they are found again
    yield lambda **options: load_model(ModelSpec("m", Source("acme", "dense/v1"), options), tmp_path)
    for name in [name for name in sys.modules if name.startswith("acme_models")]:
        del sys.modules[name]


def test_an_upgrade_that_makes_the_same_model_starts_no_series(acme, tmp_path):
    before = identify(acme())
    upgraded = LOADER.replace("    return kind(", "    print('loading')\n    return kind(")
    (tmp_path / "acme_models/loader.py").write_text(upgraded)
    del sys.modules["acme_models.loader"]
    assert identify(acme()) == before
    assert identify(acme(width=4)) != before


def test_a_wrong_option_is_named(acme):
    with pytest.raises(UserError, match=r"acme:dense/v1: .*'depth'.* it takes: width"):
        acme(depth=2)
