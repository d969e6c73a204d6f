import contextlib
import unicodedata

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from etdrift.errors import UserError
from etdrift.suite.document import MAX_BYTES
from etdrift.suite.json_schema import schema_text
from tests.suite.samples import FULL, MINIMAL

CLEAN = """\
models:
  - {name: "010", source: "models.py:m", limits: {pte_bytes: 1000}, tags: [a]}
targets: [xnnpack-int8]
toolchains: ["1.2.0"]
"""
ANCHORED = """\
x-small: &small {limits: {pte_bytes: 1_000}, tags: b}
models:
  <<: *small
  name: 010
  tags: a
  source: models.py:m
targets: XNNPACK-Int8
toolchains: [1.2]
expected:
"""


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        ANCHORED,
    ],
)
def test_as_people_write_it(load, content):
    assert load(content) == load(CLEAN)


def test_free_form_values_have_their_types(load):
    options = "{a: 1e-5, b: no, c: '1', d: [010, 2.5, null], e: 2026-01-02, f: {g: True}}"
    model = load(f"targets: portable\nmodels: {{source: a:b, options: {options}}}").cases()[0].model
    assert model.options == {
        "a": 1e-5,
        "b": False,
        "c": "1",
        "d": [10, 2.5, None],
        "e": "2026-01-02",
        "f": {"g": True},
    }
    assert type(model.options["e"]) is str


def test_paths_with_a_home_spaces_and_accents(load, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    (project / "été 1.npz").touch()
    written = unicodedata.normalize("NFD", "~/été 1.npz")
    suite = load(f"targets: portable\nmodels: {{source: a:b, inputs: {written}}}")
    assert suite.cases()[0].model.inputs == project / "été 1.npz"


def doubling(item):
    return "x-0: &a0 {}\n" + "".join(f"x-{n + 1}: &a{n + 1} {item.replace('N', str(n))}\n" for n in range(25))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MINIMAL + "targets: []", ":3: the key 'targets' is already on line 2"),
        ("models:\n\t- a", ":2: .*spaces, not tabs"),
        (MINIMAL + "expected: {model: *_conv}", ":3: .*put quotes"),
        (MINIMAL + "limits: *small", ":3: .*needs its &anchor"),
        (MINIMAL + "expected:\n  reason: upstream: a bug", ":4: .*a value that holds ': '"),
        (MINIMAL + "---\n" + MINIMAL, "one suite"),
        (MINIMAL + "name: !!python/name:os.getcwd ''", ":3: the tag"),
        (MINIMAL.encode() + b"# caf\xe9 noir\n", ":3: not UTF-8"),
        ("name:\u00a0a\n" + MINIMAL, "no-break spaces"),
        ("[" * 40 + "]" * 40, "nested more than 32"),
        ("a: &a [*a]", "does an anchor hold itself"),
        ("a: &a {<<: *a}", "does an anchor hold itself"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        pytest.param(doubling("[*aN, *aN]"), "aliases expanded", id="aliases"),
        pytest.param(doubling("{<<: [*aN, *aN]}"), "aliases expanded", id="merges"),
        pytest.param(f"x-a: &a {'a' * 10**5}\nx-b: [{'*a,' * 200}]", "characters with aliases", id="text"),
        pytest.param(b"#" * (MAX_BYTES + 1), "at most 2 MiB", id="large"),
    ],
)
def test_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_too_many_cases(load):
    models = ", ".join(f"a:m{n}" for n in range(510))
    targets = ", ".join(f"{{name: t{n}, backend: portable}}" for n in range(100))
    with pytest.raises(UserError, match="more than 50,000 cases"):
        load(f"models: [{models}]\ntargets: [{targets}]")


def test_too_many_known_failures(load):
    with pytest.raises(UserError, match=":4: expected: more than 2,000 entries"):
        load(MINIMAL + f"x-a: &a {{kind: crash, reason: r}}\nexpected: [{'*a,' * 2001}]")


def test_too_long_a_chain_of_targets(load):
    links = ", ".join(f"{{name: t{n + 1}, extends: t{n}}}" for n in range(32))
    with pytest.raises(UserError, match="more than 32 targets in a chain"):
        load(f"models: a:b\ntargets: [{{name: t0, extends: portable}}, {links}]")


def loads_or_explains(load, content):
    try:
        suite = load(content)
    except UserError as error:
        assert "suite.yaml:" in str(error)
    else:
        assert suite.cases(toolchains=["current"])
        with contextlib.suppress(UserError):
            suite.cases()


fuzz = settings(max_examples=100, suppress_health_check=list(HealthCheck))
KEYS = sorted(
    {line.split('"')[1] for line in schema_text().splitlines() if line.endswith('": {') and "$" not in line}
)
WORDS = ["none", "portable", "tosa-int", "ethos-u", "models.py:m", "1.2", "*", "~x/", "..", "\0", "9" * 5000]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)


@fuzz
@given(
    st.integers(0, len(FULL)),
    st.integers(0, 30),
    st.binary(max_size=8) | st.text("[]{}:,&*!|>-?%'\" \n\ta1").map(str.encode),
)
def test_any_bytes_load_or_are_explained(load, start, length, patch):
    content = FULL.encode()
    loads_or_explains(load, content[:start] + patch + content[start + length :])


@fuzz
@given(st.data(), values)
def test_any_value_loads_or_is_explained(load, data, value):
    suite = yaml.safe_load(FULL)
    section = data.draw(
        st.sampled_from(
            [
                suite,
                *suite["models"],
                *suite["targets"][1:],
                suite["toolchains"][2],
                *suite["expected"],
                suite["schedule"],
            ]
        )
    )
    section[data.draw(st.sampled_from(sorted(section)) | st.sampled_from(KEYS))] = value
    loads_or_explains(load, yaml.safe_dump(suite))
