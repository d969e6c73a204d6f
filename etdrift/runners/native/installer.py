"""Sets up the native runner: finds a compiler and QEMU, fetches the C++ libraries, and builds it.

ExecuTorch's wheels hold the libraries and their headers, for x86-64 and for aarch64.
"""

import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from etdrift.case import Launch, Target
from etdrift.errors import EtdriftError, MachineError, RunnerUnavailableError
from etdrift.registry.runners import Capability, runner_of
from etdrift.results import ToolchainFacts
from etdrift.runners.native.identity import guest_files, identify, require_core, write_root
from etdrift.support.cores import ARM, CORES
from etdrift.support.digests import digest, file_digest
from etdrift.support.health import Health, Part
from etdrift.support.user_cache import user_cache
from etdrift.toolchains.installer import run_uv
from etdrift.toolchains.releases import FIRST_WITH_LIBRARIES, known_releases

_QEMU_NAMES = ("qemu-aarch64", "qemu-aarch64-static", "qemu-execve-aarch64")
NEWER_QEMU = "install QEMU 10.2 or later, such as conda-forge's qemu-execve-aarch64"
_CORE_LIBRARY = "lib/libexecutorch.so"
log = logging.getLogger(__name__)

SOURCES = [path for pattern in ("*.cpp", "*.h") for path in sorted(Path(__file__).parent.glob(pattern))]
_LIBRARIES = ("libexecutorch.so", "*_threadpool.so", "*_backend_xnnpack.so", "*_kernels_*.so")
# As the wheels were built. Their headers differ by these.
_DEFINES = ("C10_USING_CUSTOM_GENERATED_MACROS", "ET_EVENT_TRACER_ENABLED", "ET_USE_THREADPOOL")
_LINES_SHOWN = 8
_MACHINES = tuple(dict.fromkeys((platform.machine(), ARM)))


@dataclass(frozen=True)
class Qemu:
    path: Path
    release: tuple[int, ...]
    cpus: frozenset[str]

    @property
    def version(self) -> str:
        return ".".join(map(str, self.release))

    def objection(self, cpu: str) -> str | None:
        core = CORES[cpu]
        if core.qemu_cpu.partition(",")[0] not in self.cpus:
            return f"QEMU {self.version} has no {cpu}"
        if self.release < core.right_since:
            return f"QEMU {self.version} is refused for {cpu}, where 7.2 computes int8 wrongly"
        return None


def installed_qemus() -> list[Qemu]:
    """The newest first."""
    paths = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in _QEMU_NAMES)
    found = map(_qemu_at, dict.fromkeys(Path(path).absolute() for path in paths if path))
    if qemus := sorted(filter(None, found), key=lambda each: each.release, reverse=True):
        return qemus
    raise RunnerUnavailableError(
        "QEMU's user mode is not on PATH: install Debian's qemu-user, or conda-forge's qemu-execve-aarch64"
    )


def find_qemu(cpu: str) -> Qemu:
    qemus = installed_qemus()
    if fitting := next((each for each in qemus if not each.objection(cpu)), None):
        return fitting
    others = ", ".join(name for name in CORES if not qemus[0].objection(name))
    raise RunnerUnavailableError(f"{qemus[0].objection(cpu)}: {NEWER_QEMU}, or choose from {others}")


def _qemu_at(path: Path) -> Qemu | None:
    version, cpus = _ask(path, "--version"), _ask(path, "-cpu", "help")
    found = re.search(r"version (\d+(?:\.\d+)+)", version)
    return Qemu(path, tuple(map(int, found[1].split("."))), frozenset(cpus.split())) if found else None


def emulators(if_missing: Health = Health.ABSENT) -> Iterator[Part]:
    try:
        qemus = installed_qemus()
    except RunnerUnavailableError as error:
        yield Part("qemu", if_missing, str(error))
        return
    cores = [name for name in CORES if not all(qemu.objection(name) for qemu in qemus)]
    yield Part("qemu", Health.OK, f"{qemus[0].version}, for {', '.join(cores)}")
    if others := [name for name in CORES if name not in cores]:
        yield Part("qemu", Health.ABSENT, f"for {', '.join(others)}, {NEWER_QEMU}")


