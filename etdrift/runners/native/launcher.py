"""Puts together the command that starts a target's native runner."""

import platform

from etdrift.case import Launch, Target
from etdrift.errors import RunnerUnavailableError
from etdrift.registry.runners import Capability, runner_of
from etdrift.results import ToolchainFacts
from etdrift.runners.native.compiler import built_runner, find_compiler
from etdrift.runners.native.libraries import libraries_for
from etdrift.runners.qemu.emulators import find_qemu
from etdrift.support.cores import ARM, CORES


def prepare_launch(toolchain: ToolchainFacts, target: Target) -> Launch:
    """Fetches and builds what the cache lacks."""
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
    if not (qemu and emulated_cpu):
        return Launch((runner,), causes)
    root = [] if machine == platform.machine() else ["-L", str(compiler.sysroot)]
    command = (str(qemu.path), "-cpu", CORES[emulated_cpu].qemu_cpu, *root, runner)
    return Launch(command, {**causes, "QEMU": qemu.version})
