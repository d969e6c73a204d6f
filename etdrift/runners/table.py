"""Every runner, with its traits. Other code asks for a trait, and never for a name."""

from dataclasses import dataclass
from typing import Protocol

from etdrift.case import Target
from etdrift.runners.cores import is_own_core
from etdrift.vocabulary import Backend


@dataclass(frozen=True)
class RunnerTraits:
    name: str  # for `runner:` and `cases.runner`
    implementation: str  # module:class, in etdrift.worker.runners
    backends: tuple[Backend, ...]
    key: str | None = None  # the target's key that configures it, and so implies it
    runs_shipped_bytes: bool = True  # it executes the .pte, where others walk the lowered graph
    needs_delegates: bool = False  # with none, it would only compare torch with torch
    is_specification: bool = False  # what it gets wrong was wrong in the program
    simulates: bool = False  # what it lacks runs on the specification, which it is also held to
    stands_in_for: str | None = None  # what a pass on it has not run
    resizes_inputs: bool = False  # takes other shapes than the upper bounds
    keeps_state: bool = True  # buffers last from one call to the next
    several_methods: bool = True
    threaded: bool = False  # uses the host runtime's thread pool
    native: bool = False  # etdrift's own C++ program, which guards its memory
    emulated: bool = False  # so slow that the watch over its memory takes one sample
    has_counters: bool = False
    has_latency: bool = False  # the time of a simulator or a reference model says nothing
    tap_room_bytes: int | None = None  # for the taps of one build
    external: bool = False  # a device or simulator of the user's, which only its target can reach
    needs_vulkan: bool = False
    script: str | None = None  # how a reproducer runs the program; None leaves it to the backend's default


# A backend's default is the first row that takes it and needs no key.
RUNNERS = (
    SIMULATOR := RunnerTraits(
        "ethos-u-sim",
        "simulator.runner:SimulatorRunner",
        (Backend.ETHOS_U,),
        needs_delegates=True,
        simulates=True,
        script="tosa",
    ),
    TOSA_REFERENCE := RunnerTraits(
        "tosa-reference",
        "tosa_reference.runner:TosaReferenceRunner",
        (Backend.TOSA, Backend.ETHOS_U),
        runs_shipped_bytes=False,
        needs_delegates=True,
        is_specification=True,
        script="tosa",
    ),
    RunnerTraits(
        "cortex-m-reference",
        "graph:GraphRunner",
        (Backend.CORTEX_M,),
        runs_shipped_bytes=False,
        stands_in_for="CMSIS-NN's kernels did not run: the backend's Python versions stood in for them",
        script="cortex-m",
    ),
    HOST := RunnerTraits(
        "host",
        "host.runner:HostRunner",
        (Backend.PORTABLE, Backend.XNNPACK),
        resizes_inputs=True,
        threaded=True,
        has_latency=True,
        script="host",
    ),
    NATIVE := RunnerTraits(
        "native",
        "native.runner:NativeRunner",
        (Backend.PORTABLE, Backend.XNNPACK),
        resizes_inputs=True,
        threaded=True,
        native=True,
        has_latency=True,
        script="host",
    ),
    QEMU := RunnerTraits(
        "qemu",
        "native.runner:NativeRunner",
        (Backend.PORTABLE, Backend.XNNPACK),
        key="cpu",
        resizes_inputs=True,
        threaded=True,
        native=True,
        emulated=True,
        script="host",
    ),
    RunnerTraits(
        "host",
        "vgf.runner:VgfRunner",
        (Backend.VGF,),
        threaded=True,
        has_latency=True,
        needs_vulkan=True,
        script="host",
    ),
    RunnerTraits(
        "fvp",
        "fvp.runner:FvpRunner",
        (Backend.ETHOS_U, Backend.CORTEX_M),
        key="fvp",
        keeps_state=False,
        several_methods=False,
        tap_room_bytes=2**20,  # half of the scratch pool of Corstone-300's runner
        has_counters=True,
        external=True,
    ),
    RunnerTraits(
        "command",
        "command.runner:CommandRunner",
        tuple(Backend),
        key="command",
        keeps_state=False,
        has_counters=True,
        external=True,
    ),
)


class _Target(Protocol):
    """As it is written in a suite, or resolved."""

    @property
    def backend(self) -> Backend | None: ...
    @property
    def runner(self) -> str | None: ...


def runners_of(backend: Backend | None) -> list[RunnerTraits]:
    return [each for each in RUNNERS if backend in each.backends]


def default_runner(backend: Backend | None) -> RunnerTraits:
    return next(each for each in runners_of(backend) if each.key is None)


def implied_runner(target: _Target) -> RunnerTraits | None:
    return next((each for each in runners_of(target.backend) if each.key and getattr(target, each.key)), None)


def runner_of(target: Target, *, delegated: bool = True) -> RunnerTraits:
    named = (each for each in runners_of(target.backend) if each.name == target.runner)
    runner = implied_runner(target) or next(named, None) or default_runner(target.backend)
    if (runner is HOST and target.runtime) or (runner is QEMU and is_own_core(target.cpu)):
        return NATIVE
    return for_program(runner, delegated=delegated)


def for_program(runner: RunnerTraits, *, delegated: bool) -> RunnerTraits:
    return HOST if runner.needs_delegates and not delegated else runner
