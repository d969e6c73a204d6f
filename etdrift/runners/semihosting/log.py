"""Reads the log of a run: whether it failed and what to do about that, and its counters.

Status 0 proves nothing: an FVP may drop the status of the program that it simulates.
"""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from etdrift.errors import ProgramCrashError, ProgramError, ProgramTimeoutError
from etdrift.runners.fvp.corstone import START_FAILURES

MAX_LOG_BYTES = 16 * 2**20  # a healthy run prints a few KiB; this much is a loop, and would fill the disk
MAX_QUOTE_CHARACTERS = 300  # of one line in a message; the log has the rest
# Runners differ by release, so each counter is optional.
_COUNT = r"(\d{1,18})\b"  # more digits than fit in history's 64 bits are a garbled line
_MEMORY = re.compile(
    r"\b(model_pte_(?:program|loaded)_size|input_file_allocator_used|temp_allocator"
    rf"|method_allocator_(?:used|planned|loaded|input|executor)): *{_COUNT}"
)
_TOTALS = {
    # Not `ethos-u : cycle_cnt`, which is the CPU's time despite its name.
    "npu_cycles": re.compile(rf"\bethosu_pmu_cycle_cntr *: *{_COUNT}"),
    "npu_delegations": re.compile(rf"\bNPU delegations *: *{_COUNT}"),
    "npu_io_copy_bytes": re.compile(rf"\bEthos-U IO copy bytes *: *{_COUNT}"),
}
_DELEGATE_CYCLES = re.compile(rf"\bEthos-U delegate (\w{{1,18}}) PMU cycles *: *{_COUNT}")
_EVENT_NAMES = re.compile(r"Ethos-U PMU Events: *\[([\w, ]*)\]")
_BY_POSITION = re.compile(rf"\bethosu_pmu_cntr(\d{{1,2}}) *: *{_COUNT}")
_BY_EVENT = re.compile(rf"\bPMU counter \d+ event (\w{{1,64}}): *{_COUNT} \(overflow: 0\)")


@dataclass(frozen=True)
class Ending:
    status: int  # negative for a signal
    log: str  # stdout and stderr together
    timed_out: bool = False
    flooded: bool = False


def decode_log(raw: bytes) -> str:
    """A UART ends its lines with CR LF and its output with EOT, and a fault can garble both."""
    return raw.translate(None, b"\r\x04\x00").decode(errors="replace")


@dataclass(frozen=True)
class Setting:
    """What the verdict and the remedies need to know of a run."""

    subject: str  # "the FVP" or "the command"
    time_limit: int
    build_options: str = ""  # of the runner, so that it fits the program
    kernels: Sequence[str] = ()  # that the program calls on the CPU
    harmless: Sequence[str] = ()  # parts of lines that only look like failures
    success_line: str | None = None
    times_npu: bool = True  # whether the NPU's counters are a measurement


@dataclass(frozen=True)
class _Failure:
    code: str
    pattern: str
    meaning: str
    remedy: str
    error: type[ProgramError] = ProgramError


_POOL = "build the runner with a larger -DET_ARM_BAREMETAL_"
_TIME_LIMIT = _Failure(
    "time_limit",
    r"Simulation is stopping\. Reason: .{0,40}time has been exceeded",
    "did not finish within {time_limit} s",
    "raise `time_limit`; if the log has no line from the runner, its ELF was not built for semihosting",
    ProgramTimeoutError,
)

# One fault prints several lines, and a faulted processor then idles until the time limit.
# So the first row that matches any line wins, and causes come before their consequences.
_FAILURES = (
    _Failure(
        "missing_kernel",
        r"Missing operator: ",
        "lacks a kernel that the program calls",
        "build the runner with --select_ops_list={kernels}",
    ),
    _Failure(
        "missing_backend",
        r"Backend \S+ is not registered",
        "lacks a backend that the program calls",
        "build the runner with that backend linked{with_options}",
    ),
    _Failure(
        "npu_config_mismatch",
        r"NPU (config|architecture) mismatch",
        "has another NPU than the program was compiled for{macs}",
        "the program, the runner and the NPU must agree{with_options}",
    ),
    _Failure(
        "pool_exhausted",
        r"Failed to allocate scratch buffer",
        "has too little scratch memory for the NPU",
        f"{_POOL}SCRATCH_TEMP_ALLOCATOR_POOL_SIZE, and check its memory mode{{with_options}}",
    ),
    _Failure(
        "pool_exhausted",
        r"Failed to allocate input file",
        "has no room for the program and its inputs",
        f"{_POOL}SEMIHOSTING_FILE_ALLOCATOR_POOL_SIZE",
    ),
    _Failure(
        "pool_exhausted",
        r"Memory allocation failed",
        "ran out of memory for the method",
        f"{_POOL}METHOD_ALLOCATOR_POOL_SIZE",
    ),
    _Failure(
        "wrong_input",
        r"and tensor size \(\d+\) mismatch|Wrong number of inputs|Not right number of parameters",
        "refused the inputs",
        "the runner must take one -i file per input, and come from the program's ExecuTorch release",
    ),
    _Failure(
        "wrong_input",
        r"Could not open file ",
        "could not open a file",
        "the runner must see the run's folder as its working directory",
    ),
    _Failure(
        "npu_job_failed",
        r"Ethos-U invocation failed",
        "reports that the NPU's job failed",
        "check that the runner's system config and memory mode are the program's{with_options}",
    ),
    _Failure(
        "hard_fault",
        r"Hard fault",
        "stopped at a hard fault",
        "`arm-none-eabi-addr2line -e ELF PC` names the place; "
        "an overflow of the runner's stack and another memory mode than the program's are common causes",
        ProgramCrashError,
    ),
    _Failure(
        "npu_complaint",
        r"^\[critical\]",
        "reports a fault in the NPU's command stream",
        "check that the program, the runner and the NPU agree{with_options}; if they do, suspect Vela",
    ),
    _Failure(
        "not_semihosting",
        r"Output\[\d+\]\[\d+\]: \(\w+\) .*|^EXITTHESIM",
        "ran a runner that reads no files",
        "build the runner with --pte=semihosting",
    ),
    _Failure(
        "load_failed",  # logged as mere information, and followed by "Method 'forward' loaded."
        r"Loading of method \S+ failed",
        "could not load the method",
        "check that the runner comes from the program's ExecuTorch release",
    ),
    _Failure(
        "failed_check",
        r"assert failed|Assertion",
        "stopped at a failed check",
        "the case's log has the lines before it",
    ),
    _Failure("runtime_error", r"^[EF][: ]", "reports an error", "the case's log has the lines around it"),
    _TIME_LIMIT,
)


