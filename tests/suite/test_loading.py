from dataclasses import replace
from pathlib import Path

import pytest

from etdrift.case import (
    CodeRef,
    Determinism,
    DriftLimits,
    Expected,
    LayerTolerances,
    Limits,
    Source,
    Tolerances,
    ToolchainSpec,
)
from etdrift.errors import UserError
from etdrift.findings import Kind
from etdrift.sources.zoo.spec import tags_of_models
from etdrift.suite.loading import load_suite
from etdrift.suite.targets import CONFIGS
from etdrift.vocabulary import Check, Stage
from tests.suite.samples import FULL, MINIMAL, ONE_MODEL

TAGGED = """
models:
  - {name: conv_a, source: models.py:a, tags: [conv, small]}
  - {name: conv_b, source: models.py:b, tags: conv, targets: "xnnpack-*"}
  - {name: pool, source: models.py:c, tags: small}
targets: [portable, xnnpack-fp32, xnnpack-int8]
"""


def keys(cases):
    return [f"{case.model.name} {case.target.name}" for case in cases]


def test_full_suite(load, project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    python = tmp_path / "executorch/.venv/bin/python"
    suite = load(FULL)
    with pytest.raises(UserError, match="toolchain main: there is no Python"):
        suite.cases()
    python.parent.mkdir(parents=True)
    python.touch()

    assert len(suite.cases()) == 7 * 3
    assert suite.toolchains == (
        ToolchainSpec(),
        ToolchainSpec("1.2.0", release="1.2.0", requires=("timm",)),
        ToolchainSpec("main", python=python),
    )
    assert (suite.name, suite.schedule.cron, suite.retention_days) == ("nightly", "0 2 * * *", 30)
    (resnet,) = suite.cases(models=["resnet18"], toolchains=["current"])
    assert resnet.target.name == "xnnpack-int8"
    assert resnet.model.source == Source("timm", "resnet18.a1_in1k")
    assert resnet.model.inputs == project / "photos"
    assert resnet.limits == Limits(float_sqnr_db=20, pte_bytes=12_000_000)
    target = suite.cases(["ffn"], ["my-recipe"])[0].target
    assert (target.quantize, target.quantization) == (CodeRef(str(project / "recipe.py"), "quantize"), None)
    assert (target.io, target.options["fvp"]["elf"], target.options["memory_mode"]) == (
        "int8",
        str(project / "runner.elf"),
        "Shared_Sram",
    )


@pytest.mark.parametrize(
    "path", [p for p in CONFIGS.glob("*.yaml") if p.stem not in ("targets", "releases", "zoo")], ids=str
)
def test_built_in_suites_load_by_name(path):
    assert load_suite(path.stem).cases()[0].suite == path.stem


def test_finding_the_file(project, monkeypatch):
    monkeypatch.chdir(project)
    Path("my suite.yml").write_text(MINIMAL)
    Path("suite.yaml").write_text(MINIMAL)
    assert load_suite("my suite.yml").name == "my-suite"
    assert load_suite(".").path == project / "suite.yaml"
    with pytest.raises(UserError, match="did you mean 'smoke'"):
        load_suite("smok")
    with pytest.raises(UserError, match=r"did you mean 'suite\.yaml'"):
        load_suite("suite.yml")


@pytest.mark.parametrize(
    ("text", "name", "kind", "location", "factory"),
    [
        ("models.py:net", "net", "code", "{}/models.py", "net"),
        ("./models.py", "models", "code", "{}/models.py", ""),
        ("pkg.nets:Net.small", "Net.small", "code", "pkg.nets", "Net.small"),
        ("net.pt2", "net", "pt2", "{}/net.pt2", ""),
        ("zoo:attention", "attention", "zoo", "attention", ""),
        ("HF:openai/whisper-tiny", "whisper-tiny", "hf", "openai/whisper-tiny", ""),
        ("hf:./photos", "photos", "hf", "{}/photos", ""),
    ],
)
def test_sources(load, project, text, name, kind, location, factory):
    (project / "net.pt2").touch()
    model = load(f"models: {text}\ntargets: portable").cases()[0].model
    assert (model.name, model.source) == (name, Source(kind, location.format(project), factory))


def test_program_data_defaults_to_the_sibling(load, project):
    text = "models: {source: models.py:m, program: release/keywords.pte}\ntargets: portable"
    assert load(text).cases()[0].model.program_data is None
    (project / "release/keywords.ptd").touch()
    assert load(text).cases()[0].model.program_data == project / "release/keywords.ptd"


def test_model_over_target_over_suite(load):
    suite = load("""
        tolerances: {local_sqnr_db: 1, local_steps: 1, output_sqnr_db: 1, layers: {"a.*": {local_steps: 2}}}
        limits: {cpu_ops: 0, pte_bytes: 12e6}
        drift: {sqnr_db: 1}
        determinism: {builds: 4}
        timeout: 10
        checks: []
        targets:
          - {name: base, extends: portable, tolerances: {local_sqnr_db: 2, local_steps: 2}, timeout: 20}
          - {name: child, extends: base, drift: {cpu_ops: null}, checks: bounds}
        models:
          - source: models.py:m
            tolerances: {local_steps: 3, layers: {2.10: {local_sqnr_db: 70}}}
            limits: {cpu_ops: null}
            determinism: {repeats: 3}
            tap_budget_bytes: 1_000
    """)
    base, child = suite.cases()
    layers = (LayerTolerances("a.*", local_steps=2), LayerTolerances("2.10", local_sqnr_db=70))
    assert child.tolerances == Tolerances(2, 3, 1, layers=layers)
    assert child.limits == Limits(pte_bytes=12_000_000)
    assert (base.drift, child.drift) == (DriftLimits(sqnr_db=1), DriftLimits(sqnr_db=1, cpu_ops=None))
    assert (child.determinism, child.timeout, child.tap_budget_bytes) == (Determinism(4, 3), 20, 1000)
    assert (base.checks, child.checks) == ({Check.OUTPUTS}, {Check.OUTPUTS, Check.BOUNDS})


def test_filters(load):
    suite = load(TAGGED)
    assert len(suite.cases()) == 8
    assert keys(suite.cases(["CONV_*"], ["port*"])) == ["conv_a portable"]
    assert keys(suite.cases(targets=["*-int8"], tags=["small"])) == [
        "conv_a xnnpack-int8",
        "pool xnnpack-int8",
    ]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"models": ["conv_a", "poool"]}, "did you mean 'pool'"),
        ({"targets": ["vgf-*"]}, "choose from portable, xnnpack-fp32"),
        ({"tags": ["cnov"]}, "did you mean 'conv'"),
        ({"models": ["pool"], "tags": ["conv"]}, "no model is both pool and tagged conv"),
        ({"models": ["conv_b"], "targets": ["portable"]}, "only on xnnpack-fp32, xnnpack-int8"),
        ({"toolchains": ["curent"]}, "did you mean 'current'"),
        ({"toolchains": ["0.7.0"]}, "too old"),
        ({"toolchains": ["/no/python"]}, "no Python at /no/python"),
    ],
)
def test_a_filter_that_selects_nothing(load, filters, message):
    with pytest.raises(UserError, match=message):
        load(TAGGED).cases(**filters)


