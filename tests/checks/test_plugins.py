"""A check from another package: in the suite, in the pipeline's loop, and in history."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from etdrift.case import Case, Expected
from etdrift.errors import PluginError, ProgramCrashError, RunnerUnavailableError
from etdrift.findings import Kind
from etdrift.history.storage.definitions import from_json, to_json
from etdrift.history.storage.store import Store
from etdrift.plugin.spec import CheckSpec, Failure, Options
from etdrift.registry.checks import CHECKS, checks_of
from etdrift.registry.discovery import Plugin
from etdrift.registry.plugins import all_specs, require_usable
from etdrift.suite import schema, settings
from tests.history.nights import case, night, query, result
from tests.pipeline.test_steps import judged
from tests.support import Ran, etdrift_process, model, write_suite

NAMED = frozenset({"outputs", "layers", "size"})


class Size(Options):
    most: int = 10


def judge_size(size, options):
    if size > options.most:
        yield Failure(f"{size} is over {options.most}", "total", "head")


@pytest.fixture
def install(monkeypatch):
    def installed(judge=judge_size):
        plugin = Plugin("acme", "1.0", "acme", None)
        spec = CheckSpec(name="size", implementation="acme:size", judge=judge, options=Size, plugin=plugin)
        monkeypatch.setattr(CHECKS, "specs", {**CHECKS.specs, "size": spec})

    return installed


def measuring(size, **keys):
    return judged(
        {"run_check": size if isinstance(size, Exception) else pickle.dumps(size)}, checks=NAMED, **keys
    )


def test_checks_run_in_the_order_of_their_findings_and_layers_last(install):
    install()
    names = [each.name for each in checks_of(case(checks=case().checks | {"size"})) if each.name != "export"]
    assert " ".join(names) == (
        "board outputs cmsis_nn_calls cmsis_nn_kernels tosa simulation determinism bounds calls "
        "quantization limits delegation size layers"
    )


def test_a_check_that_no_suite_names_leaves_no_trace(install):
    before = judged({})
    install()
    assert judged({"run_check": ProgramCrashError("called")}) == before


def test_a_failure_has_the_checks_name_and_goes_by_the_options(install):
    install()
    (failure,) = measuring(11)[0].findings
    assert (*failure.key, failure.message) == (
        "check_failed",
        "run",
        "head",
        "size/total",
        "size: 11 is over 10",
    )
    assert [measuring(size)[1]["size"].outcome for size in (10, 11)] == ["passed", "failed"]
    assert measuring(11, check_options={"size": {"most": 11}})[0].status == "pass"


@pytest.mark.parametrize(
    ("size", "judge", "status", "reason"),
    [
        (ProgramCrashError("the process died of SIGSEGV"), judge_size, "fail", "died of SIGSEGV"),
        (RunnerUnavailableError("no board"), judge_size, "pass", "no board"),
        ("text", judge_size, "fail", "its judge raised TypeError"),
        (1, lambda *_: sys.exit(0), "fail", "its judge raised SystemExit"),
        (1, lambda *_: None, "fail", "'NoneType' object is not iterable"),
        (1, lambda *_: ["too large"], "fail", "must yield etdrift.plugin.spec.Failure, not str"),
        (1, None, "fail", "its spec has no `judge`"),
    ],
)
def test_a_check_that_breaks_off_does_not_pass_and_costs_no_other(install, size, judge, status, reason):
    install(judge)
    ended, rows = measuring(size)
    assert (ended.status, rows["size"].outcome) == (status, "not_run")
    assert reason in rows["size"].reason
    assert rows["outputs"].outcome == rows["layers"].outcome == "passed"


def test_a_case_that_stops_early_has_not_run_it(install):
    install()
    row = judged({"run": ProgramCrashError("SIGSEGV")}, checks=NAMED)[1]["size"]
    assert (row.outcome, row.reason) == ("not_run", "the case stopped at run")


def test_history_follows_its_failure_and_outlives_its_plug_in(install, monkeypatch, tmp_path):
    install()
    store, planned = Store.create(tmp_path), case(checks=NAMED, check_options={"size": {"most": 10}})

    def ended(size):
        made = result(*measuring(size)[0].findings)
        return replace(made, checks_done={**made.checks_done, "size": None})

    night(store, result())
    (new,) = night(store, ended(11), planned).failures
    assert new.triage == "new" and "checks and limits" in new.cause and "acme none -> 1.0" in new.cause
    assert [each.triage for each in night(store, ended(12), planned).failures] == ["known"]
    excused = replace(planned, expected=(Expected(Kind.CHECK_FAILED, "soon", code="size/total"),))
    assert [each.triage for each in night(store, ended(12), excused).failures] == ["expected"]
    assert not night(store, result(release="1.7.0")).fixes  # this night does not name the check
    assert len(night(store, ended(1), planned).fixes) == 1

    monkeypatch.undo()
    assert query(store, "SELECT count(DISTINCT series) FROM cases") == [(1,)]
    outcomes = query(store, "SELECT outcome FROM checks WHERE name = 'size' ORDER BY run_id")
    assert outcomes == [("failed",)] * 3 + [("passed",)]
    stored = from_json(Case, to_json(planned))
    assert stored == planned
    with pytest.raises(PluginError, match="no installed package offers the check size"):
        require_usable(stored)


def test_no_check_can_take_a_key_of_the_suite():
    keys = {
        key for each in (schema.SuiteFile, schema.ModelEntry, schema.TargetEntry) for key in each.model_fields
    }
    declared = {key for each in all_specs() for key in each.key_names}
    assert keys - declared - settings.Settings.model_fields.keys() == set(settings.ENTRY_KEYS)


SPECS = """
from etdrift.plugin.spec import CheckSpec, Failure, Options

