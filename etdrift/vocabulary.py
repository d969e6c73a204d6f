"""The words that suites, workers and history share. Their values are public."""

from enum import StrEnum


class Check(StrEnum):
    """The built-in checks that a suite can name in `checks`."""

    OUTPUTS = "outputs"
    LAYERS = "layers"
    DETERMINISM = "determinism"
    BOUNDS = "bounds"


class CheckName(StrEnum):
    """Every built-in check, in the order in which a case lists their outcomes."""

    EXPORT = "export"
    QUANTIZATION = "quantization"
    DELEGATION = "delegation"
    OUTPUTS = "outputs"
    LAYERS = "layers"
    CALLS = "calls"
    BOARD = "board"
    SIMULATION = "simulation"
    TOSA = "tosa"
    CMSIS_NN_CALLS = "cmsis_nn_calls"
    CMSIS_NN_KERNELS = "cmsis_nn_kernels"
    BOUNDS = "bounds"
    DETERMINISM = "determinism"
    LIMITS = "limits"
    DRIFT = "drift"


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"


class Stage(StrEnum):
    LOAD = "load"
    EXPORT = "export"
    QUANTIZE = "quantize"
    PARTITION = "partition"
    LOWER = "lower"
    RUN = "run"


class BuildStage(StrEnum):
    """What a build takes a digest of, in order."""

    WEIGHTS = "weights"
    EXPORT = "export"
    QUANTIZE = "quantize"
    PARTITION = "partition"
    DELEGATES = "delegates"
    MEMORY_PLAN = "memory_plan"
    PROGRAM = "program"


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class LayerStatus(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNCOMPARED = "uncompared"
    AMBIGUOUS = "ambiguous"


class Severity(StrEnum):
    FAILURE = "failure"
    NOTICE = "notice"


class Triage(StrEnum):
    NEW = "new"
    KNOWN = "known"
    FLAKY = "flaky"
    EXPECTED = "expected"


class Trigger(StrEnum):
    CLI = "cli"
    SCHEDULE = "schedule"
    MANUAL = "manual"
    BACKFILL = "backfill"
    BISECT = "bisect"

    @property
    def is_sweep(self) -> bool:
        """Whether the run tries other releases or commits, and so says nothing of the suite as it is now."""
        return self in (Trigger.BACKFILL, Trigger.BISECT)


class Verdict(StrEnum):
    """What a case counts as. Exit statuses, `Result.ok` and pytest's outcomes all come from it."""

    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"  # the machine failed, or the result is lost
    SKIPPED = "skipped"
    EXCUSED = "excused"  # its failures are expected, or known while only new ones count
    PASSED = "passed"


class FailOn(StrEnum):
    ANY = "any"
    NEW = "new"
    SKIPPED = "skipped"
    UNCHECKED = "unchecked"
