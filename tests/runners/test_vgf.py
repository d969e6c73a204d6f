from pathlib import Path

import pytest

from etdrift.case import Target
from etdrift.errors import RunnerUnavailableError
from etdrift.runners.vgf.runner import VgfRunner

VGF = Target("vgf-fp", "vgf")


def test_prepare_names_the_driver_and_leaves_this_process_clean(
    vulkan: dict[str, str], monkeypatch: pytest.MonkeyPatch
) -> None:
    for name, value in vulkan.items():
        monkeypatch.setenv(name, value)

    assert ", driver " in VgfRunner.prepare(VGF)["Vulkan driver"]
    assert "libvulkan" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("broken", "reason"),
    [({"VK_INSTANCE_LAYERS": ""}, "VK_ARM_tensors"), ({"VK_DRIVER_FILES": "/absent.json"}, "no driver")],
)
def test_vulkan_that_cannot_run_vgf_is_unavailable(
    vulkan: dict[str, str], monkeypatch: pytest.MonkeyPatch, broken: dict[str, str], reason: str
) -> None:
    for name, value in (vulkan | broken).items():
        monkeypatch.setenv(name, value)

    with pytest.raises(RunnerUnavailableError, match=f"{reason}.*mesa-lavapipe"):
        VgfRunner.prepare(VGF)
