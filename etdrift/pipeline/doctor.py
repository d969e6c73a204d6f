"""Finds out which toolchains, backends and runners work here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name

from etdrift.case import Case, ModelSpec, Source, Target, ToolchainSpec
from etdrift.errors import EtdriftError, RunnerUnavailableError, WorkerError
from etdrift.pipeline.workers import launch_for, variables_for
from etdrift.pool.pool import Pool
from etdrift.protocol import DOCTOR
from etdrift.registry.backends import BACKENDS, BackendSpec, backend_of
from etdrift.registry.plugins import all_specs, used_by
from etdrift.registry.runners import RUNNERS, Capability, default_runner, runner_of
from etdrift.registry.sources import SOURCES, code_source
from etdrift.results import ToolchainFacts
from etdrift.suite.fields import EntryError
from etdrift.suite.targets import built_in_target
from etdrift.support.health import Health, Part
from etdrift.support.scratch import scratch_folder
from etdrift.toolchains.cache import prepare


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
    wanted = [spec for case in cases for spec in used_by(case)] if cases else all_specs()
    yield from dict.fromkeys(Part(each.name, Health.FAIL, each.problem) for each in wanted if each.problem)
    targets = [case.target for case in cases if not any(spec.problem for spec in used_by(case))]
    with Pool() as pool:
        for backend in BACKENDS:
            own = [target for target in targets if target.backend == backend.name]
            if own or not (cases or backend.problem):
                yield _backend(pool, facts, backend, own)
        unusual = (each for each in targets if runner_of(each).name != default_runner(each.backend).name)
        for target in {_runner_key(each): each for each in unusual}.values():
            yield _runner(pool, facts, target)
    for runner in () if cases else RUNNERS:
        yield from resolve_name(runner.tools)() if runner.tools else ()


def _runner_key(target: Target) -> tuple[str | None, ...]:
    runner = runner_of(target)
    return (target.name,) if runner.options else (runner.name, target.cpu, target.runtime)


def _versions(facts: ToolchainFacts) -> str:
    text = facts.packages.get("executorch", "from source")
    if facts.commit:
        text += f" at {facts.commit[:10]}{' with uncommitted changes' if facts.changes_digest else ''}"
    others = (name for name in ("torch", "torchao", "ethos-u-vela", "tosa-tools") if name in facts.packages)
    return ", ".join([text, *(f"{name} {facts.packages[name]}" for name in others)])


def _hubs(spec: ToolchainSpec, facts: ToolchainFacts, cases: Sequence[Case]) -> Iterator[Part]:
    needed = {case.model.source.kind for case in cases}
    for package, kind in sorted((each.hub_package, each.name) for each in SOURCES if each.hub_package):
        if cases and kind not in needed:
            continue
        if package in facts.packages:
            yield Part(package, Health.OK, facts.packages[package])
        else:
            remedy = f"add `requires: [{package}]` to the suite" if spec.release else _install(facts, package)
            yield Part(package, Health.FAIL if cases else Health.ABSENT, f"for {kind}: models, {remedy}")


def _backend(pool: Pool, facts: ToolchainFacts, backend: BackendSpec, own: Sequence[Target]) -> Part:
    """`own` are the suite's targets of this backend."""
    try:
        target = _sample_target(backend, own)
    except EntryError as error:
        return Part(backend.name, Health.ABSENT, f"`etdrift doctor SUITE` can try it: {error}")
    if runner_of(target).has(Capability.EXTERNAL):
        return _runner(pool, facts, target)
    try:
        found = _try_one_layer(pool, facts, target)
    except EtdriftError as error:
        detail = str(error)
        lacking = isinstance(error, WorkerError) and error.code == ModuleNotFoundError.__name__
        if lacking and backend.extra and (release := facts.packages.get("executorch")):
            detail += "; " + _install(facts, f"'executorch[{backend.extra}]=={release}'")
        absent = backend.optional and not own and (lacking or isinstance(error, RunnerUnavailableError))
        return Part(backend.name, Health.ABSENT if absent else Health.FAIL, detail)
    ran = f"built a layer for {target.name} and ran it on {runner_of(target).name}"
    return Part(backend.name, Health.OK, ran + _listed(found))


def _sample_target(backend: BackendSpec, own: Sequence[Target]) -> Target:
    """A built-in target, or else the suite's own without its passes."""
    if backend.doctor_target:
        return built_in_target(backend.doctor_target)
    if own:
        return replace(own[0], passes=())
    return built_in_target(backend.name, backend.name)


def _runner(pool: Pool, facts: ToolchainFacts, wanted: Target) -> Part:
    """Runs one layer, unless that would occupy a device of the user's."""
    runner = runner_of(wanted)
    try:
        if runner.has(Capability.EXTERNAL):
            with pool.child(facts) as child:
                found = child.open(DOCTOR, Case.timeout).check_runner(wanted)
            return Part(wanted.name, Health.OK, f"{runner.name} found, no program run{_listed(found)}")
        sample = _sample_target(backend_of(wanted), [wanted])
        options = {**wanted.options, **sample.options}
        target = replace(
            sample, runner=wanted.runner, cpu=wanted.cpu, runtime=wanted.runtime, options=options
        )
        found = _try_one_layer(pool, facts, target)
    except EtdriftError as error:
        return Part(wanted.name, Health.FAIL, str(error))
    return Part(wanted.name, Health.OK, f"ran a layer on {wanted.cpu or runner.name}{_listed(found)}")


def _try_one_layer(pool: Pool, facts: ToolchainFacts, target: Target) -> Mapping[str, str]:
    target, variables = replace(target, launch=launch_for(facts, target)), variables_for(facts, target)
    model = ModelSpec("one_layer", Source(code_source().name, "etdrift.worker.doctor", "one_layer"))
    with scratch_folder() as folder, pool.child(facts, target.backend, environment=variables) as child:
        return child.open(DOCTOR, Case.timeout).try_case(Case("doctor", folder, model, target), folder)


def _install(facts: ToolchainFacts, packages: str) -> str:
    return f"run: uv pip install --python {facts.python} {packages}"


def _listed(found: Mapping[str, str]) -> str:
    # A whole SHA-256 would fill the line.
    return "".join(f"; {name}: {text[:12] if text.isalnum() else text}" for name, text in found.items())
