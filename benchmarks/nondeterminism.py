"""Counts the quiet nights on which each known nondeterministic case does not give the stored bytes."""

import argparse
import tempfile
from pathlib import Path

import yaml

from etdrift.case import Case
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.pool.pool import FIRST_NIGHTLY_SEED, HASH_SEEDS
from etdrift.protocol import CASE
from etdrift.suite.loading import load_suite

CASES = Path(__file__).parents[1] / "tests/cases"
PASSES = ["by_hash", "by_address", "by_folder"]
SUITE = {
    "targets": [
        {"name": name, "extends": "portable", "passes": [f"{CASES}/passes.py:{name}"]} for name in PASSES
    ],
    "models": [
        {"source": f"{CASES}/hostile.py:fan", "targets": PASSES},
        {"source": f"{CASES}/hostile.py:unseeded_weights", "targets": ["portable"]},
        {"source": f"{CASES}/models.py:skip_connection", "targets": ["tosa-fp"]},
        {"source": "zoo:kv_decoder", "targets": ["tosa-fp"]},
        {"source": "zoo:partitions_skip", "targets": ["tosa-int"]},
        {"source": "zoo:keyword_spotter", "targets": ["tosa-fp"]},  # a healthy one
    ],
}


def program_digest(case: Case, workers: Workers, seed: int) -> str:
    with workers.attempt(case, first_seed=seed) as attempt:
        worker = attempt.open(CASE, attempt.child, 1)
        worker.load()
        worker.export()
        worker.quantize()
        return worker.lower().digest


def digests(cases: list[Case], seed: int) -> list[str]:
    with local_workers() as workers:
        return [program_digest(case, workers, seed) for case in cases]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=8)
    nights = parser.parse_args().nights
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "suite.yaml").write_text(yaml.safe_dump(SUITE))
        cases = load_suite(folder).cases()
        stored, second = (digests(cases, seed) for seed in HASH_SEEDS[:2])
        quiet = [digests(cases, FIRST_NIGHTLY_SEED + night) for night in range(1, nights + 1)]
    for at, case in enumerate(cases):
        found, differing = second[at] != stored[at], sum(night[at] != stored[at] for night in quiet)
        print(f"{case.key!s:34} second build: {found!s:5}  quiet nights: {differing} of {nights}")


if __name__ == "__main__":
    main()
