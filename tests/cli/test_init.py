import pytest
from typer.testing import CliRunner

from etdrift.cli.main import create_app
from etdrift.errors import UserError
from etdrift.pool.pool import Pool
from etdrift.protocol import DOCTOR
from etdrift.suite.loading import load_suite
from etdrift.toolchains.cache import prepare


def init(*words):
    return CliRunner().invoke(create_app(), ["init", *words], catch_exceptions=False).stdout


@pytest.mark.journeys
def test_the_starter_runs_as_it_is(tmp_path):
    assert "etdrift run '" in init(str(tmp_path / "my project"))
    cases = load_suite(tmp_path / "my project/suite.yaml").cases()
    assert [(case.suite, case.target.name) for case in cases] == [
        ("my-project", "xnnpack-fp32"),
        ("my-project", "xnnpack-int8"),
    ]
    with Pool() as pool, pool.child(prepare(cases[1].toolchain)) as child:
        assert child.open(DOCTOR, 600).try_case(cases[1], tmp_path) == {}


@pytest.mark.parametrize("name", ["suite.yaml", "models.py"])
def test_nothing_is_overwritten(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"would overwrite {name}"):
        init()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]
