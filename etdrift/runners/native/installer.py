"""What `etdrift runners install` and the doctor do for the native runner."""

import platform
from collections.abc import Iterator, Sequence
from itertools import product

from etdrift.errors import RunnerUnavailableError
from etdrift.results import ToolchainFacts
from etdrift.runners.native.compiler import built_runner, find_compiler
from etdrift.runners.native.libraries import libraries_for
from etdrift.runners.qemu.emulators import emulators
from etdrift.support.cores import ARM
from etdrift.support.health import Health, Part

_MACHINES = tuple(dict.fromkeys((platform.machine(), ARM)))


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
                yield Part(machine, Health.OK, f"{release}: the runner is built")
        except RunnerUnavailableError as error:
            yield Part(machine, Health.FAIL, str(error))
