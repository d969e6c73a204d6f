"""Finds Arm's emulation layer, a Vulkan loader and a driver, for the workers that run VGF."""

import json
import os
import subprocess
from pathlib import Path

import platformdirs

from etdrift.errors import RunnerUnavailableError
from etdrift.results import ToolchainFacts

PREFIX_VARIABLE = "ETDRIFT_VULKAN_PREFIX"
MIN_LOADER = (1, 4, 321)  # the first SDK release that knows VK_ARM_tensors and VK_ARM_data_graph
LAYERS = "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation"
DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")
SYSTEM_DRIVER_ROOTS = (Path("/etc"), Path("/usr/local/share"), Path("/usr/share"))
QUESTION_SECONDS = 60  # it imports nothing large, but the machine may be busy

_QUESTION = """
import ctypes, importlib.util, json, sysconfig
layer, loader = importlib.util.find_spec("emulation_layer"), ctypes.c_uint32(0)
try:
    ctypes.CDLL("libvulkan.so.1").vkEnumerateInstanceVersion(ctypes.byref(loader))
except (OSError, AttributeError):
    pass
print(json.dumps([layer and layer.origin, sysconfig.get_path("scripts"), loader.value]))
"""


def vulkan_environment(toolchain: ToolchainFacts) -> dict[str, str]:
    """Variables to add to a worker's. Raises `RunnerUnavailableError` when a part is missing."""
    layer, scripts, system_loader = _ask(toolchain)
    if layer is None or not (scripts / "model-converter").exists():
        lacks = "Arm's Vulkan emulation layer" if layer is None else "Arm's model-converter"
        raise RunnerUnavailableError(
            f"VGF needs {lacks}, which the toolchain {toolchain.name} lacks; "
            f"install it with: uv pip install --python {toolchain.python} 'executorch[vgf]'"
        )
    prefix = _find_prefix(toolchain)
    if prefix is None and system_loader < MIN_LOADER:
        found = f"this system's is {_dotted(system_loader)}" if any(system_loader) else "there is none"
        raise _unavailable(f"VGF needs a Vulkan loader {_dotted(MIN_LOADER)} or later, and {found}")
    # The prefix's whole lib folder, since its driver needs a newer libstdc++ than torch would load.
    libraries = [*sorted(layer.glob("lib*")), *([prefix / "lib"] if prefix else [])]
    return {
        "PATH": _prepend("PATH", [scripts]),
        "LD_LIBRARY_PATH": _prepend("LD_LIBRARY_PATH", libraries),
        "VK_LAYER_PATH": _prepend("VK_LAYER_PATH", [layer / "share/vulkan/explicit_layer.d"]),
        "VK_INSTANCE_LAYERS": LAYERS,
        **_driver_variables(prefix),
    }


def default_prefix() -> Path:
    return platformdirs.user_cache_path("etdrift") / "vulkan"


def _ask(toolchain: ToolchainFacts) -> tuple[Path | None, Path, tuple[int, ...]]:
    """The layer's folder, the folder of scripts, and the version of the loader that it would load."""
    try:
        answer = subprocess.check_output(
            [toolchain.python, "-P", "-c", _QUESTION], stdin=subprocess.DEVNULL, timeout=QUESTION_SECONDS
        )
        layer, scripts, loader = json.loads(answer.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise RunnerUnavailableError(
            f"{toolchain.python} did not say where its Vulkan parts are; check that it runs"
        ) from None
    version = (loader >> 22 & 0x7F, loader >> 12 & 0x3FF, loader & 0xFFF)
    return layer and Path(layer).parent / "deploy", Path(scripts), version


def _find_prefix(toolchain: ToolchainFacts) -> Path | None:
    if named := os.environ.get(PREFIX_VARIABLE):
        prefix = Path(named).expanduser().absolute()
        if not _has_loader(prefix):
            raise _unavailable(
                f"{PREFIX_VARIABLE} names {prefix}, which has no lib/libvulkan.so.1 "
                f"of version {_dotted(MIN_LOADER)} or later"
            )
        return prefix
    conda = os.environ.get("CONDA_PREFIX")
    prefixes = [default_prefix(), toolchain.python.parent.parent, *([Path(conda)] if conda else [])]
    return next(filter(_has_loader, prefixes), None)


def _has_loader(prefix: Path) -> bool:
    """A loader's file is named after its version. One that is not is left to the worker's own probe."""
    loader = prefix / "lib/libvulkan.so.1"
    version = tuple(int(part) for part in loader.resolve().name.split(".") if part.isdigit())
    return loader.exists() and (len(version) < len(MIN_LOADER) or version >= MIN_LOADER)


def _driver_variables(prefix: Path | None) -> dict[str, str]:
    if any(os.environ.get(name) for name in DRIVER_VARIABLES):
        return {}
    if prefix and (drivers := sorted(prefix.glob("share/vulkan/icd.d/*.json"))):
        return {"VK_DRIVER_FILES": os.pathsep.join(map(str, drivers))}
    if not any(any(root.glob("vulkan/icd.d/*.json")) for root in SYSTEM_DRIVER_ROOTS):
        raise _unavailable("VGF needs a Vulkan driver, and there is none")
    return {}


def _unavailable(reason: str) -> RunnerUnavailableError:
    prefix = os.environ.get(PREFIX_VARIABLE) or default_prefix()
    return RunnerUnavailableError(
        f"{reason}; install a loader and a driver that needs no GPU with: "
        f"micromamba create -p {prefix} -c conda-forge libvulkan-loader mesa-lavapipe"
    )


def _prepend(variable: str, folders: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
