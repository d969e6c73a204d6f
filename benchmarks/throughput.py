"""Times small cases under ExecuTorch's own tools and under etdrift, side by side, start-up included."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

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
ARM = {"two families": ["ethos-u55-128", "ethos-u85-256"], "one family": ["ethos-u55-128", "ethos-u55-256"]}
OUTPUTS = {"checks": ["outputs"]}
# The keys of the suite, and the flags of `etdrift run`.
VARIANTS = {
    "outputs, --direct": (OUTPUTS, ["--direct"]),
    "outputs, through Prefect": (OUTPUTS, []),
    "every check, --direct": ({}, ["--direct"]),
    "every check, through Prefect": ({}, []),
}
HERE = Path(__file__).parent


def timed(*command: str | Path, **variables: str) -> float:
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, env=os.environ | variables
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - started


def time_etdrift(variant: str, models: Sequence[str], targets: Sequence[str], baseline: float) -> list[str]:
    """Gives the programs' digests."""
    keys, flags = VARIANTS[variant]
    with tempfile.TemporaryDirectory() as folder:
        suite, store = Path(folder) / "suite.yaml", Path(folder) / "store"
        suite.write_text(
            yaml.safe_dump({"models": [f"zoo:{name}" for name in models], "targets": targets, **keys})
        )
        seconds = timed("-m", "etdrift", "run", suite, "--store", store, *flags)
        print(f"  {variant:30} {seconds:5.1f} s  {baseline / seconds:.2f}x", flush=True)
        with etdrift.connect(store) as history:
            return [each for (each,) in history.sql("SELECT pte_digest FROM cases").fetchall()]


def against_tester(title: str, models: Sequence[str]) -> None:
    baseline = timed(HERE / "tester_loop.py", *models)
    print(f"{title}: Tester, in one process, {baseline:.1f} s", flush=True)
    for variant in VARIANTS:
        time_etdrift(variant, models, XNNPACK, baseline)


def against_arm_script(title: str, targets: Sequence[str]) -> None:
    with tempfile.NamedTemporaryFile("r") as digests:
        # The seed and the thread count of a worker, on which the bytes may depend.
        arguments = HERE / "arm_loop.py", ",".join(targets), ",".join(MODELS), digests.name
        baseline = timed(*arguments, PYTHONHASHSEED="1", OMP_NUM_THREADS="1")
        print(f"Ethos-U, {title}: a plain script, {baseline:.1f} s", flush=True)
        if sorted(time_etdrift("outputs, --direct", MODELS, targets, baseline)) != sorted(
            digests.read().split()
        ):
            sys.exit("etdrift and the script built different bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["xnnpack", "arm"])
    only = parser.parse_args().only
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for flatc
    if only != "arm":
        against_tester("XNNPACK", MODELS)
        against_tester("XNNPACK, other models", OTHER_MODELS)
    if only != "xnnpack":
        for title, targets in ARM.items():
            against_arm_script(title, targets)


if __name__ == "__main__":
    main()
