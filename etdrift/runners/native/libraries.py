"""ExecuTorch's C++ libraries and headers, which its wheels hold for x86-64 and for aarch64."""

import logging
import platform
import sys
import tempfile
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from etdrift.errors import EtdriftError, RunnerUnavailableError
from etdrift.results import ToolchainFacts
from etdrift.support.user_cache import user_cache
from etdrift.toolchains.installer import run_uv
from etdrift.toolchains.releases import FIRST_WITH_LIBRARIES, known_releases

log = logging.getLogger(__name__)

_CORE = "lib/libexecutorch.so"


def libraries_for(toolchain: ToolchainFacts, runtime: str | None, machine: str) -> Path:
    """The folder with lib/ and include/. With no `runtime`, they are of the toolchain's own release."""
    if runtime:
        return fetched(runtime, machine)
    own = next((folder for folder in toolchain.folders if (folder / _CORE).is_file()), None)
    if own and machine == platform.machine():
        return own
    version = toolchain.packages.get("executorch")
    remedy = f'give the target a release to run on, such as `runtime: "{known_releases()[-1]}"`'
    if toolchain.commit or not version:
        raise RunnerUnavailableError(
            f"ExecuTorch is built from source, with no {machine} libraries: {remedy}"
        )
    if Version(version) < Version(FIRST_WITH_LIBRARIES):
        raise RunnerUnavailableError(f"ExecuTorch {version} ships no C++ libraries: {remedy}")
    return fetched(Version(version).public, machine)


def fetched(release: str, machine: str) -> Path:
    """From the package index, once."""
    folder = user_cache() / "runtimes" / f"{release}-{machine}"
    if (folder / _CORE).is_file():  # a cache that has them may be read-only
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not (folder / _CORE).is_file():
                _download(release, machine, folder)
    except (EtdriftError, OSError) as error:
        raise RunnerUnavailableError(
            f"the {machine} libraries of ExecuTorch {release} could not be fetched; check the release, "
            f"and run `etdrift runners install --runtime {release}` with the package index in reach\n{error}"
        ) from None
    return folder


def _download(release: str, machine: str, folder: Path) -> None:
    log.info("Fetching the %s libraries of ExecuTorch %s. This is done once", machine, release)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary:
        wheel, kept = Path(temporary, "wheel"), Path(temporary, "kept")
        wanted = ["--python", sys.executable, "--python-platform", f"{machine}-manylinux_2_28"]
        alone = ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", str(wheel)]
        run_uv(Path(temporary), "pip", "install", *wanted, *alone, "--", f"executorch=={release}")
        kept.mkdir()
        for part in ("lib", "include"):
            (wheel / "executorch" / part).rename(kept / part)
        kept.rename(folder)
