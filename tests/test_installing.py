"""etdrift as others install it: from a wheel or a git URL, with no checkout in reach."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ETDRIFT, ROOT, Ran, write_suite

pytestmark = pytest.mark.journeys

UV = Path(ETDRIFT).with_name("uv")
PACKAGED = ("etdrift", "flows", "tasks", "configs")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    return {
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if "__pycache__" not in parent
    }


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A venv for each way. They borrow the dependencies, whose folder does not hold etdrift's own code."""
    folder = tmp_path_factory.mktemp("installing")
    source = folder / "source"
    for name in PACKAGED:
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *step, cwd=source)
    run(UV, "build", "--out-dir", folder, source)  # the wheel is built from the source distribution
    ways = {"wheel": next(folder.glob("*.whl")), "git": f"git+{source.as_uri()}"}
    for way, requirement in ways.items():
        run(UV, "venv", "--python", sys.executable, folder / way)
        run(UV, "pip", "install", "--python", folder / way, "--no-deps", requirement)
        (packages,) = (folder / way).glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    return {way: folder / way for way in ways}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_every_file_is_installed(installed, way, tmp_path):
    where = run(installed[way] / "bin/python", "-c", "import etdrift; print(*etdrift.__path__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(installed[way])
    assert files(Path(where.strip())) == files(ROOT / "etdrift")


def test_it_builds_its_native_runner_runs_through_prefect_and_writes_the_site(installed, tmp_path):
    native = {"name": "guarded", "extends": "xnnpack-int8", "runner": "native"}
    suite = write_suite(tmp_path, models=["zoo:linear_plain"], targets=[native])
    how = {"cwd": tmp_path, "env": {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}}
    command = installed["wheel"] / "bin/etdrift"
    run(command, "run", suite, **how)
    assert (
        run(command, "sql", "SELECT runner, status FROM cases", "--format=csv", **how).split()[1]
        == "native,pass"
    )
    run(command, "report", "--site", "site", **how)
    assert {each.suffix for each in files(tmp_path / "site")} >= {".html", ".js", ".css"}


def test_the_example_plug_in_from_its_wheel_to_its_removal(installed, tmp_path):
    venv, store = installed["git"], tmp_path / "store"
    example = shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin")

    def install():
        shutil.rmtree(tmp_path / "dist", ignore_errors=True)
        run(UV, "build", "--wheel", "--out-dir", tmp_path / "dist", example)
        run(UV, "pip", "install", "--python", venv, *(tmp_path / "dist").glob("*.whl"))

    def etdrift(*arguments):
        command = [venv / "bin/etdrift", *arguments, "--store", store]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return Ran(store, done.returncode, done.stdout, done.stderr)

    def edit(name, old, new):
        (example / name).write_text((example / name).read_text().replace(old, new))

    install()
    first = etdrift("run", example, "--direct")
    assert first.returncode == 0, first.stdout + first.stderr
    first.assert_healthy("detector", target="toy")
    toy = first.case("detector", target="toy")
    assert (toy["runner"], toy["partitions"], toy["layers_matched"]) == ("toy-sim", 2, 4)
    assert first.failure("detector", target="toy-fast")["layer"] == "gate"
    assert first.rows("checks", "detector", target="toy", name="toy-memory")[0]["outcome"] == "passed"

    doctor = etdrift("doctor", example)
    assert doctor.returncode == 0 and "built a layer for toy and ran it on toy-sim" in doctor.stdout
    again = etdrift("run", example, "--direct", "--target", "toy", "--changed")
    again.assert_healthy("detector")

    edit("pyproject.toml", "1.0.0", "1.1.0")
    edit("etdrift_toy/runner/accelerator.py", "np.maximum(values, 0)", "np.maximum(values, 0.1)")
    edit("suite.yaml", "8192", "1000")
    install()
    upgraded = etdrift("run", example, "--direct", "--target", "toy")
    failures = {row["kind"]: row for row in upgraded.rows("findings", "detector", severity="failure")}
    assert failures["mismatch"]["layer"] == "act"
    assert "the accelerator has 1,000" in failures["check_failed"]["message"]
    assert upgraded.stdout.count("etdrift-toy") == upgraded.stdout.count("etdrift-toy 1.0.0 -> 1.1.0") > 0
    assert upgraded.case("detector")["series"] == toy["series"]

    run(UV, "pip", "uninstall", "--python", venv, "etdrift-toy")
    assert "layer act" in etdrift("show").stdout
    assert etdrift("report", "--output", "report.html", "--site", "site").returncode == 0
    assert "no installed package offers the backend toy" in etdrift("repro", "detector", "toy").stderr
    assert etdrift("run", example, "--direct").returncode == 2
