import pytest
from typer.testing import CliRunner

from etdrift.cli.main import create_app

pytestmark = pytest.mark.thorough


def test_a_suite(tmp_path, monkeypatch):
    monkeypatch.setenv("ETDRIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ETDRIFT_VULKAN_PREFIX", str(tmp_path / "no-vulkan"))
    (tmp_path / "suite.yaml").write_text("""
models: zoo:attention
toolchains: [current, 1.2.0, {name: main, python: gone/python}]
targets:
  - vgf-int
  - {name: on-fvp, extends: ethos-u55-128, fvp: "{toolchain}.elf"}
  - {name: on-board, extends: ethos-u55-128, command: [sh, "{program}"]}
""")
    result = CliRunner().invoke(
        create_app(), ["doctor", str(tmp_path), "--store", str(tmp_path / "store")], catch_exceptions=False
    )
    store, current, release, own = result.stdout.split("\n\n")
    parts = {line.split()[1]: line.split()[0] for line in current.splitlines()[1:]}
    assert parts == {
        "python": "ok",
        "executorch": "ok",
        "ethos-u": "ok",
        "vgf": "FAIL",
        "on-fvp": "FAIL",
        "on-board": "ok",
    }
    assert "ran it on ethos-u-sim" in current
    assert f"{tmp_path}/current.elf" in current
    assert "can be written" in store
    assert "not built yet" in release
    assert "FAIL" in own
    assert result.exit_code == 1
    assert [path.name for path in tmp_path.iterdir()] == ["suite.yaml"]
