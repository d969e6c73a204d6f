"""Builds the native runner against a release's libraries, into the user's cache."""

import logging
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from etdrift.errors import MachineError, RunnerUnavailableError
from etdrift.support.digests import digest, file_digest
from etdrift.support.user_cache import user_cache

log = logging.getLogger(__name__)

SOURCES = [path for pattern in ("*.cpp", "*.h") for path in sorted(Path(__file__).parent.glob(pattern))]
_LIBRARIES = ("libexecutorch.so", "*_threadpool.so", "*_backend_xnnpack.so", "*_kernels_*.so")
# As the wheels were built. Their headers differ by these.
_DEFINES = ("C10_USING_CUSTOM_GENERATED_MACROS", "ET_EVENT_TRACER_ENABLED", "ET_USE_THREADPOOL")
_LINES_SHOWN = 8


@dataclass(frozen=True)
class Compiler:
    path: Path

    @property
    def version(self) -> str:
        return self._ask("--version").partition("\n")[0]

    @property
    def sysroot(self) -> Path:
        """Of a cross compiler: where an emulator finds the C library."""
        return self.folder_of("ld-linux-aarch64.so.1").parent

    def folder_of(self, library: str) -> Path:
        return Path(self._ask(f"-print-file-name={library}")).resolve().parent

    def _ask(self, option: str) -> str:
        return subprocess.run([self.path, option], capture_output=True, errors="replace").stdout.strip()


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
    if runner.is_file():
        return runner
    try:
        runner.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(runner.with_name(f".{runner.name}.lock")):
            if not runner.is_file():
                with tempfile.TemporaryDirectory(prefix=".", dir=runner.parent) as aside:
                    _compile(compiler, libraries, linked, Path(aside, "runner"))
                    Path(aside, "runner").rename(runner)
    except OSError as error:
        raise MachineError(
            f"cannot build the native runner in {runner.parent}: {error.strerror or error}; "
            "set ETDRIFT_CACHE to a folder that is writable and has room"
        ) from None
    return runner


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
