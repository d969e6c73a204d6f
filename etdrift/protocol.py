"""What a worker offers. The orchestrator never imports one, so both sides are typed against this.

Arguments and results are pickled, and hold no torch or NumPy objects. The methods' names are stored in
`timings.step` and `findings.code`, so they must stay.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from etdrift.case import Case, Quantization, Target
from etdrift.compare.measurements import Built, Comparison, Executed, Loaded, Outputs, Rewrite
from etdrift.compare.sensitivity import Effect, Quality, Survey
from etdrift.repro.drafts import Draft, ScriptRun
from etdrift.results import IoRow, LayerRow
from etdrift.vocabulary import Stage

Arguments = ParamSpec("Arguments")
Interface = TypeVar("Interface")
Result = TypeVar("Result")

# Sent in place of a call, and followed by a socket on which the worker then takes requests to fork.
WAIT_FOR_FORKS = "wait for forks"
# In place of a backend's name, in a request for a worker that will build nothing.
NO_BACKEND = "-"


class CaseService(Protocol):
    """One build of a case. Each step works on the results of those before it."""

    def load(self) -> Loaded: ...
    def prepare_runner(self) -> Mapping[str, str]: ...
    def export(self) -> tuple[Comparison, ...]: ...
    def fingerprint(self) -> str | None: ...
    def loaded_code(self) -> str | None: ...
    def reference_digest(self) -> str | None: ...
    def quantize(self) -> tuple[IoRow, ...]: ...
    def rewrites(self) -> tuple[Rewrite, ...]: ...
    def lower(self) -> Built: ...

    def share(self, folder: Path, /) -> bool: ...
    def adopt(self, case: Case, folder: Path, /) -> Loaded: ...

    def run(self, repeats: int, /) -> Executed: ...
    def run_on_own_runtime(self) -> Executed: ...
    def match_outputs(self) -> Outputs: ...
    def run_check(self, implementation: str, options: Mapping[str, Any], /) -> bytes: ...
    def write_files(self, writer: str, folder: Path, /) -> Any: ...


class ReproService(CaseService, Protocol):
    def draft_layer(self, layer: str | None, /) -> list[Draft]: ...
    def draft_graph(self, until: Stage, compares: bool, quantized: bool, /) -> list[Draft]: ...
    def report_compiler_fault(self, writer: str, report: Path, versions: str, /) -> str | None: ...
    def draft_source(self, until: Stage, compares: bool, /) -> list[Draft]: ...


class AdviceService(Protocol):
    def load(self) -> Loaded: ...
    def export(self) -> tuple[Comparison, ...]: ...
    def survey(self, target: Target, /) -> Survey: ...
    def effect(self, site: int, samples: int, /) -> Effect: ...
    def explain(self, site: int, /) -> str | None: ...
    def simulate(self, options: Quantization, /) -> Quality: ...
    def requantize(self, options: Quantization, /) -> Quality: ...


class ScriptService(Protocol):
    def run(self, script: Path, hash_seed: int, /) -> ScriptRun: ...


class DoctorService(Protocol):
    """Both give the runner's causes of change."""

    def check_runner(self, target: Target, /) -> Mapping[str, str]: ...
    def try_case(self, case: Case, folder: Path, /) -> Mapping[str, str]: ...


class InspectionService(Protocol):
    def match(
        self,
        etrecord: Path,
        etdump: Path,
        debug_buffer: Path | None,
        inputs: Path | None,
        method: str | None,
        /,
    ) -> tuple[list[LayerRow], list[str]]: ...


@dataclass(frozen=True)
class Service(Generic[Arguments, Interface]):
    """A class in a worker, with the arguments that it is made from."""

    location: str  # module:class

    def implemented_by(self, factory: Callable[Arguments, Interface]) -> Any:
        """A decorator that changes nothing. Through it, mypy holds the class to the interface."""
        return factory

    def proxy(self, call: Callable[..., Any]) -> Interface:
        """`call` takes a method's name, and then its arguments."""
        return cast(Interface, _Proxy(call))


@dataclass(frozen=True)
class WorkerCall(Generic[Arguments, Result]):
    """A further method of `CaseService`, which a check declares in its own folder."""

    name: str
    functions: ClassVar[dict[str, Callable[..., Any]]] = {}  # in a worker, by name

    def __call__(self, worker: CaseService, *arguments: Arguments.args, **_: Arguments.kwargs) -> Result:
        return cast(Result, getattr(worker, self.name)(*arguments))

    def served_by(self, function: Callable[Concatenate[Any, Arguments], Result]) -> Callable[..., Result]:
        """Decorates the function that answers it, which takes the worker's `Session` first."""
        self.functions[self.name] = function
        return function


class _Proxy:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._call, name)


# The case, the build's folder, and its number.
CASE: Service[[Case, Path, int], CaseService] = Service("etdrift.worker.session:Session")
REPRO: Service[[Case, Path, int], ReproService] = Service("etdrift.repro.worker.session:ReproSession")
ADVICE: Service[[Case, Path, int], AdviceService] = Service("etdrift.worker.advice.session:AdviceSession")
SCRIPTS: Service[[], ScriptService] = Service("etdrift.repro.worker.script:Scripts")
DOCTOR: Service[[], DoctorService] = Service("etdrift.worker.doctor:Doctor")
INSPECTION: Service[[], InspectionService] = Service("etdrift.worker.inspection.matching:Inspection")