def libraries_for(toolchain: ToolchainFacts, runtime: str | None, machine: str) -> Path:
    """The folder with lib/ and include/. With no `runtime`, they are of the toolchain's own release."""
    if runtime:
        return fetched(runtime, machine)
    own = next((folder for folder in toolchain.folders if (folder / _CORE_LIBRARY).is_file()), None)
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
    try:
        return _cached(folder, partial(_download, release, machine), sign=folder / _CORE_LIBRARY)
    except (EtdriftError, OSError) as error:
        raise RunnerUnavailableError(
            f"the {machine} libraries of ExecuTorch {release} could not be fetched; check the release, "
            f"and run `etdrift runners install --runtime {release}` with the package index in reach\n{error}"
        ) from None


def _download(release: str, machine: str, folder: Path) -> None:
    log.info("Fetching the %s libraries of ExecuTorch %s. This is done once", machine, release)
    wheel = folder.with_name("wheel")
    wanted = ["--python", sys.executable, "--python-platform", f"{machine}-manylinux_2_28"]
    alone = ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", str(wheel)]
    run_uv(folder.parent, "pip", "install", *wanted, *alone, "--", f"executorch=={release}")
    folder.mkdir()
    for part in ("lib", "include"):
        (wheel / "executorch" / part).rename(folder / part)


def _cached(path: Path, make: Callable[[Path], None], sign: Path) -> Path:
    """Unless the file `sign` exists, has `make` write in a temporary folder, and moves that to `path`."""
    if not sign.is_file():  # a cache that has it may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not sign.is_file():
                with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as aside:
                    make(Path(aside, "made"))
                    Path(aside, "made").rename(path)
    return path


@dataclass(frozen=True)
class Compiler:
    path: Path

    @property
    def version(self) -> str:
        return _ask(self.path, "--version").partition("\n")[0]

    @property
    def sysroot(self) -> Path | None:
        """Of a compiler for Arm: where its C library is, unless that is this machine's own."""
        return None if platform.machine() == ARM else self.folder_of("ld-linux-aarch64.so.1").parent

    def folder_of(self, library: str) -> Path:
        return Path(_ask(self.path, f"-print-file-name={library}")).resolve().parent


def find_compiler(machine: str) -> Compiler:
    if machine == platform.machine():
        names, remedy = ["g++", "c++", "clang++"], "Debian's g++, or conda-forge's gxx"
    else:
        names = [f"{machine}-linux-gnu-g++", f"{machine}-conda-linux-gnu-g++"]
        remedy = f"Debian's g++-{machine}-linux-gnu, or conda-forge's gxx_impl_linux-{machine}"
    if found := next(filter(None, map(shutil.which, names)), None):
        return Compiler(Path(found).absolute())
    raise RunnerUnavailableError(f"no C++ compiler for {machine} is on PATH: install {remedy}")


def built_runner(compiler: Compiler, libraries: Path) -> Path:
    linked = [path for pattern in _LIBRARIES for path in sorted((libraries / "lib").glob(pattern))]
    # An upgrade in place leaves the libraries their paths.
    made_from = [*map(file_digest, (*SOURCES, linked[0])), *map(str, (*linked, compiler.path))]
    runner = user_cache() / "runners" / digest(*made_from, compiler.version)[:16]
    return _built(runner, partial(_compile, compiler, libraries, linked), sign=runner)


def guest_root(cpu: str, compiler: Compiler) -> Path:
    """The files that QEMU shows a guest on that core."""
    core, sysroot = CORES[cpu], compiler.sysroot
    root = user_cache() / "runners" / f"{cpu}-{digest(str(guest_files(core)), str(sysroot))[:16]}"
    return _built(root, partial(write_root, core, sysroot), sign=root / "proc/cpuinfo")


def _built(path: Path, make: Callable[[Path], None], sign: Path) -> Path:
    try:
        return _cached(path, make, sign)
    except OSError as error:
        raise MachineError(
            f"cannot build the native runner in {path.parent}: {error.strerror or error}; "
            "set ETDRIFT_CACHE to a folder that is writable and has room"
        ) from None