def test_toolchains_on_the_command_line_replace_the_suites(load, tmp_path):
    pythons = [tmp_path / side / "et/.venv/bin/python" for side in "ab"]
    for python in pythons:
        python.parent.mkdir(parents=True)
        python.symlink_to("/bin/sh")
    suite = load(MINIMAL + "requires: timm\ntoolchains: [{name: old, release: 1.1, requires: einops}]")
    cases = suite.cases(toolchains=["old", "1.3", "v1.3.1", "1.10", str(pythons[0]), str(tmp_path / "b/et")])
    old, tested, newer, first, second = (case.toolchain for case in cases)
    assert old == ToolchainSpec("old", "1.1.0", requires=("timm", "einops"))
    assert (tested, newer.release) == (ToolchainSpec("1.3.1", "1.3.1", requires=("timm",)), "1.10.0")
    assert [first.python, second.python] == pythons
    assert first.name != second.name


def test_expected(load):
    suite = load(
        TAGGED
        + """expected:
  - {model: conv_*, target: [xnnpack-int8], kind: mismatch, layer: 2.10, reason: a}
  - {model: pool, toolchain: 1.2, kind: [crash, error], stage: run, reason: b}
"""
    )
    found = {str(case.key): case.expected for case in suite.cases(toolchains=["current"]) if case.expected}
    mismatch = (Expected(Kind.MISMATCH, "a", layer="2.10"),)
    assert found == {"conv_a / xnnpack-int8": mismatch, "conv_b / xnnpack-int8": mismatch}
    (old,) = suite.cases(["pool"], ["portable"], ["1.2.0"])
    assert old.expected == (Expected(Kind.CRASH, "b", Stage.RUN), Expected(Kind.ERROR, "b", Stage.RUN))


