"""Builds with the real uv, from empty wheels in a local folder, so that nothing is downloaded."""

import errno
import fcntl
import os
import subprocess
import sys
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from etdrift.case import ToolchainSpec
from etdrift.cli.main import create_app
from etdrift.errors import MachineError, UserError
from etdrift.toolchains import cache
from etdrift.toolchains.cache import prepare
from etdrift.toolchains.releases import known_releases, pins

OLD = ToolchainSpec("1.2.0", release="1.2.0")


def wheel(folder, name, number, *metadata):
    module = name.replace("-", "_")
    info = f"{module}-{number}.dist-info"
    head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {number}", *metadata]
    with zipfile.ZipFile(folder / f"{module}-{number}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{module}/__init__.py", "")
        archive.writestr(f"{info}/METADATA", "\n".join(head) + "\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    folder.mkdir()
    for name, number in pins("1.2.0").items():
        wheel(folder, name, number, *["Requires-Dist: flatbuffers==1"] * (name == "tosa-tools"))
    wheel(folder, "torch", "99.0")
    wheel(folder, "vision", "1.0", "Requires-Dist: torch==2.11.0")
    wheel(folder, "vision", "2.0", "Requires-Dist: torch==99.0")
    wheel(
        folder,
        "executorch",
        "9.0.0",
        "Provides-Extra: ethos-u",
        "Requires-Dist: ethos-u-vela; extra == 'ethos-u'",
    )
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{folder}"]\n')
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("ETDRIFT_CACHE", str(tmp_path / "my cache"))
    monkeypatch.setenv("PATH", os.defpath)
    return folder


def folders():
    return [path.name for path in cache.cache_folder().iterdir() if path.is_dir()]


def test_current():
    facts = prepare(ToolchainSpec())
    assert (facts.python, facts.packages["ethos-u-vela"]) == (Path(sys.executable), version("ethos-u-vela"))


def test_a_release_is_built_once_with_its_pins(index, caplog):
    caplog.set_level("INFO")
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(prepare, [OLD, OLD])
    assert first == second == prepare(OLD)
    assert first.packages == pins("1.2.0")
    assert caplog.text.count("Building the toolchain") == 1
    assert list(first.python.parent.parent.glob("lib/*/site-packages/torch/__pycache__/*.pyc"))


def test_requires_never_move_the_pins(index):
    facts = prepare(ToolchainSpec("old", "1.2.0", requires=("vision",)))
    assert facts.packages == pins("1.2.0") | {"vision": "1.0"}
    with pytest.raises(UserError, match=r"`requires` \(vision>=2\) cannot be met"):
        prepare(ToolchainSpec("old", "1.2.0", requires=("vision>=2",)))
    assert folders() == [facts.python.parent.parent.name]


def test_a_newer_release_is_tried_with_its_own_metadata(index):
    assert prepare(ToolchainSpec("new", "9.0.0")).packages == {
        "executorch": "9.0.0",
        "torch": "99.0",
        "ethos-u-vela": "5.0.0",
    }
    with pytest.raises(UserError, match=r"8\.0\.0 cannot be installed; the tested releases are 1\.1\.0"):
        prepare(ToolchainSpec("none", "8.0.0"))


def test_no_network_is_the_machines_fault(index, tmp_path):
    (tmp_path / "uv.toml").write_text("offline = true\n")
    with pytest.raises(MachineError, match="check the network"):
        prepare(OLD)
    assert folders() == []


def test_a_cache_that_cannot_be_written(index, tmp_path):
    (tmp_path / "my cache").touch()
    with pytest.raises(MachineError, match="ETDRIFT_CACHE"):
        prepare(OLD)


def test_a_killed_build_and_a_lost_python_are_built_again(index):
    python = prepare(OLD).python
    name = python.parent.parent.name
    (cache.cache_folder() / f".{name}-killed/lib").mkdir(parents=True)
    python.unlink()
    assert prepare(OLD).python.exists()
    assert folders() == [name]


def test_locks_are_those_that_nfs_grants(index, monkeypatch):
    """It takes them as byte ranges: an exclusive one needs a file open for writing."""
    flock = fcntl.flock

    def as_on_nfs(file, kind):
        if kind & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(file, kind)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    prepare(OLD)
    (toolchain,) = cache.cached_toolchains()
    cache._in_use.pop(toolchain.folder).close()
    cache.remove(toolchain)
    assert folders() == []


def test_list_and_remove(index):
    def command(*words):
        return CliRunner().invoke(create_app(), ["toolchains", *words], catch_exceptions=False).stdout

    holder = (
        "from tests.toolchains.test_toolchains import *; prepare(OLD); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as run:
        run.stdout.readline()
        (name,) = folders()
        assert name in command("list")
        with pytest.raises(UserError, match="a run is using"):
            command("remove", "--all")
    with pytest.raises(UserError, match=r"no toolchain 1\.1\.0"):
        command("remove", "1.2", "1.1.0")
    assert f"removed {name}" in command("remove", "1.2")
    assert folders() == []


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, "-C", folder, *words], text=True).strip()


@pytest.fixture
def own(tmp_path):
    """A user's Python inside a repository, which has one commit."""
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / ".gitignore").write_text(".venv\n")
    (tmp_path / "src/executorch").mkdir(parents=True)
    (tmp_path / "src/executorch/passes.py").write_text("a = 1\n")
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "start")
    return ToolchainSpec("main", python=tmp_path / ".venv/bin/python"), next(
        tmp_path.glob(".venv/lib/*/site-packages")
    )


def test_a_checkouts_commit_and_changes_are_recorded(own, tmp_path):
    spec, site = own
    (site / "checkout.pth").write_text(str(tmp_path / "src"))
    before = sorted(site.rglob("*"))
    (tmp_path / "model.pte").touch()
    clean = prepare(spec)
    assert (clean.commit, clean.changes_digest) == (git(tmp_path, "rev-parse", "HEAD"), None)
    digests = set()
    for name, text in [("passes.py", "a = 2"), ("passes.py", "a = 3"), ("new.py", "b"), ("new.py", "c")]:
        (tmp_path / "src/executorch" / name).write_text(text)
        digests.add(prepare(spec).changes_digest)
    assert len(digests - {None}) == 4
    assert sorted(site.rglob("*")) == before


def test_the_repository_around_an_environment_is_not_executorchs(own):
    spec, site = own
    with pytest.raises(UserError, match="has no ExecuTorch"):
        prepare(spec)
    (site / "executorch").mkdir()
    assert prepare(spec).commit is None


@pytest.mark.parametrize("path", ["/bin/false", "/no/such/python", __file__])
def test_not_a_python(path):
    with pytest.raises(UserError, match="toolchain x: "):
        prepare(ToolchainSpec("x", python=Path(path)))


@pytest.mark.releases
@pytest.mark.parametrize("release", known_releases())
def test_each_real_release_builds(release):
    packages = prepare(ToolchainSpec(release, release)).packages
    assert {name: packages[name].partition("+")[0] for name in pins(release)} == pins(release)
