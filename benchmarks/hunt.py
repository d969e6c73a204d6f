"""How soon a first hunt finds each pass of wrong_fusions.py, and whether it blames the pass."""

import argparse
import tempfile
import time
from itertools import count
from pathlib import Path

import yaml
from wrong_fusions import PASSES

import etdrift
from etdrift.pipeline.workers import lasting_workers

# A hunt goes on where the last one stopped, so short ones in a row tell when the fault was found.
ROUND_MINUTES = 0.4


def find(name: str, target: str, seed: int, minutes: float, folder: Path) -> str:
    planted = {
        "name": "planted",
        "extends": target,
        "passes": [f"{Path(__file__).with_name('wrong_fusions.py')}:{name}"],
    }
    suite = folder / "suite.yaml"
    suite.write_text(
        yaml.safe_dump({"models": ["zoo:relu_plain"], "targets": [planted], "hunt": {"pieces": False}})
    )
    started, models = time.monotonic(), 0
    for turn in count():
        found = etdrift.hunt(suite, minutes=ROUND_MINUTES, seed=1000 * seed + turn, store=folder / "store")
        models, seconds = models + found.models, time.monotonic() - started
        yours = [" > ".join(fault.operators) for fault in found.faults if fault.yours]
        if yours or seconds > 60 * minutes:
            break
    return f"{name:34} {seconds:5.0f} s {models:5} models  {'; '.join(yours) or 'not found'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passes", nargs="*", default=list(PASSES))
    parser.add_argument("--target", default="xnnpack-fp32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    lasting_workers()  # so that only the first round waits for torch's import
    for name in arguments.passes:
        with tempfile.TemporaryDirectory() as folder:
            print(find(name, arguments.target, arguments.seed, arguments.minutes, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