def test_operations(load):
    suite = load(
        MINIMAL
        + "schedule: {cron: '@daily', timezone: europe/oslo}\nretention_days: null\n"
        + "notify: [{block: slack-webhook/ci}, {webhook_env: HOOK}, {webhook: 'https://example.invalid/s3cret'}]"
    )
    assert (suite.schedule.cron, suite.schedule.timezone, suite.retention_days) == (
        "0 0 * * *",
        "Europe/Oslo",
        None,
    )
    block, variable, url = suite.notify
    assert (block.block, variable.webhook_env, url.webhook[-6:]) == ("slack-webhook/ci", "HOOK", "s3cret")
    assert "s3cret" not in repr(suite)


@pytest.mark.parametrize(
    "line",
    [
        "notify: {webhook_env: 'https://example.invalid/s3cret'}",
        "notify: https://example.invalid/s3cret",
        "notify: {webhook:https://example.invalid/s3cret}",
        "notify: {webhook: 'ftp://example.invalid/s3cret'}",
        "requires: 'pkg @ git+https://s3cret@example.invalid/pkg'",
    ],
)
def test_a_misplaced_secret_is_not_repeated(load, line):
    with pytest.raises(UserError, match=r"suite\.yaml:3") as raised:
        load(MINIMAL + line)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: a suite is a mapping"),
        (ONE_MODEL + "targets: []", ":1: models: m has no targets"),
        ("models:\n- {source: a:b, targets: portable}\n- a:c", ":3: models: c has no targets"),
        ("models: {source: a:b, targets: 'tosa-*'}", "write a built-in one's name in full"),
        ("targets: portable\nmodels: {source: a:b, targets: tosa-itn}", "did you mean 'tosa-int'"),
        (ONE_MODEL + "targets: portable, tosa-fp", ":2: targets: write several as a list: [portable, tosa"),
        (ONE_MODEL + "targets:\n  -portable\n  -tosa-fp", "as a list: [portable, tosa-fp]"),
        (MINIMAL + "checks: outputs, layers", "as a list: [outputs, layers]"),
        (MINIMAL + "limits: {pte_bytes:1000}", ":3: pte_bytes: write `key: value`, with a space"),
        (MINIMAL + "defaults: &a {timeout: 5}", ":3: defaults: unknown key (one that only holds anchors"),
        ("models:\n  ffn: {source: a:b}", "source: ...}`); choose from name, source"),
        ("models: {source: a:b, inputs: [a.npy, b.npy]}", "inputs: takes one value, not a list"),
        (MINIMAL + "tolerance: {}", ":3: tolerance: unknown key; did you mean 'tolerances'"),
        (MINIMAL + "limits:\n  cpu_op: 1", ":4: cpu_op: unknown key; did you mean 'cpu_ops'"),
        (MINIMAL + "limits: {pte_bytes: lots}", ":3: pte_bytes: must be a valid integer, not 'lots'"),
        (MINIMAL + "limits: {float_sqnr_db: nan}", "must be a finite number"),
        (MINIMAL + "timeout: 0", ":3: timeout: must be greater than 0"),
        (MINIMAL + "checks:", ":3: checks: has no value"),
        (MINIMAL + "checks: [outputs,\n  layer]", ":4: checks: unknown value 'layer'; did you mean 'layers'"),
        (MINIMAL + "schedule: 0 25 * * *", ":3: schedule: '0 25 * * *': bad hour"),
        (MINIMAL + "schedule: {cron: 0 2 * * *, timezone: Europe/Olso}", "did you mean 'Europe/Oslo'"),
        (MINIMAL + "requires: [--index-url=x]", ":3: requires: each entry is one package"),
        (MINIMAL + "toolchains: [1.2, 1.2.0]", ":3: toolchains: two are called '1.2.0'"),
        (MINIMAL + "toolchains: [{python: /p, requires: timm}]", "installs nothing"),
        (MINIMAL + "toolchains: [{name: current, release: 1.2}]", "another name"),
        (
            MINIMAL + "expected: {model: n, kind: crash, reason: r}",
            ":3: model: no model of the suite matches 'n'",
        ),
        (MINIMAL + "expected: {target: portabel, kind: crash, reason: r}", "did you mean 'portable'"),
        (MINIMAL + "expected: {toolchain: mian, kind: crash, reason: r}", "no toolchain"),
        (MINIMAL + "expected: {kind: crash}", "the key 'reason' is missing"),
        ("targets: portable\nmodels:\n- models.py:m\n- models.py:M", ":4: models: two are called 'M'"),
        ("targets: portable\nmodels: model.py:m", "model.py does not exist; did you mean 'models.py'"),
        ("targets: portable\nmodels: resnet18", "'resnet18' is no source"),
        ("targets: portable\nmodels: release/keywords.pte", "goes under `program`"),
        ("targets: portable\nmodels: {source: a:b, program: photos}", "is a folder"),
        (
            "targets: portable\nmodels: {source: a:b,\n  quantize: recipe.py}",
            ":3: quantize: 'recipe.py' is no",
        ),
        ("targets: portable\nmodels: {source: a:b, targets: portabl}", "did you mean 'portable'"),
    ],
)
def test_mistakes_name_their_line(load, text, message):
    with pytest.raises(UserError) as raised:
        load(text)
    assert message in str(raised.value)


