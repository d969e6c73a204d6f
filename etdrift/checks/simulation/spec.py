"""`tosa` tells a fault of the lowering from one of Vela. `simulation` says whether the commands were run."""

from etdrift.checks.simulation import MATCH_SIMULATION, MATCH_TOSA
from etdrift.compare.failures import judge_failure
from etdrift.compare.measurements import Comparison
from etdrift.errors import NotSimulatedError, StreamError
from etdrift.findings import Finding, Kind, vacuous
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.checks import CheckSpec
from etdrift.registry.runners import Capability, runner_of, runner_with
from etdrift.vocabulary import CheckName, Stage


def _match_tosa(attempt: Attempt) -> Comparison | None:
    """The `outputs` check judges this, since it says whose fault a mismatch is."""
    worst = None
    if attempt.runner.has(Capability.EXTERNAL) or attempt.runner.has(Capability.SIMULATION):
        with attempt.optional(CheckName.TOSA, "the TOSA was not run on the reference model"):
            if worst := MATCH_TOSA(attempt.worker):
                attempt.conclude(CheckName.TOSA)
    return worst


def _after_run(attempt: Attempt) -> None:
    if lacking := attempt.executed.not_simulated:
        attempt.conclude(CheckName.SIMULATION, [_not_simulated(f"{lacking}; its TOSA ran instead")])
    elif attempt.runner.has(Capability.SIMULATION):
        attempt.conclude(CheckName.SIMULATION)


def _match_simulation(attempt: Attempt) -> None:
    """Also simulates a program that ran on an FVP or a board. If their outputs differ, the device's count."""
    simulator = runner_with(Capability.SIMULATION, attempt.case.target.backend)
    if not (attempt.runner.has(Capability.EXTERNAL) and simulator and attempt.built.partitions):
        return
    with attempt.optional(CheckName.SIMULATION, "the simulation could not be compared with the device"):
        try:
            agrees = MATCH_SIMULATION(attempt.worker)
        except NotSimulatedError as error:
            attempt.conclude(CheckName.SIMULATION, [_not_simulated(str(error))])
        except StreamError as error:
            attempt.conclude(CheckName.SIMULATION, [judge_failure(error, Stage.LOWER)])
        else:
            attempt.update(counters={**attempt.result.counters, "agrees_with_simulation": int(agrees)})
            left_out = None if agrees else "the device gives other outputs"
            attempt.conclude(CheckName.SIMULATION, left_out=left_out)


def _not_simulated(lacking: str) -> Finding:
    message = f"the command stream was not executed, since the simulation lacks {lacking}"
    return vacuous(CheckName.SIMULATION, "not simulated", message)


TOSA = CheckSpec(
    name="tosa",
    implementation="etdrift.checks.simulation.measure",
    always=True,
    after=("outputs",),
    measure=_match_tosa,
    shares_finding=lambda finding: finding.kind is Kind.MISMATCH and finding.details.fault_of,
    assigns_fault=True,
)
SIMULATION = CheckSpec(
    name="simulation",
    implementation=TOSA.implementation,
    always=True,
    after=("tosa",),
    applies=lambda case, result: (
        runner_of(case.target).has(Capability.SIMULATION) and result.figures.partitions
    ),
    after_run=_after_run,
    measure=_match_simulation,
    any_stage=True,
)
