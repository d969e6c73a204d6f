"""Arm's Corstone FVPs: which one a target needs, where it is, and how it is started."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.support.health import Health, Part

EXECUTABLES = {
    "ethos-u55": "FVP_Corstone_SSE-300_Ethos-U55",
    "ethos-u65": "FVP_Corstone_SSE-300_Ethos-U65",
    "ethos-u85": "FVP_Corstone_SSE-320",
}
IDLE_NPU = "ethos-u55-128"  # a program for the Cortex-M55 alone runs beside this one
VERSION_SECONDS = 60  # it only loads its libraries, but they may lie on a slow network drive

# What an FVP prints when it cannot start at all, and the remedy.
START_FAILURES = {
    "libpython3": "put the FVP's own python/lib folder on LD_LIBRARY_PATH",
    "cannot enable executable stack": (
        "this glibc refuses the FVP's libraries: set GLIBC_TUNABLES=glibc.rtld.execstack=2, "
        "or run `patchelf --clear-execstack` on the library that it names"
    ),
}


@dataclass(frozen=True)
class Corstone:
    executable: Path
    npu: str  # such as ethos-u55
    macs: int
    options: Mapping[str, Any]  # the target's section `fvp`

    @classmethod
    def find(cls, target: Target) -> "Corstone":
        """Raises `ProgramError` when the FVP or the runner ELF is missing."""
        options = target.options["fvp"]
        npu, _, macs = target.options.get("accelerator", IDLE_NPU).rpartition("-")
        if not (Path(elf := options["elf"]).is_file() and os.access(elf, os.R_OK)):
            raise ProgramError(
                f"the runner ELF {elf} is not a readable file: build it with ExecuTorch's "
                f"build_executor_runner.sh {build_options(target)}, or correct `fvp: elf:`",
                "elf_missing",
            )
        name = options["executable"] or EXECUTABLES[npu]
        executable = shutil.which(name)
        if executable is None:
            raise ProgramError(
                f"the FVP {name} is not {'an executable file' if os.sep in name else 'on PATH'}: install it "
                "with ExecuTorch's examples/arm/setup.sh and source its setup_path.sh, "
                "or give its path as `fvp: executable:`",
                "fvp_missing",
            )
        return cls(Path(executable).absolute(), npu, int(macs), options)

    def version(self) -> str:
        """Raises `ProgramError` when the FVP does not start."""
        try:
            ended = subprocess.run(
                [self.executable, "--version"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=self.environment(),
                timeout=VERSION_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ProgramError(f"the FVP {self.executable} does not start: {error}", "fvp_broken") from None
        text = ended.stdout.decode(errors="replace").strip()
        if ended.returncode:
            remedy = next((fix for sign, fix in START_FAILURES.items() if sign in text), "install it again")
            said = " ".join(text.split())[-300:] or f"status {ended.returncode}"
            raise ProgramError(f"the FVP {self.executable} does not start ({said}): {remedy}", "fvp_broken")
        return text.splitlines()[0].strip() if text else "unknown"

    def environment(self) -> dict[str, str]:
        """Corstone-320 needs the Python library that is installed with it, two folders up."""
        libraries = self.executable.resolve().parent.parent.parent / "python" / "lib"
        if not any(libraries.glob("libpython3*")):
            return dict(os.environ)
        search = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(libraries)]))
        return {**os.environ, "LD_LIBRARY_PATH": search}

    def arguments(self, folder: Path, command_line: str) -> list[str]:
        is_320 = self.npu == "ethos-u85"
        board, subsystem = ("mps4_board", "mps4_board.subsystem.") if is_320 else ("mps3_board", "")
        # An unknown parameter is fatal, and only the 300 is known to have the other three terminals.
        terminals = [0] if is_320 else [0, 1, 2, 5]
        parameters: dict[str, object] = {
            f"{subsystem}ethosu.num_macs": self.macs,
            f"{board}.visualisation.disable-visualisation": 1,
            **{f"{board}.telnetterminal{number}.start_telnet": 0 for number in terminals},
            f"{board}.uart0.out_file": "-",
            f"{board}.uart0.shutdown_on_eot": 1,
            f"{subsystem}cpu0.semihosting-enable": 1,
            f"{subsystem}cpu0.semihosting-stack_base": 0,
            f"{subsystem}cpu0.semihosting-heap_limit": 0,
            f"{subsystem}cpu0.semihosting-cwd": folder,
            f"{subsystem}cpu0.semihosting-cmd_line": command_line,
        }
        if is_320:
            parameters |= {"vis_hdlcd.disable_visualisation": 1, f"{board}.uart0.unbuffered_output": 1}
        if self.options["fast"]:
            parameters[f"{subsystem}ethosu.extra_args"] = "--fast"
        settings = [word for name, value in parameters.items() for word in ("-C", f"{name}={value}")]
        elf, seconds = self.options["elf"], str(self.options["time_limit"])
        return [str(self.executable), *settings, "-a", elf, "--timelimit", seconds]


def build_options(target: Target) -> str:
    """For ExecuTorch's build_executor_runner.sh, whose default memory mode is not the compiler's."""
    keys = target.options
    if "accelerator" not in keys:
        return f"--pte=semihosting --target={IDLE_NPU}"
    return (
        f"--pte=semihosting --target={keys['accelerator']} "
        f"--system_config={keys['system_config']} --memory_mode={keys['memory_mode']}"
    )


def installed_fvps() -> Iterator[Part]:
    if found := [name for name in EXECUTABLES.values() if shutil.which(name)]:
        yield Part("fvp", Health.OK, f"{', '.join(found)} on PATH; `etdrift doctor SUITE` checks a target's")
    else:
        yield Part("fvp", Health.ABSENT, "none on PATH; ExecuTorch's examples/arm/setup.sh installs them")
