"""The library from where people call it: a script, a notebook, and pytest with the plugin."""

import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from etdrift.runners.vgf.vulkan import PREFIX_VARIABLE
from tests.support import model, with_pass, write_suite

SCRIPT = Path(__file__).parent / "scripts/wrong_tower.py"


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


@pytest.mark.journeys
def test_a_script_gets_the_layer_and_its_tensors_and_leaves_no_file(tmp_path):
    done = python(SCRIPT, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "blamed: ['2.1']\n"), done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.journeys
def test_a_notebook_shows_the_table_and_the_plot(tmp_path):
    cells = [nbformat.v4.new_code_cell(text) for text in SCRIPT.read_text().split("# %%\n")[1:]]
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    html = notebook.cells[0].outputs[-1].data["text/html"]
    assert "<table>" in html and "layer 2.1 (tanh)" in html and "data:image/png;base64,iVBOR" in html
    assert notebook.cells[1].outputs[-1].text == "blamed: ['2.1']\n"


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import etdrift.pytest_plugin", "torch prefect numpy duckdb pydantic"),
        ("from etdrift import verify, run, connect", "torch prefect"),
    ],
)
def test_importing_is_light(tmp_path, statement, unwanted):
    done = python(
        "-c", f"import sys; {statement}; print(*sys.modules.keys() & {unwanted.split()})", cwd=tmp_path
    )
    assert (done.returncode, done.stdout) == (0, "\n"), done.stderr


@pytest.mark.journeys
def test_the_plugin_makes_a_test_of_each_case(tmp_path, monkeypatch):
    monkeypatch.setenv(PREFIX_VARIABLE, str(tmp_path))
    wrong = "wrong_kernel-portable"
    write_suite(
        tmp_path,
        checks=["layers"],
        models=[
            model("models.py:tower", "portable", wrong, "vgf-fp", "tosa-int", tags=["deep"]),
            model("models.py:tower", "portable", wrong, name="excused", tags=["deep"]),
            model("models.py:tower", "portable", name="untagged"),
            model("models.py:noisy", "portable", tags=["deep"]),
        ],
        targets=["portable", with_pass("wrong_kernel", "portable")],
        expected=[{"model": "excused", "kind": "mismatch", "reason": "reported upstream"}],
    )
    done = python("-m", "pytest", "--etdrift", "suite.yaml", "-k", "deep and not tosa", "-vvrs", cwd=tmp_path)

    assert dict(re.findall(r"^suite.yaml::(\S+) ([A-Z]+)", done.stdout, re.MULTILINE)) == {
        "tower[portable]": "PASSED",
        f"tower[{wrong}]": "FAILED",
        "tower[vgf-fp]": "SKIPPED",
        "excused[portable]": "XPASS",
        f"excused[{wrong}]": "XFAIL",
        "noisy[portable]": "PASSED",
    }
    for said in ("layer 2.1 (tanh)", "reported upstream", "libvulkan", "Not checked: random", "2 deselected"):
        assert said in done.stdout
    assert done.returncode == 1 and not (tmp_path / ".etdrift").exists()


def test_the_plugin_names_a_mistake_in_the_suite(tmp_path):
    write_suite(tmp_path, models=["zoo:gated_ffn"], targets=["xnnpack-fp23"])
    done = python("-m", "pytest", "--etdrift", "suite.yaml", cwd=tmp_path)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "xnnpack-fp32" in done.stderr
