"""Times 24 small cases under ExecuTorch's Tester and under etdrift, start-up included."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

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
# The keys of the suite, and the flags of `etdrift run`.
VARIANTS = {
    "outputs, --direct": ({"checks": ["outputs"]}, ["--direct"]),
    "outputs, through Prefect": ({"checks": ["outputs"]}, []),
    "every check, --direct": ({}, ["--direct"]),
    "every check, through Prefect": ({}, []),
}


def timed(command: list[str | Path]) -> float:
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - started


def etdrift_seconds(keys: dict[str, list[str]], flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder) / "suite.yaml"
        models = [f"zoo:{name}" for name in MODELS]
        suite.write_text(
            yaml.safe_dump({"models": models, "targets": ["xnnpack-fp32", "xnnpack-int8"], **keys})
        )
        return timed([sys.executable, "-m", "etdrift", "run", suite, "--store", f"{folder}/store", *flags])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    baseline = timed([sys.executable, Path(__file__).with_name("tester_loop.py"), *MODELS])
    print(f"{'Tester, in one process':30} {baseline:5.1f} s", flush=True)
    for name, (keys, flags) in VARIANTS.items():
        seconds = etdrift_seconds(keys, flags)
        print(f"{name:30} {seconds:5.1f} s  {baseline / seconds:.2f}x", flush=True)


if __name__ == "__main__":
    main()