class Size(Options):
    most: int
    mode: str = "count"

def judge(found, options):
    if found["values"] > options.most:
        yield Failure(f"{found['values']} values from {found['file']}", found["mode"])

SIZE = CheckSpec(name="size", implementation="acme_checks.measure:size", judge=judge, options=Size)
HALF = CheckSpec(name="half", implementation="acme_checks.measure:size", judge=judge, options=Size)
"""
MEASURE = """
import os

def size(run):
    mode = run.options["mode"]
    if mode == "raises":
        raise KeyError("no such thing")
    if mode == "crashes":
        os.abort()
    values = run.outputs["forward"][0][0].numel()
    if mode == "unpicklable":
        return lambda: values
    return {"values": values, "file": run.program_path.suffix, "mode": mode}
"""


@pytest.fixture
def environment(tmp_path):
    """The variables of a process in which the package is installed."""
    package, metadata = tmp_path / "site/acme_checks", tmp_path / "site/acme_checks-1.0.dist-info"
    for folder in (package, metadata):
        folder.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "spec.py").write_text(SPECS)
    (package / "measure.py").write_text(MEASURE)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-checks\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[etdrift.checks]\nsize = acme_checks.spec:SIZE\nhalf = acme_checks.spec:HALF\n"
        "broken = acme_checks.gone:SPEC\n"
    )
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(package.parent), *sys.path])}


LOADS = """
import json, sys
from etdrift.errors import UserError
from etdrift.registry.plugins import require_usable
from etdrift.suite.loading import load_suite

for path in sys.argv[1:]:
    try:
        (case,) = load_suite(path).cases()
        require_usable(case)
        print(json.dumps([sorted(case.checks), case.check_options, case.target.half]))
    except UserError as error:
        print(error)
"""


def test_its_section_is_validated_and_merged_like_any_other(tmp_path, environment):
    suites = {
        "checks: size\nsize: {most: 1, mode: a}\ntargets: [{name: portable, size: {most: 2}}]": (
            json.dumps([["outputs", "size"], {"size": {"most": 2, "mode": "a"}}, False])
        ),
        "size: {most: 1}\nbroken: {a: 1}\ndeterminism:\ntargets: [{name: xnnpack-fp32, half: true}]": (
            json.dumps([["bounds", "determinism", "layers", "outputs"], {}, True])
        ),
        "checks: size\ntargets: portable": "checks: the check needs a section `size` (most: Field req",
        "size: {most: 1, mod: a}\ntargets: portable": ":2: mod: unknown key",
        "size: {most: many}\ntargets: portable": ":2: most: must be a valid integer",
        "checks: sise\ntargets: portable": "unknown value 'sise'",
        "checks: broken\ntargets: portable": "the check broken of acme-checks 1.0 could not be loaded",
        "checks: half\ntargets: portable": "wants the suite key `half`, which is taken",
    }
    paths = [tmp_path / f"{number}.yaml" for number in range(len(suites))]
    for path, text in zip(paths, suites, strict=True):
        path.write_text(f"models: [zoo:ffn]\n{text}\n")
    lines = subprocess.check_output(
        [sys.executable, "-c", LOADS, *paths], env=environment, text=True
    ).splitlines()
    for line, words in zip(lines, suites.values(), strict=True):
        assert words in line


def test_it_measures_in_the_toolchain_and_what_goes_wrong_there_costs_it_alone(tmp_path, environment):
    broken = {"raises": "KeyError: 'no such thing'", "crashes": "SIGABRT", "unpicklable": "local object"}
    sections = {"fits": {"most": 10**6}, "over": {"most": 1}} | {
        each: {"most": 1, "mode": each} for each in broken
    }
    targets = [{"name": name, "extends": "portable", "size": section} for name, section in sections.items()]
    suite = write_suite(
        tmp_path,
        models=[model("models.py:tower", "*")],
        targets=[*targets, {"name": "unusable", "extends": "portable", "checks": "broken"}],
        checks=["size", "layers"],
        expected=[
            {"target": "over", "kind": "check_failed", "code": "size/count", "reason": "planted"},
            {"target": list(broken), "kind": "unchecked", "code": "size", "reason": "planted"},
        ],
    )
    done = etdrift_process(
        "run", suite, "--direct", "--jobs", 1, "--store", tmp_path / "store", env=environment
    )
    ran = Ran(tmp_path / "store", done.returncode, done.stdout, done.stderr)

    ran.assert_healthy("tower", target="fits")
    assert "values from .pte" in ran.failure("tower", target="over")["message"]
    for target, words in broken.items():
        assert words in ran.failure("tower", target=target)["message"]
    assert "could not be loaded" in ran.failure("tower", target="unusable")["message"]
    outcomes = {(row["target"], row["name"]): row["outcome"] for row in ran.rows("checks", "tower")}
    assert [outcomes[each, "size"] for each in sections] == ["passed", "failed", *["not_run"] * 3]
    assert {outcomes[each, "layers"] for each in sections} == {"passed"}
    assert outcomes["unusable", "broken"] == "not_run"
