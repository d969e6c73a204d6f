"""Finds out which toolchains, backends and runners work here."""

import platform
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product

from etdrift.case import Case, ModelSpec, Source, SourceKind, Target, ToolchainSpec
from etdrift.errors import EtdriftError, RunnerUnavailableError, WorkerError
from etdrift.pool.pool import Pool
from etdrift.protocol import DOCTOR
from etdrift.results import ToolchainFacts
from etdrift.runners.cores import ARM, CORES
from etdrift.runners.fvp.corstone import EXECUTABLES
from etdrift.runners.native.compiling import built_runner, find_compiler
from etdrift.runners.native.launching import prepare_launch
from etdrift.runners.native.libraries import libraries_for
from etdrift.runners.native.qemu import NEWER_QEMU, installed_qemus
from etdrift.runners.table import NATIVE, runner_of
from etdrift.runners.vgf.vulkan import vulkan_environment
from etdrift.suite.targets import built_in_target
from etdrift.support.scratch import scratch_folder
from etdrift.toolchains.prepare import prepare
from etdrift.vocabulary import Backend

_MODEL = ModelSpec("one_layer", Source(SourceKind.CODE, "etdrift.worker.doctor", "one_layer"))
_TARGET_OF = {
    Backend.PORTABLE: "portable",
    Backend.XNNPACK: "xnnpack-int8",
    Backend.TOSA: "tosa-int",
    Backend.ETHOS_U: "ethos-u55-128",
    Backend.CORTEX_M: "cortex-m55",
    Backend.VGF: "vgf-int",
}
_PACKAGE_OF = {SourceKind.TIMM: "timm", SourceKind.TORCHVISION: "torchvision", SourceKind.HF: "transformers"}
# Without a suite, nothing says that these are wanted.
_OPTIONAL = (Backend.VGF, Backend.CORTEX_M)


class Health(StrEnum):
    OK = "ok"
    ABSENT = "absent"  # and nothing needs it
    FAIL = "FAIL"


@dataclass(frozen=True)
class Part:
    name: str
    health: Health
    detail: str

    def __str__(self) -> str:
        return f"  {self.health:<7}{self.name:<13} {self.detail}"


def check_toolchain(spec: ToolchainSpec, cases: Sequence[Case]) -> Iterator[Part]:
    """What the cases need of the toolchain; with no cases, all that it could offer."""
    try:
        facts = prepare(spec)
    except EtdriftError as error:
        yield Part("python", Health.FAIL, str(error))
        return
    yield Part("python", Health.OK, f"{facts.python_version} at {facts.python}")
    yield Part("executorch", Health.OK, _versions(facts))
    yield from _hubs(spec, facts, cases)
    needed = {case.target.backend for case in cases}
    with Pool() as pool:
        for backend in (backend for backend in _TARGET_OF if backend in needed or not cases):
            yield _backend(pool, facts, backend, required=bool(cases) or backend not in _OPTIONAL)
        devices = {case.target.name: case.target for case in cases if runner_of(case.target).external}
        for target in devices.values():
            yield _device(pool, facts, target)
        natives = (case.target for case in cases if runner_of(case.target).native)
        for target in {(each.cpu, each.runtime): each for each in natives}.values():
            yield _native(pool, facts, target)
    if not cases:
        yield _fvps()
        yield from native_tools(Health.ABSENT)


def native_tools(if_missing: Health) -> Iterator[Part]:
    """The system packages of `runner: native` and of `cpu:`. Nothing is fetched or built."""
    for machine in dict.fromkeys((platform.machine(), ARM)):
        try:
            yield Part(f"{machine} C++", Health.OK, find_compiler(machine).version)
        except RunnerUnavailableError as error:
            yield Part(f"{machine} C++", if_missing, str(error))
    try:
        qemus = installed_qemus()
    except RunnerUnavailableError as error:
        yield Part("qemu", if_missing, str(error))
        return
    cores = [name for name in CORES if not all(qemu.objection(name) for qemu in qemus)]
    yield Part("qemu", Health.OK, f"{qemus[0].version}, for {', '.join(cores)}")
    if others := [name for name in CORES if name not in cores]:
        yield Part("qemu", Health.ABSENT, f"for {', '.join(others)}, {NEWER_QEMU}")


