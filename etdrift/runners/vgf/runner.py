"""VGF in the host runtime, through Arm's emulation layer on Vulkan."""

import subprocess
import sys
from collections.abc import Mapping

from etdrift.case import Target
from etdrift.errors import RunnerUnavailableError
from etdrift.runners.host.runner import HostRunner
from etdrift.runners.vgf import vulkan_probe

PROBE_SECONDS = 60  # it takes under one; a driver that needs this long has hung


class VgfRunner(HostRunner):
    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        from executorch.runtime import Runtime

        if "VgfBackend" not in Runtime.get().backend_registry.registered_backend_names:
            raise RunnerUnavailableError(
                "this ExecuTorch's runtime was built without VGF; use a release that has it, such as 1.6.0, "
                "or build with EXECUTORCH_BUILD_VGF=ON"
            )
        # Being registered says nothing of Vulkan.
        return {"Vulkan driver": _probe()}


def _probe() -> str:
    try:
        ended = subprocess.run(
            [sys.executable, "-I", "-S", vulkan_probe.__file__],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        reason = f"it gave no answer in {PROBE_SECONDS} s"
    else:
        if ended.returncode == 0:
            return ended.stdout.splitlines()[-1]
        crashed = ended.returncode < 0
        reason = f"it died of signal {-ended.returncode}" if crashed else ended.stderr.strip().split("\n")[-1]
    raise RunnerUnavailableError(
        f"Vulkan cannot run VGF here ({reason}); install conda-forge's libvulkan-loader and mesa-lavapipe, "
        "and name their prefix in ETDRIFT_VULKAN_PREFIX. VK_LOADER_DEBUG=error says more"
    )