def _compile(compiler: Compiler, libraries: Path, linked: list[Path], output: Path) -> None:
    log.info("Building the native runner with %s. This is done once", compiler.path.name)
    include = libraries / "include"
    command: list[str | Path] = [compiler.path, "-std=c++17", "-O1", "-w", "-o", output]
    command += [f"-D{name}" for name in _DEFINES]
    command += ["-I", include, "-I", include / "executorch/runtime/core/portable_type/c10"]
    command += [path for path in SOURCES if path.suffix == ".cpp"]
    # Kernels and backends register themselves, so nothing refers to their libraries.
    command += ["-Wl,--no-as-needed", *linked]
    for folder in (libraries / "lib", *map(compiler.folder_of, ("libstdc++.so.6", "libgcc_s.so.1"))):
        command += ["-Xlinker", "-rpath", "-Xlinker", folder]
    done = subprocess.run(command, capture_output=True, errors="replace")
    if done.returncode:
        said = "\n".join(done.stderr.splitlines()[:_LINES_SHOWN])
        raise RunnerUnavailableError(
            f"{compiler.path} cannot build the native runner against {libraries}; "
            f"it needs C++17, and a release that etdrift is tested with\n{said}"
        )


def compilers(if_missing: Health = Health.ABSENT) -> Iterator[Part]:
    for machine in _MACHINES:
        try:
            yield Part(f"{machine} C++", Health.OK, find_compiler(machine).version)
        except RunnerUnavailableError as error:
            yield Part(f"{machine} C++", if_missing, str(error))


def install_runners(facts: ToolchainFacts, runtimes: Sequence[str | None]) -> Iterator[Part]:
    """Fetches the libraries, whatever else is missing, and builds the runners that can be built."""
    yield from compilers(Health.FAIL)
    yield from emulators(Health.FAIL)
    for runtime, machine in product(runtimes or [None], _MACHINES):
        release = f"ExecuTorch {runtime or facts.packages.get('executorch')}"
        try:
            libraries = libraries_for(facts, runtime, machine)
            try:
                compiler = find_compiler(machine)
            except RunnerUnavailableError:
                yield Part(
                    machine, Health.ABSENT, f"{release}: its libraries are here, and await the compiler"
                )
            else:
                built_runner(compiler, libraries)
                for cpu in CORES if machine == ARM else ():  # the cache may be read-only later
                    guest_root(cpu, compiler)
                yield Part(machine, Health.OK, f"{release}: the runner is built")
        except RunnerUnavailableError as error:
            yield Part(machine, Health.FAIL, str(error))


def prepare_launch(toolchain: ToolchainFacts, target: Target) -> Launch:
    """The command that starts a target's runner. Fetches and builds what the cache lacks."""
    runtime, emulated_cpu = target.runtime, target.cpu if runner_of(target).has(Capability.EMULATED) else None
    machine = ARM if emulated_cpu else platform.machine()
    missing = []
    try:
        qemu = find_qemu(emulated_cpu) if emulated_cpu else None
    except RunnerUnavailableError as error:
        missing.append(str(error))
    try:
        compiler = find_compiler(machine)
    except RunnerUnavailableError as error:
        missing.append(str(error))
    if missing:
        raise RunnerUnavailableError("\n".join([*missing, "Then `etdrift runners install` sets up the rest"]))
    runner = str(built_runner(compiler, libraries_for(toolchain, runtime, machine)))
    causes = {"runtime": runtime} if runtime else {}
    if qemu and emulated_cpu:
        command, emulator = _under_qemu(qemu, emulated_cpu, compiler, runner)
        return Launch(command, {**causes, "QEMU": emulator})
    if target.cpu:
        require_core(target.cpu, (runner,), "on this machine", "Use `cpu: native` for its own kernels")
    return Launch((runner,), causes)


def _under_qemu(qemu: Qemu, cpu: str, compiler: Compiler, runner: str) -> tuple[tuple[str, ...], str]:
    """The command, and the emulator as a cause of change."""
    start = (str(qemu.path), "-cpu", CORES[cpu].qemu_cpu)
    command = (*start, "-L", str(guest_root(cpu, compiler)), runner)
    remedy = f"Choose another core or `runtime`, or {NEWER_QEMU}"
    found = require_core(cpu, command, f"under QEMU {qemu.version}", remedy)
    # Earlier releases of etdrift gave QEMU only the C library. If that took other kernels, history says so.
    with suppress(RunnerUnavailableError):
        if identify((*start, "-L", str(compiler.sysroot or "/"), runner)) == found:
            return command, qemu.version
    return command, f"{qemu.version} with the core's own kernels"


def _ask(program: Path, *options: str) -> str:
    return subprocess.run([program, *options], capture_output=True, errors="replace").stdout.strip()