def find_failure(ending: Ending, setting: Setting) -> ProgramError | None:
    """None if the log shows no failure. The output files must then still be checked."""
    lines = [line for line in ending.log.split("\n") if not any(part in line for part in setting.harmless)]
    reads_files = "Reading pte model from file" in ending.log or "Writing output to file" in ending.log
    for failure in _FAILURES:
        if failure.code == "not_semihosting" and (reads_files or setting.success_line is None):
            continue  # a runner that wrote its files may print its outputs too
        line = next(filter(re.compile(failure.pattern).search, lines), None)
        if line is not None:
            return _explain(failure, setting, line, ending.log)
    if ending.timed_out:
        return _explain(_TIME_LIMIT, setting, "", ending.log)
    return _bad_ending(ending, setting)


def _explain(failure: _Failure, setting: Setting, line: str, log: str) -> ProgramError:
    facts = {
        "time_limit": setting.time_limit,
        "kernels": ",".join(setting.kernels),
        "with_options": f" ({setting.build_options})" if setting.build_options else "",
        "macs": _mac_counts(log),
    }
    meaning, remedy = failure.meaning.format_map(facts), failure.remedy.format_map(facts)
    return failure.error(f"{setting.subject} {meaning}{_quote(line)}; {remedy}", failure.code)


def _bad_ending(ending: Ending, setting: Setting) -> ProgramError | None:
    subject, last_words = setting.subject, _quote(ending.log.strip().rpartition("\n")[2])
    if ending.flooded:
        return ProgramError(f"{subject} printed more than {MAX_LOG_BYTES >> 20} MiB{last_words}", "log_flood")
    if ending.status < 0:
        name = {int(known): known.name for known in signal.Signals}.get(-ending.status, str(-ending.status))
        return ProgramCrashError(f"{subject} was killed by signal {name}{last_words}", name)
    if ending.status:
        remedies = (remedy for sign, remedy in START_FAILURES.items() if sign in ending.log)
        remedy = next(remedies, "the case's log has all that it printed")
        return ProgramError(
            f"{subject} ended with status {ending.status}{last_words}; {remedy}", "exit_status"
        )
    if setting.success_line and not re.search(rf"{setting.success_line}\b", ending.log):
        return ProgramError(
            f"{subject} ended without logging `{setting.success_line}`{last_words}; "
            "the ELF must be ExecuTorch's arm_executor_runner, built for semihosting and with logging on",
            "unfinished",
        )
    return None


def _mac_counts(log: str) -> str:
    """The MAC counts of the NPU and the program, which the driver logs as exponents of two."""
    npu, program = (re.search(rf"{side}\.macs_per_cc\W+(\d\d?)\b", log) for side in ("npu", "optimizer"))
    if npu is None or program is None:
        return ""
    return f" ({2 ** int(npu[1])} MACs, not {2 ** int(program[1])})"


def _quote(line: str) -> str:
    text = re.sub(r"^[DIEF] \[executorch:[^\]]*\] ", "", line).strip()[:MAX_QUOTE_CHARACTERS]
    printable = "".join(character if character.isprintable() else " " for character in text)
    return f': "{printable}"' if printable else ""


def memory_counters(log: str) -> dict[str, int]:
    """In bytes, under the runner's own names."""
    return {name: int(count) for name, count in _MEMORY.findall(log)}


def npu_counters(log: str) -> dict[str, int]:
    counters = {name: int(found[-1]) for name, line in _TOTALS.items() if (found := line.findall(log))}
    if "npu_cycles" not in counters and (delegates := dict(_DELEGATE_CYCLES.findall(log))):
        counters["npu_cycles"] = sum(map(int, delegates.values()))
    if counters.get("npu_cycles") == 0:  # the PMU was off
        del counters["npu_cycles"]

    listed = _EVENT_NAMES.search(log)
    events = dict(enumerate(re.findall(r"\w+", listed[1]))) if listed else {}
    for position, count in _BY_POSITION.findall(log):
        counters[_event_key(events.get(int(position), f"counter_{position}"))] = int(count)
    for event, count in _BY_EVENT.findall(log):
        counters[_event_key(event)] = int(count)
    return counters


def _event_key(event: str) -> str:
    name = event.removeprefix("ETHOSU_PMU_").lower()
    return f"pmu_event_{name}" if name[:1].isdigit() else f"pmu_{name}"
