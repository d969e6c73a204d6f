"""The words that suites, workers and history share. Their values are public."""

from enum import StrEnum


class Backend(StrEnum):
    PORTABLE = "portable"
    XNNPACK = "xnnpack"
    TOSA = "tosa"
    ETHOS_U = "ethos-u"
    VGF = "vgf"
    CORTEX_M = "cortex-m"


class RunnerName(StrEnum):
    HOST = "host"
    TOSA_REFERENCE = "tosa-reference"
    CORTEX_M_REFERENCE = "cortex-m-reference"
    FVP = "fvp"
    COMMAND = "command"


class Check(StrEnum):
    OUTPUTS = "outputs"
    LAYERS = "layers"
    DETERMINISM = "determinism"
    BOUNDS = "bounds"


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


class Kind(StrEnum):
    MISMATCH = "mismatch"
    OUTPUT_ORDER = "output_order"
    NONDETERMINISTIC_BUILD = "nondeterministic_build"
    NONDETERMINISTIC_RUN = "nondeterministic_run"
    BUFFER_OVERFLOW = "buffer_overflow"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OVER_BUDGET = "over_budget"
    DRIFT = "drift"
    DELEGATION_LOSS = "delegation_loss"
    COST_INCREASE = "cost_increase"
    UNCHECKED = "unchecked"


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


class FailOn(StrEnum):
    ANY = "any"
    NEW = "new"
    SKIPPED = "skipped"
