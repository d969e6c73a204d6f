"""Real faults of real releases, found and reproduced through the commands."""

import re
import subprocess

import pytest

from etdrift.toolchains.cache import release_python
from tests.repro.reproducing import fault
from tests.support import etdrift_process, model, run_suite, sql, write_suite

pytestmark = pytest.mark.releases

RELEASES = ("1.2.0", "1.3.1", "1.6.0")


def shown(done):
    print(done.stdout, done.stderr, sep="\n")
    return done


def run_script(folder, release):
    command = [release_python(release, ()), folder / "repro.py"]
    return shown(subprocess.run(command, capture_output=True, text=True))


@pytest.fixture(scope="module")
def backfilled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backfill")
    models = [
        model("models.py:tanh_gelu", "xnnpack-fp32"),
        model("models.py:prelu", "xnnpack-fp32"),
        model("models.py:outer_sum", "xnnpack-fp32", checks=["outputs", "bounds"]),
        model("models.py:conv1d_even_same", "xnnpack-int8"),
        model("models.py:rank_raising_add", "portable"),
        model("models.py:channels_last_concat", "portable"),
    ]
    suite = write_suite(folder, models=models, targets=["portable"], checks=["outputs", "layers"])
    flags = [flag for release in RELEASES for flag in ("--toolchain", release)]
    return folder / "store", shown(
        etdrift_process("backfill", suite, *flags, "--direct", "--store", folder / "store")
    )


def test_a_backfill_shows_drift_and_fixes_with_their_causes(backfilled):
    store, done = backfilled

    assert done.returncode == 1
    fixed = set(re.findall(r"fixed +(\w+) /", done.stdout))
    assert fixed >= {"tanh_gelu", "prelu", "outer_sum", "conv1d_even_same", "rank_raising_add"}
    assert "changed: executorch 1.3.1 -> 1.6.0, torch 2.12.1 -> 2.15.0" in done.stdout
    (gelu,) = sql(store, "SELECT * FROM drift WHERE model = 'tanh_gelu' AND delta_db > 50")
    assert gelu["layer"] == "1" and gelu["cause"].startswith("executorch 1.")


@pytest.mark.parametrize(
    ("name", "target", "contents"),
    [
        ("tanh_gelu", "xnnpack-fp32", "layer 1 alone, 1 operator (gelu)"),
        ("conv1d_even_same", "xnnpack-int8", "1 operator (conv1d)"),
        ("prelu", "xnnpack-fp32", "died of SIGSEGV"),
        ("outer_sum", "xnnpack-fp32", "Reproduced the buffer_overflow"),
    ],
)
def test_a_reproducer_fails_where_it_was_made_and_passes_where_it_is_fixed(
    backfilled, tmp_path, name, target, contents
):
    flags = ["--toolchain", "1.2.0", "--output", tmp_path, "--store", backfilled[0]]
    done = shown(etdrift_process("repro", name, target, *flags))

    assert done.returncode == 0 and contents in done.stdout
    assert run_script(tmp_path, "1.6.0").returncode == 0


def test_bisect_finds_the_release_that_broke_pooled_concat(tmp_path):
    suite = write_suite(
        tmp_path,
        models=[model("models.py:pooled_concat", "tosa-int")],
        targets=["tosa-int"],
        checks=["outputs"],
    )
    ends = ["--good", "1.2.0", "--bad", "1.6.0"]

    done = shown(etdrift_process("bisect", suite, *ends, "--direct", "--store", tmp_path / "store"))

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "first bad: 1.3.1")
    assert "changed: executorch 1.2.0 -> 1.3.1" in done.stdout
    flags = ["--toolchain", "1.3.1", "--output", tmp_path / "bug", "--store", tmp_path / "store"]
    assert shown(etdrift_process("repro", "pooled_concat", "tosa-int", *flags)).returncode == 0
    assert run_script(tmp_path / "bug", "1.2.0").returncode == 0


def test_resnet_18_is_cut_down_to_three_operators(tmp_path):
    ran = run_suite(
        tmp_path,
        models=[{"name": "resnet18", "source": "timm:resnet18.a1_in1k"}],
        targets=[{"name": "planted", "extends": "xnnpack-fp32", **fault("wrong_in_resnet")}],
        checks=["outputs", "layers"],
    )

    done = shown(
        etdrift_process("repro", "resnet18", "planted", "--output", tmp_path / "bug", "--store", ran.store)
    )

    assert "layer layer3.1.act1 alone, 3 operators (conv2d, batch_norm, relu)" in done.stdout
    assert done.returncode == 0 and "timm" not in (tmp_path / "bug/repro.py").read_text()
