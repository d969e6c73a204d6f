"""Acts as Arm's executor_runner. As a script it is a board: `firmware.py ELF -m ... -o ... -i ...`.

Its "ELF" is a JSON file that says how it was built, and which fault to act out.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tests.runners.stand_in import faults
from tests.runners.stand_in.faults import line

NPU_CYCLES_PER_DELEGATE = 4321


def say(*lines: str) -> None:
    for text in lines:
        sys.stdout.write(text.replace("\n", "\r\n") + "\r\n")
    sys.stdout.flush()


def run(elf: dict[str, Any], words: list[str], folder: Path, macs: int | None) -> int:
    fault = elf.get("fault")
    options = list(zip(words[::2], words[1::2], strict=True))
    if len(options) < 3 or {flag for flag, _ in options} != {"-m", "-o", "-i"}:
        say(line("F", "Not right number of parameters!"))
        return 1
    if any(folder.glob("out*")):
        raise SystemExit("the folder holds an earlier run's outputs")
    if fault in faults.FATAL:
        say(*faults.FATAL[fault])
        return 0
    if fault in ("hang", "flood", "segfault"):
        _misbehave(fault, elf)
    say(*faults.SURVIVED.get(fault or "", []))
    return _infer(elf, options, folder, macs)


def _misbehave(fault: str, elf: dict[str, Any]) -> None:
    if fault == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hang":
        helper = subprocess.Popen(["sleep", "60"])
        Path(elf["pids"]).write_text(f"{os.getpid()} {helper.pid} {os.getpgrp()}")
        time.sleep(60)
    for _ in range(600):
        say("x" * 2**17)
    time.sleep(60)


def _infer(elf: dict[str, Any], options: list[tuple[str, str]], folder: Path, macs: int | None) -> int:
    from tests.runners.stand_in.interpreter import KERNELS, FirstMethod, compiled_macs_log2

    fault, named = elf.get("fault"), dict(options)
    say(line("I", f"Reading pte model from file {named['-m']}"))
    program = (folder / named["-m"]).read_bytes()
    inputs = [(folder / name).read_bytes() for flag, name in options if flag == "-i"]
    method = FirstMethod(program)

    linked = elf.get("kernels", KERNELS)
    refusals = [f"Missing operator: [{n}] {op}" for n, op in enumerate(method.kernels) if op not in linked]
    linked = elf.get("backends", ["EthosUBackend"])
    refusals += [f"Backend {name} is not registered." for name in method.backends if name not in linked]
    if len(inputs) != len(method.inputs):
        refusals.append("Wrong number of inputs allocated compared to method")
    for tensor, data in zip(method.inputs, inputs, strict=False):
        if hasattr(tensor, "memory") and len(data) != tensor.memory.nbytes:
            refusals.append(f"input size ({len(data)}) and tensor size ({tensor.memory.nbytes}) mismatch!")
        elif hasattr(tensor, "memory"):
            tensor.load(data)
    if refusals:
        say(*(line("E", text) for text in refusals), faults.LOAD_FAILED, faults.FAILED_CHECK)
        return 0
    for compiled in map(compiled_macs_log2, method.blobs):
        if macs and 2**compiled != macs:
            counts = f"npu.macs_per_cc={math.log2(macs):.0f}, optimizer.macs_per_cc={compiled}"
            say(f"E: NPU config mismatch. {counts}")
            say(*faults.FATAL["npu_job"])
            return 0

    method.execute(npu_error=9 if fault == "wrong_numbers" else 0)
    say(
        line("I", f"NPU delegations: {len(method.blobs)} ({len(method.blobs)}.00 per inference)"),
        line("I", "ethos-u : cycle_cnt : 99 cycles (99.00 per inference)"),
        line("I", f"ethosu_pmu_cycle_cntr : {NPU_CYCLES_PER_DELEGATE * len(method.blobs)}"),
        line("I", "ethosu_pmu_cntr0 : 17 (17.00 per inference)"),
        line("I", "Ethos-U PMU Events:[ETHOSU_PMU_NPU_IDLE]"),
    )
    for index, tensor in enumerate(method.outputs):
        if not hasattr(tensor, "memory"):
            say(line("I", f"Output[{index}]: Not Tensor"))
        elif fault != "no_output":
            data = tensor.memory.tobytes()
            (folder / f"{named['-o']}-{index}.bin").write_bytes(
                data[:-1] if fault == "short_output" else data
            )
    say(line("I", f"Model run: {int(fault != 'model_run_0')}"))
    say(
        line("I", f"model_pte_program_size:     {len(program)} bytes."),
        line("I", "Program complete, exiting."),
    )
    return 3 if fault == "exit_status" else 0


if __name__ == "__main__":
    sys.exit(run(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2:], Path.cwd(), macs=None))
