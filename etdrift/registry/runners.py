"""What a runner declares, and which one a target gets. Other code asks for a capability, not for a name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from etdrift.case import Target
from etdrift.registry.backends import BACKENDS
from etdrift.registry.discovery import Registry, Spec
from etdrift.support.cores import is_own_core

# ExecuTorch's own runtime: through its Python bindings, and linked into a C++ program of ours.
HOST, NATIVE = "host", "native"


class Capability(Enum):
    DYNAMIC_SHAPES = auto()  # it takes other shapes than the upper bounds
    STATE = auto()  # buffers last from one call to the next
    EXTERNAL = auto()  # a device or simulator of the user's, which may change unseen
    ONE_AT_A_TIME = auto()  # cases that give it the same options take turns
    COUNTERS = auto()
    LATENCY = auto()  # its time means something, unlike a simulator's
    THREADS = auto()  # it uses the thread pool of ExecuTorch's runtime
    GUARDED_MEMORY = auto()  # it is our own C++ program, which watches its memory
    EMULATED = auto()  # it is so slow that only one sample is watched
    WALKS_GRAPH = auto()  # it executes the lowered graph, and not the .pte
    DELEGATES_ONLY = auto()  # with no delegate it would compare torch with torch, so the host takes over
    SPECIFICATION = auto()  # what it gets wrong was wrong in the program
    SIMULATION = auto()  # it is held to the specification, which also runs what it lacks


@dataclass(frozen=True, kw_only=True)
class RunnerSpec(Spec):
    kind = "runner"

    backends: Collection[str] | None = None  # whose programs it executes; None is every backend
    capabilities: Collection[Capability] = ()
    key: str | None = None  # a target's key that this runner needs, and that chooses it
    stands_in_for: str | None = None  # says what a pass on it has not run
    headline: str | None = None  # says in a run's heading that it was used
    tap_room_bytes: int | None = None  # for the taps of one build
    script: str | None = None  # the folder in etdrift/runners whose script.py.jinja a reproducer includes
    launch: str | None = None  # module:function, from a toolchain's facts and a target to a `Launch`
    environment: str | None = None  # module:function, from a toolchain's facts to its workers' variables
    tools: str | None = None  # module:function that yields a `Part` for each program that it needs

    def has(self, capability: Capability) -> bool:
        return capability in self.capabilities


RUNNERS = Registry("etdrift.runners", RunnerSpec)


def default_runner(backend: str) -> RunnerSpec:
    return RUNNERS[BACKENDS[backend].runner]


def runners_of(backend: str) -> dict[str, RunnerSpec]:
    """By name, the default first."""
    default = default_runner(backend)
    others = (each for each in RUNNERS if each.backends is None or backend in each.backends)
    return {default.name: default} | {each.name: each for each in others if each.name != default.name}


def implied_runner(backend: str, keys: Mapping[str, Any]) -> RunnerSpec | None:
    return next((each for each in runners_of(backend).values() if each.key and keys.get(each.key)), None)


def runner_of(target: Target, *, delegated: bool = True) -> RunnerSpec:
    name = target.runner or default_runner(target.backend).name
    runner = implied_runner(target.backend, {**target.options, "cpu": target.cpu})
    runner = runner or runners_of(target.backend).get(name) or RUNNERS[name]
    if (runner.name == HOST and target.runtime) or is_own_core(target.cpu):
        return RUNNERS[NATIVE]
    return for_program(runner, delegated=delegated)


def for_program(runner: RunnerSpec, *, delegated: bool) -> RunnerSpec:
    return RUNNERS[HOST] if runner.has(Capability.DELEGATES_ONLY) and not delegated else runner


def script_runner(target: Target, *, delegated: bool) -> RunnerSpec | None:
    """What a reproducer runs the program on: the case's runner if it has a script, or else a stand-in."""
    candidates = (runner_of(target, delegated=delegated), *runners_of(target.backend).values())
    return next((for_program(each, delegated=delegated) for each in candidates if each.script), None)


def runner_with(capability: Capability, backend: str) -> RunnerSpec | None:
    return next((each for each in runners_of(backend).values() if each.has(capability)), None)
