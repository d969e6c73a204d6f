"""A case inside its worker, once it is built: it runs the program, and hands the checks what they need."""

import pickle
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etdrift.compare.measurements import Executed, Outputs
from etdrift.errors import NotSimulatedError, RunnerUnavailableError
from etdrift.protocol import CASE, WorkerCall
from etdrift.registry.checks import CHECKS
from etdrift.registry.runners import HOST, RUNNERS, Capability, RunnerSpec, runner_of, runner_with
from etdrift.support.clock import CLOCK
from etdrift.worker.builder.diagnosis import DiagnosingBuilder
from etdrift.worker.execution import Executable, ProgramRun, Results, closed_loop, execute, runner_class
from etdrift.worker.process.isolation import isolated

# A runner gets this share of a step's timeout, so that one that hangs does not cost the worker and its build.
_RUNNER_SHARE = 0.9


@cache
def import_checks() -> None:
    """Importing a built-in check's module registers its `WorkerCall`s."""
    for check in CHECKS:
        if check.implementation and not check.plugin:
            pkgutil.resolve_name(check.implementation)


@CASE.implemented_by
class Session(DiagnosingBuilder):
    results: Results  # of the first run
    # By method: which output each misplaced position holds. Matching the outputs finds that out.
    misplaced: Mapping[str, Mapping[int, int]]
    kept_builds: Path | None = None  # the start of the paths of tapped programs that outlast the run
    equals_its_tosa = False  # its simulation was found to give the TOSA reference model's integers
    _not_simulated: str | None = None

    if TYPE_CHECKING:

        def match_outputs(self) -> Outputs: ...

    else:

        def __getattr__(self, name: str) -> Callable[..., Any]:
            """A check's `WorkerCall` is a further method."""
            import_checks()
            if name not in WorkerCall.functions:
                raise AttributeError(name)
            return partial(WorkerCall.functions[name], self)

    def prepare_runner(self) -> Mapping[str, str]:
        return runner_class(runner_of(self.case.target)).prepare(self.case.target)

    def run(self, repeats: int) -> Executed:
        try:
            return self._run(repeats)
        except NotSimulatedError as error:
            self._not_simulated = str(error)
            return self._run(repeats)

    def _run(self, repeats: int) -> Executed:
        if (first := self.methods[0]).source.links:
            # Checks then judge each step on the state that the program had, so errors do not add up.
            samples = isolated(partial(closed_loop, self.executable(), first))
            self.methods[0] = replace(first, source=replace(first.source, samples=samples))
        executed, self.results = self.execute(repeats)
        return replace(executed, not_simulated=self._not_simulated)

    def run_on_own_runtime(self) -> Executed:
        return self.execute(runner=RUNNERS[HOST])[0]

    def run_check(self, implementation: str, options: Mapping[str, Any]) -> bytes:
        """A plug-in's measurement. It stays pickled, so that unreadable data fails only its check."""
        run = ProgramRun(self.build.path, self.results, options)
        timeout = _RUNNER_SHARE * self.case.timeout
        return isolated(lambda: pickle.dumps(pkgutil.resolve_name(implementation)(run)), timeout)

    def write_files(self, writer: str, folder: Path) -> Any:
        """`writer` is a `module:function` that takes this session and the folder."""
        return pkgutil.resolve_name(writer)(self, folder)

    def execute(self, repeats: int = 1, **changes: Any) -> tuple[Executed, Results]:
        """Runs every sample in a fork. `changes` are to the `Executable`."""
        return isolated(partial(execute, replace(self.executable(), **changes), self.methods, repeats))

    def executable(self) -> Executable:
        runner = runner_of(self.case.target, delegated=self.build.delegated)
        if self._not_simulated:
            if not self.build.graphs:
                raise RunnerUnavailableError(
                    f"the simulation lacks {self._not_simulated}, and the shipped program's TOSA is unknown: "
                    "give the target `fvp:` or `command:`"
                )
            runner = self.runner_with(Capability.SPECIFICATION)
        if runner.has(Capability.WALKS_GRAPH) and not self.build.graphs:
            raise RunnerUnavailableError(
                f"the shipped program is not what the target builds from the source, so {runner.name} cannot "
                "run it: give the target `fvp:` or `command:`"
            )
        deadline = CLOCK.now() + _RUNNER_SHARE * self.case.timeout
        return Executable(runner, self.build, self.case.target, self.folder, deadline=deadline)

    def runner_with(self, capability: Capability) -> RunnerSpec:
        runner = runner_with(capability, self.case.target.backend)
        assert runner
        return runner
