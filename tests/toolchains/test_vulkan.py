import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from etdrift.errors import RunnerUnavailableError
from etdrift.results import ToolchainFacts
from etdrift.runners.vgf import vulkan
from etdrift.runners.vgf.vulkan import vulkan_environment


@pytest.fixture
def toolchain(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> ToolchainFacts:
    """Has the files of the `vgf` extra, on a machine with no Vulkan."""
    for name in (vulkan.PREFIX_VARIABLE, "CONDA_PREFIX", "VK_LAYER_PATH", *vulkan.DRIVER_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LD_LIBRARY_PATH", "/mine")
    monkeypatch.setattr(vulkan, "SYSTEM_DRIVER_ROOTS", (tmp_path / "system",))
    monkeypatch.setattr(vulkan, "_QUESTION", vulkan._QUESTION.replace("libvulkan.so.1", "libabsent.so"))
    root = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    (layer(tmp_path) / "lib").mkdir(parents=True)
    (layer(tmp_path).parent / "__init__.py").touch()
    (root / "bin/model-converter").touch()
    return ToolchainFacts("main", root / "bin/python", "3", {})


def layer(tmp_path: Path) -> Path:
    return Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"})) / "emulation_layer/deploy"


def install(prefix: Path, version: str = "1.4.357", driver: bool = True) -> Path:
    (prefix / "lib").mkdir(parents=True)
    (prefix / f"lib/libvulkan.so.{version}").touch()
    (prefix / "lib/libvulkan.so.1").symlink_to(f"libvulkan.so.{version}")
    if driver:
        (prefix / "share/vulkan/icd.d").mkdir(parents=True)
        (prefix / "share/vulkan/icd.d/lvp.json").touch()
    return prefix


def test_the_default_prefix(toolchain: ToolchainFacts, tmp_path: Path) -> None:
    prefix = install(tmp_path / "cache/etdrift/vulkan")
    found = vulkan_environment(toolchain)

    assert found.pop("PATH").startswith(f"{toolchain.python.parent}:")
    assert found == {
        "LD_LIBRARY_PATH": f"{layer(tmp_path)}/lib:{prefix}/lib:/mine",
        "VK_LAYER_PATH": f"{layer(tmp_path)}/share/vulkan/explicit_layer.d",
        "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
        "VK_DRIVER_FILES": f"{prefix}/share/vulkan/icd.d/lvp.json",
    }


@pytest.mark.parametrize("variable", [vulkan.PREFIX_VARIABLE, "CONDA_PREFIX"])
def test_another_prefix(
    toolchain: ToolchainFacts, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, variable: str
) -> None:
    install(tmp_path / "cache/etdrift/vulkan", "1.3.239")
    monkeypatch.setenv(variable, str(install(tmp_path / "other")))
    assert vulkan_environment(toolchain)["VK_DRIVER_FILES"].startswith(f"{tmp_path}/other/")


def test_a_named_prefix_that_is_too_old_is_not_passed_over(
    toolchain: ToolchainFacts, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    install(tmp_path / "cache/etdrift/vulkan")
    monkeypatch.setenv(vulkan.PREFIX_VARIABLE, str(install(tmp_path / "old", "1.3.239")))
    with pytest.raises(RunnerUnavailableError, match=r"ETDRIFT_VULKAN_PREFIX names .*1\.4\.321 or later"):
        vulkan_environment(toolchain)


def test_a_driver_may_be_the_systems_or_the_users(
    toolchain: ToolchainFacts, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    install(tmp_path / "cache/etdrift/vulkan", driver=False)
    with pytest.raises(RunnerUnavailableError, match=r"needs a Vulkan driver.*mesa-lavapipe"):
        vulkan_environment(toolchain)

    monkeypatch.setattr(vulkan, "SYSTEM_DRIVER_ROOTS", (install(tmp_path / "usr") / "share",))
    assert "VK_DRIVER_FILES" not in vulkan_environment(toolchain)

    monkeypatch.setenv(vulkan.PREFIX_VARIABLE, str(tmp_path / "usr"))
    monkeypatch.setenv("VK_DRIVER_FILES", "/my/gpu.json")
    assert "VK_DRIVER_FILES" not in vulkan_environment(toolchain)


def test_each_missing_part_has_its_remedy(toolchain: ToolchainFacts, tmp_path: Path) -> None:
    with pytest.raises(RunnerUnavailableError, match=r"Vulkan loader .* there is none.*libvulkan-loader"):
        vulkan_environment(toolchain)
    (toolchain.python.parent / "model-converter").unlink()
    with pytest.raises(RunnerUnavailableError, match=r"model-converter.*executorch\[vgf\]"):
        vulkan_environment(toolchain)
    (layer(tmp_path).parent / "__init__.py").unlink()
    with pytest.raises(RunnerUnavailableError, match=r"emulation layer.*executorch\[vgf\]"):
        vulkan_environment(toolchain)