def install_runners(spec: ToolchainSpec, runtimes: Sequence[str | None]) -> Iterator[Part]:
    """Fetches the libraries, whatever else is missing, and builds the runners that can be built."""
    facts = prepare(spec)
    yield from native_tools(Health.FAIL)
    for runtime, machine in product(runtimes or [None], dict.fromkeys((platform.machine(), ARM))):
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


def _versions(facts: ToolchainFacts) -> str:
    text = facts.packages.get("executorch", "from source")
    if facts.commit:
        text += f" at {facts.commit[:10]}{' with uncommitted changes' if facts.changes_digest else ''}"
    others = (name for name in ("torch", "torchao", "ethos-u-vela", "tosa-tools") if name in facts.packages)
    return ", ".join([text, *(f"{name} {facts.packages[name]}" for name in others)])


def _hubs(spec: ToolchainSpec, facts: ToolchainFacts, cases: Sequence[Case]) -> Iterator[Part]:
    needed = {case.model.source.kind for case in cases}
    for kind, package in _PACKAGE_OF.items():
        if cases and kind not in needed:
            continue
        if package in facts.packages:
            yield Part(package, Health.OK, facts.packages[package])
        else:
            remedy = f"add `requires: [{package}]` to the suite" if spec.release else _install(facts, package)
            yield Part(package, Health.FAIL if cases else Health.ABSENT, f"for {kind}: models, {remedy}")


def _backend(pool: Pool, facts: ToolchainFacts, backend: Backend, required: bool) -> Part:
    target = built_in_target(_TARGET_OF[backend])
    runner = runner_of(target)
    try:
        environment = vulkan_environment(facts) if runner.needs_vulkan else {}
        found = _try_one_layer(pool, facts, target, environment)
    except EtdriftError as error:
        detail = str(error)
        lacking = isinstance(error, WorkerError) and error.code == ModuleNotFoundError.__name__
        if lacking and backend in (Backend.TOSA, Backend.ETHOS_U, Backend.VGF):
            detail += f"; {_install(facts, 'ethos-u-vela tosa-tools')}"
        absent = not required and (lacking or isinstance(error, RunnerUnavailableError))
        return Part(backend, Health.ABSENT if absent else Health.FAIL, detail)
    return Part(
        backend, Health.OK, f"built a layer for {target.name} and ran it on {runner.name}{_listed(found)}"
    )


def _native(pool: Pool, facts: ToolchainFacts, wanted: Target) -> Part:
    """Runs one layer on the target's core and runtime."""
    runner = runner_of(wanted)
    try:
        launch = prepare_launch(facts, wanted)
        target = replace(built_in_target(_TARGET_OF[Backend.XNNPACK]), runner=NATIVE.name, launch=launch)
        found = _try_one_layer(pool, facts, replace(target, cpu=wanted.cpu, runtime=wanted.runtime), {})
    except EtdriftError as error:
        return Part(wanted.name, Health.FAIL, str(error))
    return Part(wanted.name, Health.OK, f"ran a layer on {wanted.cpu or runner.name}{_listed(found)}")


def _try_one_layer(
    pool: Pool, facts: ToolchainFacts, target: Target, environment: Mapping[str, str]
) -> Mapping[str, str]:
    with scratch_folder() as folder, pool.child(facts, target.backend, environment=environment) as child:
        return child.open(DOCTOR, Case.timeout).try_case(Case("doctor", folder, _MODEL, target), folder)


def _device(pool: Pool, facts: ToolchainFacts, target: Target) -> Part:
    try:
        with pool.child(facts) as child:
            found = child.open(DOCTOR, Case.timeout).check_runner(target)
    except EtdriftError as error:
        return Part(target.name, Health.FAIL, str(error))
    return Part(target.name, Health.OK, f"{runner_of(target).name} found, no program run{_listed(found)}")


def _fvps() -> Part:
    if found := [name for name in EXECUTABLES.values() if shutil.which(name)]:
        return Part("fvp", Health.OK, f"{', '.join(found)} on PATH; `etdrift doctor SUITE` checks a target's")
    return Part("fvp", Health.ABSENT, "none on PATH; ExecuTorch's examples/arm/setup.sh installs them")


def _install(facts: ToolchainFacts, packages: str) -> str:
    return f"run: uv pip install --python {facts.python} {packages}"


def _listed(found: Mapping[str, str]) -> str:
    # A whole SHA-256 would fill the line.
    return "".join(f"; {name}: {text[:12] if text.isalnum() else text}" for name, text in found.items())
