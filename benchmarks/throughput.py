"""Times small cases under ExecuTorch's own tools and under etdrift, side by side, start-up included."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import yaml

import etdrift

MODELS = [
    "conv1d_plain",
    "conv2d_plain",
    "conv2d_depthwise_multiplier",
    "conv2d_batch_norm_relu",
    "linear_plain",
    "matmul_batched",
    "max_pool2d_plain",
    "mean_spatial",
    "layer_norm_plain",
    "softmax_plain",
    "gelu_plain",
    "cat_three",
]
# No profile was taken on these, so they show whether a gain is general.
OTHER_MODELS = [
    "conv1d_depthwise_dilated",
    "conv2d_grouped",
    "conv2d_transposed",
    "linear_rank4_no_bias",
    "avg_pool2d_padded",
    "upsample_bilinear_plain",
    "sdpa_plain",
    "group_norm_plain",
    "hardswish_plain",
    "add_alpha",
    "permute_rank5",
    "pad_value",
]
XNNPACK = ["xnnpack-fp32", "xnnpack-int8"]
ARM = ["ethos-u55-128", "ethos-u85-256"]
OUTPUTS = {"checks": ["outputs"]}
# The keys of the suite, and the flags of `etdrift run`. A second night follows the first, in its store.
VARIANTS = {
    "outputs, --direct": (OUTPUTS, ["--direct"]),
    "outputs, through Prefect": (OUTPUTS, []),
    "every check, --direct": ({}, ["--direct"]),
    "second night, --direct": ({}, ["--direct"]),
    "every check, through Prefect": ({}, []),
    "second night, through Prefect": ({}, []),
}
HERE = Path(__file__).parent


class Timing(NamedTuple):
    seconds: float
    programs: Sequence[str] = ()  # their digests


def timed(*command: str | Path, **variables: str) -> float:
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, env=os.environ | variables
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - started


def tester(models: Sequence[str]) -> Timing:
    return Timing(timed(HERE / "tester_loop.py", *models))


def arm_script(models: Sequence[str], targets: Sequence[str]) -> Timing:
    with tempfile.NamedTemporaryFile("r") as digests:
        arguments = HERE / "arm_loop.py", ",".join(targets), ",".join(models), digests.name
        # The seed and the thread count of a worker, on which the bytes may depend.
        return Timing(
            timed(*arguments, PYTHONHASHSEED="1", OMP_NUM_THREADS="1"), sorted(digests.read().split())
        )


def run(folder: Path, models: Sequence[str], targets: Sequence[str], variant: str) -> Timing:
    keys, flags = VARIANTS[variant]
    suite, store = folder / "suite.yaml", folder / "store"
    if not variant.startswith("second night"):
        shutil.rmtree(store, ignore_errors=True)
    keys = {"allow_idle_target": True, **keys}  # the quantizer leaves some of the models in float
    suite.write_text(
        yaml.safe_dump({"models": [f"zoo:{name}" for name in models], "targets": targets, **keys})
    )
    seconds = timed("-m", "etdrift", "run", suite, "--store", store, *flags)
    with etdrift.connect(store) as history:
        return Timing(
            seconds, sorted(row[0] for row in history.sql("SELECT pte_digest FROM latest").fetchall())
        )


def compare(
    title: str,
    baseline: Callable[[], Timing],
    ours: Callable[[str], Timing],
    variants: Sequence[str],
    rounds: int,
) -> None:
    """They take turns, so that a slow spell of the machine falls on both. The best of each counts."""
    timings = [[baseline(), *map(ours, variants)] for _ in range(rounds)]
    theirs, *rest = map(min, zip(*timings, strict=True))
    print(f"{title}: {theirs.seconds:.1f} s")
    for variant, best in zip(variants, rest, strict=True):
        print(f"  {variant:30} {best.seconds:5.1f} s  {theirs.seconds / best.seconds:.2f}x", flush=True)
        if theirs.programs and theirs.programs != best.programs:
            sys.exit("etdrift and the script built different bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tuned", "other", "arm"])
    parser.add_argument("--rounds", type=int, default=2)
    options, variants = parser.parse_args(), list(VARIANTS)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for flatc
    comparisons = {
        "tuned": ("Tester", partial(tester, MODELS), MODELS, XNNPACK, variants),
        "other": ("Tester, other models", partial(tester, OTHER_MODELS), OTHER_MODELS, XNNPACK, variants),
        "arm": ("A plain script", partial(arm_script, MODELS, ARM), MODELS, ARM, variants[:1]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, (title, baseline, models, targets, chosen) in comparisons.items():
            if options.only in (None, name):
                compare(title, baseline, partial(run, Path(folder), models, targets), chosen, options.rounds)


if __name__ == "__main__":
    main()
