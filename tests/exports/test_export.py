"""Real exports. The keyword spotter's, in tests/test_examples.py, also has its bundle verified."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest

import etdrift as library
from tests.support import CASES, etdrift, model, write_suite

pytestmark = pytest.mark.thorough


def test_the_script_builds_the_tested_bytes_with_equalizing_and_raised_layers(tmp_path):
    options = {"equalize": True, "correct_bias": True, "skip": ["2"]}
    target = {"name": "even", "extends": "xnnpack-int8", "quantization": options}
    suite = write_suite(
        tmp_path, models=[model("streams.py:uneven", "even")], targets=[target], checks=["outputs"]
    )
    done = library.export(suite, output=tmp_path / "out")
    script, tested = (done.folder / "build.py").read_text(), (done.folder / "model.pte").read_bytes()
    assert "equalize(module" in script and "equalized_0" in script and "etdrift" not in script
    assert "correct_biases(prepared" in script
    assert hashlib.sha256(tested).hexdigest() == done.manifest["sha256"]["model.pte"]
    assert any(each.startswith("layers: ") for each in done.manifest["not_checked"])
    vectors = np.load(done.folder / "vectors.npz")
    assert vectors["forward/3/output_0"].shape == (1, 8, 6, 6)
    assert all(key.startswith("forward/") for key in vectors)
    (done.folder / "model.pte").unlink()
    subprocess.run([sys.executable, "build.py"], cwd=done.folder, check=True)
    assert (done.folder / "model.pte").read_bytes() == tested


RECIPES = f"{CASES}/recipes.py"


@pytest.mark.parametrize(
    ("source", "keys", "starts_in_float"),
    [
        ("corners.py:dynamic_batch", {"quantization": {"correct_bias": True}}, True),
        ("corners.py:two_methods", {}, True),
        ("corners.py:keywords", {"quantization": {"correct_bias": True}}, True),
        ("corners.py:state_in_sequence", {"initialize_buffers": True}, True),
        (
            "models.py:tower",
            {"quantize": f"{RECIPES}:per_tensor", "passes": [f"{CASES}/passes.py:exact_gelu"]},
            True,
        ),
        ("recipes.py:four_bit_mlp", {"extends": "xnnpack-8da4w"}, False),
    ],
    ids=["dynamic shapes", "methods", "keywords and a dataclass", "state", "recipe and pass", "groups"],
)
def test_the_script_gives_the_tested_bytes(tmp_path, source, keys, starts_in_float):
    """The export fails unless its own trial of the script gives them."""
    target = {"name": "theirs", "extends": "xnnpack-int8", "allow_idle_target": True, **keys}
    suite = write_suite(tmp_path, models=[model(source, "theirs")], targets=[target], checks=["outputs"])
    script = (library.export(suite, output=tmp_path / "out").folder / "build.py").read_text()
    assert ("def quantize(" in script) == starts_in_float


def test_a_lowering_may_have_the_name_of_the_script(tmp_path):
    own = "from executorch.exir import to_edge\nlower = lambda program: to_edge(program).to_executorch()\n"
    (tmp_path / "build.py").write_text(own)
    target = {"name": "theirs", "extends": "portable", "lower": "build.py:lower"}
    suite = write_suite(tmp_path, models=["zoo:linear_plain"], targets=[target], checks=["outputs"])
    folder = library.export(suite, output=tmp_path / "out").folder
    assert (folder / "source/build.py").read_text() == own != (folder / "build.py").read_text()


def test_force_takes_away_what_is_left_of_an_earlier_export(tmp_path):
    apart = {"name": "apart", "extends": "portable", "lower": f"{RECIPES}:lower_with_weights_apart"}
    models = [model("models.py:tower", "apart", "portable")]
    suite = write_suite(tmp_path, models=models, targets=[apart], checks=["outputs"])
    folder = library.export(suite, target="apart", output=tmp_path / "out").folder
    assert (folder / "model.ptd").exists()
    (folder / "notes.txt").write_text("mine")
    manifest = library.export(suite, target="portable", output=folder, force=True).manifest
    left = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert left == {*manifest["sha256"], "manifest.json", "notes.txt"} and "model.ptd" not in left


def test_a_case_that_fails_is_refused_even_if_that_is_expected(tmp_path):
    target = {
        "name": "theirs",
        "extends": "xnnpack-int8",
        "io": "int8",
        "quantize": f"{CASES}/streams.py:plain_recipe",
    }
    models, expected = [model("streams.py:integrator", "theirs")], [{"kind": "mismatch", "reason": "planted"}]
    suite = write_suite(tmp_path, models=models, targets=[target], checks=["outputs"], expected=expected)
    done = etdrift("export", suite, "--output", tmp_path / "out")
    assert done.returncode == 1 and "nothing was exported" in done.stderr and "corrupt" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_folder_with_files_is_left_alone(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.pte").write_text("mine")
    done = etdrift("export", "zoo:relu_plain", "--target", "portable", "--output", tmp_path / "out")
    assert (
        done.returncode == 2
        and "--force" in done.stderr
        and (tmp_path / "out/model.pte").read_text() == "mine"
    )
