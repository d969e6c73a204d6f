"""Fuzzes the readers of programs, Ethos-U blobs and weights, and lists what failed."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.targets import TARGETS

# An input that takes more seconds or memory is a failure. The simulator allows itself about half of each.
_LIMITS = ("-timeout=120", "-rss_limit_mb=2048")


def fuzz(name: str, folder: Path, seconds: float) -> list[Path]:
    """Starts again from the corpus whenever a hang, a crash or a lack of memory ends libFuzzer."""
    corpus, failures, log = folder / "corpus", folder / "failures", folder / "log.txt"
    failures.mkdir(parents=True, exist_ok=True)
    if not corpus.exists():
        from tests.fuzz.seeds import SEEDS  # imports torch

        seeds = list(SEEDS[name]())
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
    command = [sys.executable, "-m", "tests.fuzz.engine", name, failures, corpus, *_LIMITS]
    command += [f"-artifact_prefix={failures}/", "-print_final_stats=1", "-report_slow_units=120"]
    start, executions, edges = os.times().children_user, 0, 0
    while (spent := os.times().children_user - start) < seconds:
        with log.open("w") as file:
            limit = f"-max_total_time={int(seconds - spent) + 5}"
            subprocess.run([*command, limit], stderr=file, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        text = log.read_text(errors="replace")
        if "INITED" not in text:
            sys.exit(f"{name}: the fuzzer did not get through its corpus; see {log}")
        executions += int(re.findall(r"(?:^#|executed_units: )(\d+)", text, re.MULTILINE)[-1])
        edges = int(re.findall(r"cov: (\d+)", text)[-1])
    print(f"{name}: {spent / 60:.1f} CPU minutes, {executions:,} executions, {edges:,} edges", flush=True)
    return sorted(path for path in failures.iterdir() if not path.suffix)


parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("--target", action="append", choices=TARGETS, help="the default is all of them")
parser.add_argument("--minutes", type=float, default=15, help="of CPU time for each target")
parser.add_argument(
    "--folder", type=Path, default=Path("build/fuzz"), help="keeps the corpus and the failures"
)
options = parser.parse_args()
failed = [
    path
    for name in options.target or TARGETS
    for path in fuzz(name, options.folder / name, 60 * options.minutes)
]
sys.exit("\n".join(["These inputs failed:", *map(str, failed)]) if failed else 0)
