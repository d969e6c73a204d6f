"""A night on which nothing changed builds each case once, and still finds what a second build would."""

from pathlib import Path

import pytest

from etdrift.support.digests import digest
from tests.support import Ran, etdrift_process, write_suite

pytestmark = pytest.mark.thorough

MODELS = """
import os, pathlib, torch

def steady():
    layers = torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)
    return torch.nn.Sequential(*layers), (torch.ones(1, 4),)

def scaled(gain):
    module, inputs = steady()
    module[0].weight.data *= gain
    return module, inputs

def on_the_second_night():
    return os.environ["PYTHONHASHSEED"] == "1001"

def other_bytes():
    return scaled(2 if on_the_second_night() else 1)

def other_inputs():
    return steady()[0], (torch.full((1, 4), 2.0 if on_the_second_night() else 1.0),)

def raises():
    assert not on_the_second_night()
    return steady()

def by_chance():
    happens = pathlib.Path("chance").exists()
    pathlib.Path("chance").unlink(missing_ok=True)
    return scaled(2 if happens else 1)

def tapped_wrongly():
    from executorch.exir import EdgeProgramManager
    from executorch.exir.dialects._ops import ops

    def to_executorch(edge, *arguments, original=EdgeProgramManager.to_executorch):
        graph = edge.exported_program().graph
        output = graph.output_node()
        if on_the_second_night() and len(output.args[0]) > 1:
            first, tap, *others = output.args[0]
            with graph.inserting_before(output):
                wrong = graph.call_function(ops.edge.aten.neg.default, (tap,))
            wrong.meta, wrong.name, tap.name = dict(tap.meta), tap.name, "right"
            output.args = ((first, wrong, *others),)
            edge.exported_program().graph_module.recompile()
        return original(edge, *arguments)

    EdgeProgramManager.to_executorch = to_executorch
    return steady()

def misread_once():
    from etdrift.checks.layers.tapped_build import TappedBuild

    def by_tap(*arguments, original=TappedBuild._by_tap):
        returned = original(*arguments)
        first, *_ = returned
        return returned | {first: [-returned[first][0]]}

    if pathlib.Path("glitch").exists():
        pathlib.Path("glitch").unlink()
        TappedBuild._by_tap = by_tap
    return steady()

def retrained():
    return scaled(float(pathlib.Path("gain.txt").read_text()))
"""
NAMES = ["steady", "other_bytes", "other_inputs", "raises", "by_chance", "retrained"]
NAMES += ["tapped_wrongly", "misread_once"]


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quiet")
    (folder / "models.py").write_text(MODELS)
    (folder / "gain.txt").write_text("1")
    suite = write_suite(folder, models=[f"models.py:{name}" for name in NAMES], targets=["portable"])

    def night():
        done = etdrift_process("run", suite, "--direct", "--store", folder / "store")
        ran = Ran(folder / "store", done.returncode, done.stdout, done.stderr)
        for view in ("cases", "builds", "findings", "layers", "checks"):
            ran.rows(view, "steady")  # now, while this is the latest run
        return ran

    first = night()
    assert first.returncode == 0, first.stdout
    (folder / "chance").touch()
    (folder / "glitch").touch()
    for kept in (folder / "store/tapped").glob(
        f"{digest('suite', 'tapped_wrongly', 'portable', 'current')[:16]}-*"
    ):
        kept.unlink()
    (folder / "gain.txt").write_text("2")
    second = night()
    (tapped,) = (folder / "store/tapped").glob(f"*{reused(second).split()[0]}")
    tapped.write_bytes(tapped.read_bytes()[:-1] + b"\x7f")
    return first, second, night()


def reused(night):
    return Path(night.case("steady")["log_path"]).read_text().partition("Reusing the tapped program ")[2]


def seeds(night, name):
    """Without the plain build, which one case of each run has."""
    return list(dict.fromkeys(row["hash_seed"] for row in night.rows("builds", name, stage="program")))


def test_an_unchanged_case_is_built_under_one_new_seed_each_night(nights):
    assert [sorted(seeds(night, "steady")) for night in nights] == [[1, 4], [1001], [1002]]
    for night in nights:
        night.assert_healthy("steady")
        (check,) = night.rows("checks", "steady", name="determinism")
        assert (check["outcome"], check["reason"]) == ("passed", None)


def test_a_kept_tapped_program_gives_the_same_layers_and_a_damaged_one_is_not_used(nights):
    assert [bool(reused(night)) for night in nights] == [False, True, False]
    first, *others = (
        sorted((row["layer"], row["digest"], row["status"]) for row in night.rows("layers", "steady"))
        for night in nights
    )
    assert len(first) == 3 and others == [first, first]


@pytest.mark.parametrize(
    ("name", "kind", "says"),
    [
        ("other_bytes", "nondeterministic_build", "hash seeds 1 and 1001"),
        ("other_inputs", "nondeterministic_run", "other inputs"),
        ("raises", "error", "with hash seed 1001"),
    ],
)
def test_what_only_a_new_seed_shows_is_found_and_stays_open(nights, name, kind, says):
    _, second, third = nights
    failures = second.failure(name), third.failure(name)
    assert [(each["kind"], each["triage"]) for each in failures] == [(kind, "new"), (kind, "known")]
    assert all(says in each["message"] and "did not repeat" not in each["message"] for each in failures)


def test_a_build_that_differs_once_is_a_failure_and_is_not_recorded_as_the_program(nights):
    first, second, _ = nights
    failure = second.failure("by_chance")
    assert (failure["kind"], failure["stage"]) == ("nondeterministic_build", "load")
    assert "The numbers moved" in failure["message"]
    assert second.case("by_chance")["pte_digest"] == first.case("by_chance")["pte_digest"]


def test_a_tapped_program_that_only_the_new_seed_spoils_is_no_alarm(nights):
    _, second, third = nights
    second.assert_healthy("tapped_wrongly")
    third.assert_healthy("tapped_wrongly")
    assert sorted(seeds(second, "tapped_wrongly")) == [1, 4, 1001]


def test_a_layer_that_is_wrong_once_is_a_failure_even_if_the_outputs_are_right(nights):
    failure = nights[1].failure("misread_once", kind="mismatch", layer="0")
    assert "A second try did not repeat it" in failure["message"]


def test_other_weights_are_a_new_series_and_no_nondeterminism(nights):
    _, second, third = nights
    second.assert_healthy("retrained")
    assert second.case("retrained")["new_series"].startswith("changed weights")
    assert (sorted(seeds(second, "retrained")), sorted(seeds(third, "retrained"))) == ([1, 4, 1001], [1, 4])
