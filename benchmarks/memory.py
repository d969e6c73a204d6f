"""Peak memory of all processes on a language model. `--only operators`: the orchestrator's, on that suite."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

ETDRIFT = [sys.executable, "-m", "etdrift"]
LANGUAGE_MODEL = """
models: [{name: smollm2, source: "hf:HuggingFaceTB/SmolLM2-135M"}]
targets: [xnnpack-fp32]
timeout: 1800
"""
GENERATION = """
models:
  - name: smollm2
    source: hf:HuggingFaceTB/SmolLM2-135M-Instruct
    generate: {prompts: [The capital of France is], tokens: 32}
targets: [{name: xnnpack-fp32, limits: {first_departure: 32}}, xnnpack-8da4w]
checks: [outputs]
timeout: 1800
"""


def own_peak(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM:" in status else 0


def whole_tree(process: psutil.Process) -> int:
    """Proportional set sizes, so that the pages which forks share count once."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def measure(what: str, suite: str, store: Path, gauge: Callable[[psutil.Process], int], *flags: str) -> None:
    started, peak = time.monotonic(), 0
    process = psutil.Popen([*ETDRIFT, "run", suite, "--store", store, *flags], stdout=sys.stderr)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            peak = max(peak, gauge(process))
        time.sleep(0.5)
    seconds = time.monotonic() - started
    query = "SELECT count(*) AS cases, sum(layers_matched) AS layers FROM latest"
    answer = subprocess.check_output([*ETDRIFT, "sql", query, "--format", "json", "--store", store])
    (counts,) = json.loads(answer)
    print(
        f"{what}: {peak / 1e6:,.0f} MB at most; {counts['cases']} cases, {counts['layers']} layers matched, "
        f"{seconds:.0f} s, exit status {process.returncode}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["operators", "smollm2", "generation"])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the stores here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stores = arguments.keep or Path(scratch)
        for name, text in {"smollm2": LANGUAGE_MODEL, "generation": GENERATION}.items():
            if arguments.only in (None, name):
                (suite := Path(scratch) / f"{name}.yaml").write_text(text)
                measure(f"{name}, all processes", str(suite), stores / name, whole_tree, "--jobs=1")
        if arguments.only == "operators":
            flags = [f"--target={name}" for name in ("portable", "xnnpack-fp32", "xnnpack-int8", "tosa-int")]
            measure("operators, the orchestrator", "operators", stores / "operators", own_peak, *flags)


if __name__ == "__main__":
    main()
