"""Installs an ExecuTorch release into a new environment, with uv."""

import logging
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from etdrift.errors import MachineError, UserError
from etdrift.toolchains import releases
from etdrift.toolchains.facts import facts_of

log = logging.getLogger(__name__)

# Older releases and their TOSA tools ask for different versions of it, and work with either.
_OVERRIDDEN = "flatbuffers"
# What uv says before and after a step that takes a while. Its list of every package is left out.
_PROGRESS = re.compile(r"(Resolved|Downloading|Downloaded|Building|Prepared|Installed|Bytecode compiled) ")
# In an untested release, these keep the versions that it chose, whatever `requires` asks for.
_KEPT = ("torch", "torchao", "ethos-u-vela", "tosa-tools", "numpy")


class UnresolvableError(UserError):
    """No set of packages meets the requirements."""


def install(release: str, requires: Sequence[str], folder: Path) -> None:
    started = time.monotonic()
    log.info("Building the toolchain for ExecuTorch %s. This is done once, and takes up to 6 GB", release)
    run_uv(folder, "venv", "--relocatable", "--allow-existing", "--python", sys.executable, str(folder))
    pins = releases.pins(release)
    try:
        if len(pins) > 1:
            _install(folder, pins)
        else:
            pins |= _install_untested(release, folder)
    except UnresolvableError as error:
        known = ", ".join(releases.known_releases())
        raise UserError(
            f"ExecuTorch {release} cannot be installed; the tested releases are {known}\n{error}"
        ) from None
    if requires:
        try:
            _install(folder, pins, *requires)
        except UnresolvableError as error:
            raise UserError(
                f"`requires` ({', '.join(requires)}) cannot be met beside ExecuTorch {release}, whose own "
                f"packages keep their versions; check the names, or loosen the versions\n{error}"
            ) from None
    log.info("Built the toolchain for ExecuTorch %s in %.0f s", release, time.monotonic() - started)


def _install_untested(release: str, folder: Path) -> dict[str, str]:
    """Returns the versions that the release's own metadata chose."""
    log.info(
        "etdrift has not been tested with ExecuTorch %s, so its own metadata picks the packages", release
    )
    try:
        _install(folder, {}, f"executorch[ethos-u]=={release}", "torch")
    except UnresolvableError:
        _install(folder, {}, f"executorch=={release}", "torch")
        log.warning(
            "The ethos-u extra of ExecuTorch %s does not resolve: Arm's targets will not work", release
        )
    packages = facts_of(release, folder / "bin/python").packages
    return {name: packages[name] for name in _KEPT if name in packages}


def _install(folder: Path, pins: dict[str, str], *requirements: str) -> None:
    # The other pins are requirements: an override of torch would let in a torchvision made for another.
    options = ["--python", str(folder / "bin/python"), "--compile-bytecode"]
    if _OVERRIDDEN in pins:
        (folder / "overrides.txt").write_text(f"{_OVERRIDDEN}=={pins[_OVERRIDDEN]}\n")
        options += ["--overrides", "overrides.txt"]  # relative, since uv splits this path at spaces
    pinned = [f"{name}=={version}" for name, version in pins.items()]
    run_uv(folder, "pip", "install", *options, "--", *pinned, *requirements)


def run_uv(folder: Path, *arguments: str) -> None:
    # Constraints that were meant for etdrift's own environment would force its versions on each toolchain.
    environment = {
        key: value for key, value in os.environ.items() if key not in ("UV_CONSTRAINT", "UV_OVERRIDE")
    }
    said = []
    with subprocess.Popen(
        [find_uv_bin(), "--color", "never", *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                if _PROGRESS.match(line.strip()):
                    log.info("  %s", line.strip())
                elif line.strip() and not line.startswith(("Using ", " + ", " - ")):
                    said.append(re.sub(r"://[^/\s]*@", "://", line.rstrip()))  # an index's credentials
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        text = "\n".join(said)
        # uv also finds no solution when it cannot reach an index.
        unreachable = re.search(r"network was disabled|could not be queried", " ".join(text.split()))
        if "No solution found" in text and not unreachable:
            raise UnresolvableError(text)
        raise MachineError(f"uv could not build the toolchain; check the network and the disk\n{text}")