@pytest.mark.parametrize("name", ["../up", "a/b", "-rf", "a;b", "a b", "$(x)", "..", "a'b", "a\\n", "é" * 60])
@pytest.mark.parametrize(
    "text",
    [
        'targets: portable\nmodels: {name: "NAME", source: a:b}',
        ONE_MODEL + 'targets: {name: "NAME", extends: portable}',
        MINIMAL + 'toolchains: {name: "NAME", release: 1.2}',
        MINIMAL + 'name: "NAME"',
    ],
)
def test_a_name_cannot_steer_a_path_or_command(load, text, name):
    with pytest.raises(UserError, match="a name"):
        load(text.replace("NAME", name))


def test_a_model_may_bring_a_built_in_target_of_its_own(load):
    suite = load(
        "models: [{source: a:b, targets: [TOSA-int, '*']}, {source: a:c, targets: '*'}]\ntargets: portable"
    )
    assert keys(suite.cases()) == ["b portable", "b tosa-int", "c portable"]
    listed = load("models: a:b\ntargets: tosa-int").cases()[0]
    assert replace(suite.cases()[1], suite=listed.suite) == listed


def test_a_suite_needs_no_targets_when_each_model_names_its_own(load):
    text = "models: [{source: a:b, targets: [tosa-int, portable]}, {source: a:c, targets: Portable}]\n"
    suite = load(text)
    assert keys(suite.cases()) == ["b tosa-int", "b portable", "c portable"]
    assert suite.cases() == load(text + "targets: [tosa-int, portable]").cases()


def test_a_name_matches_however_its_accents_are_typed(load):
    suite = load("models: {source: a:b, name: cafe\u0301}\ntargets: portable")
    assert keys(suite.cases(["cafe\u0301"])) == keys(suite.cases(["CAF\u00c9"])) == ["caf\u00e9 portable"]


@pytest.mark.parametrize("name", ["1.2", "v1.2.0", "0.7"])
def test_a_toolchain_that_is_named_like_a_release_is_still_the_suites(load, name):
    suite = load(MINIMAL + f"toolchains: {{name: {name}, python: /fork/python}}")
    assert suite.toolchain(name) == ToolchainSpec(name, python=Path("/fork/python"))


def test_built_in_models_by_glob_or_tag(load):
    models = '{source: "zoo:conv1d_*", tags: [mine]}, {source: "zoo:conv1d_plain", name: own}'
    suite = load(f"models: [{models}, 'zoo:tag:attention']\ntargets: [portable]")
    tags = {case.model.name: case.model.tags for case in suite.cases()}
    assert tags["conv1d_dynamic"] == ("convolution", "dynamic", "operator", "mine") and tags["own"] == ()
    assert "conv1d_plain" not in tags and {"sdpa_causal", "multihead_weights"} < tags.keys()
    assert len(load('models: ["zoo:*"]\ntargets: [portable]').model_names) == len(tags_of_models())


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('"zoo:tag:poling"', "no tag of the zoo matches 'poling'; .*pooling"),
        ('"zoo:cnov*"', "no model of the zoo matches"),
        ('{source: "zoo:conv*", name: one}', "names several models"),
    ],
)
def test_a_glob_or_tag_that_cannot_work(load, entry, problem):
    with pytest.raises(UserError, match=problem):
        load(f"models: [{entry}]\ntargets: [portable]")
