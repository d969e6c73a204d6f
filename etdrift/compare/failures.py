"""Turns a step or a check that did not finish into a finding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from etdrift.errors import (
    FIXED_SIZE,
    AmbiguousDataError,
    EtdriftError,
    InputWrittenError,
    MachineError,
    NotSimulatedError,
    OverrunError,
    ProgramCrashError,
    ProgramTimeoutError,
    RunnerUnavailableError,
    StreamError,
    TapsRoundError,
    WorkerError,
)
from etdrift.findings import (
    COMMAND_STREAM,
    FINER_CHECKS,
    GUARDS,
    IDLE_TARGET,
    SAFE_DEFAULTS,
    VELA,
    Details,
    Finding,
    Kind,
    failing,
    unchecked,
)
from etdrift.vocabulary import CheckName, Stage

# ExecuTorch's runtime/core/error.h, each with what it usually comes from.
_ERROR_CODES = {
    "0x01": "Internal: a kernel or a delegate failed",
    "0x02": "InvalidState: the method was not loaded, or an earlier call failed",
    "0x10": "NotSupported: often a tensor resized past its bound, or a static one resized at all",
    "0x11": "NotImplemented: the kernel lacks this case",
    "0x12": "InvalidArgument: a kernel refused the shape, dtype or dim order of its tensors",
    "0x13": "InvalidType: a value has another type than the kernel takes",
    "0x14": "OperatorMissing: the runtime has no kernel for an operator; link it, or have it delegated",
    "0x20": "NotFound: the runtime lacks a backend, or the program a method or its .ptd",
    "0x21": "MemoryAllocationFailed: a memory pool of the runtime is too small",
    "0x22": "AccessFailed: a file could not be read",
    "0x23": "InvalidProgram: the file is corrupt, or from a newer release",
    "0x24": "InvalidExternalData: the .ptd file does not belong to this program",
    "0x25": "OutOfResources",
    "0x30": "DelegateInvalidCompatibility: the blob is for another version or device",
    "0x31": "DelegateMemoryAllocationFailed",
    "0x32": "DelegateInvalidHandle",
}
# Advice for exceptions that do not say what to do, by words in their text.
_HINTS = {
    "expected compiled_fn to be GraphModule": "The model may need a strict export: set `strict: true` on it",
    "Missing out variants": (
        "These operators have no kernel, so they must be delegated or fused: for torchao's, start from the "
        "target xnnpack-8da4w, or lower with ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True)"
    ),
}
_KINDS = {ProgramCrashError: Kind.CRASH, ProgramTimeoutError: Kind.TIMEOUT}
_ERRORS_SHOWN = 3


def explain_error(error: EtdriftError) -> str:
    code, text = getattr(error, "code", None), str(error)
    hints = [f"{code} is {_ERROR_CODES[code]}"] if code in _ERROR_CODES else []
    hints += [hint for words, hint in _HINTS.items() if words in text]
    return f"{text.rstrip('.')}. {hints[0]}" if hints else text


def judge_failure(error: EtdriftError, stage: Stage, context: str = "") -> Finding:
    if isinstance(error, WorkerError) and error.in_partitioner and stage is Stage.LOWER:
        stage = Stage.PARTITION
    if isinstance(error, StreamError):
        details = Details(CheckName.SIMULATION, fault_of=COMMAND_STREAM, new_in=FINER_CHECKS)
        kind = Kind.BUFFER_OVERFLOW if error.bad_access else Kind.ERROR
        message = context + (f"layer {error.layer}: {error}" if error.layer else str(error))
        return Finding(kind, Stage.LOWER, message, error.layer, error.code, details=details)
    if isinstance(error, OverrunError | InputWrittenError):
        kind = Kind.BUFFER_OVERFLOW if isinstance(error, OverrunError) else Kind.INPUT_WRITTEN
        return Finding(kind, stage, context + str(error), code=GUARDS)
    code, layer = getattr(error, "code", None), getattr(error, "layer", None)
    message = _explain_build(error) if isinstance(error, WorkerError) else explain_error(error)
    message = context + (f"layer {layer}: " if layer else "") + message
    newly_refused = isinstance(error, AmbiguousDataError)
    if isinstance(error, WorkerError):
        newly_refused = error.builds_unchecked or code == FIXED_SIZE
    kind = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), Kind.ERROR)
    details = Details(new_in=SAFE_DEFAULTS if newly_refused else None)
    of_machine = isinstance(error, MachineError)
    return Finding(kind, stage, message, layer, code, machine_fault=of_machine, details=details)


def _explain_build(error: WorkerError) -> str:
    sentences = [explain_error(error)]
    sentences += [f'The quantizer had warned: "{each}"' for each in error.warnings[:_ERRORS_SHOWN]]
    if error.builds_unchecked:
        sentences.append(
            "It builds with `EdgeCompileConfig(_check_ir_validity=False)`. If your own lowering sets that, "
            "give the target `check_ir_validity: false`"
        )
    return ". ".join(sentences)


def judge_compiler(errors: Sequence[str]) -> Iterator[Finding]:
    if errors:
        message = f"Vela printed an error, and the export went on: {'; '.join(errors[:_ERRORS_SHOWN])}"
        details = Details(fault_of=VELA, new_in=FINER_CHECKS)
        yield Finding(Kind.ERROR, Stage.LOWER, message, code=VELA, details=details)


def judge_idleness(finding: Finding, allowed: bool) -> Finding:
    """Makes a failure of the notice that a target did nothing. Other findings stay as they are."""
    if allowed or finding.kind is not Kind.UNCHECKED or finding.code not in IDLE_TARGET:
        return finding
    remedy = "If that is intended, set `allow_idle_target: true`"
    return failing(replace(finding, message=f"{finding.message}. {remedy}"))


def judge_interruption(check: str, consequence: str, error: EtdriftError, on_device: bool) -> Finding:
    """A check that broke off fails. One that the runner or the backend rules out is a notice."""
    reason, by_design = explain_error(error), isinstance(error, RunnerUnavailableError | NotSimulatedError)
    if isinstance(error, TapsRoundError):
        # A backend may fuse roundings. On a device, nothing tells that from a device that is wrong.
        by_design = not on_device
        reason = "the device gives other outputs as soon as any layer is tapped" if on_device else reason
    gap = unchecked(check, str(check), f"{consequence}: {reason}")
    return gap if by_design else failing(gap)
