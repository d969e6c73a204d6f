"""What a suite takes as people write it, and what it must ask back about."""

import pytest

from etdrift.errors import UserError
from etdrift.suite.loading import load_suite


def load(folder, text):
    (folder / "suite.yaml").write_text(text)
    return load_suite(folder)


def size(folder, written):
    text = f"models: [zoo:attention]\ntargets: [portable]\nlimits:\n  pte_bytes: {written}\n"
    return load(folder, text).cases()[0].limits.pte_bytes


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("256 KiB", 262_144),
        ("1.5mib", 1_572_864),
        ("500 kB", 500_000),
        ("0.125 MB", 125_000),
        ("5e5", 500_000),
        ("500_000", 500_000),
        ("12 B", 12),
    ],
)
def test_a_size_may_have_a_unit(tmp_path, written, value):
    assert size(tmp_path, written) == value


@pytest.mark.parametrize(
    "written", ["500.000", "500,000", "'500.000'", "1.000.000", "256 KB", "2M", "1.500 MiB", "1,5 MB"]
)
def test_an_ambiguous_size_is_refused(tmp_path, written):
    with pytest.raises(UserError, match=r"suite.yaml:4: pte_bytes: .*(fraction or thousands|no clear unit)"):
        size(tmp_path, written)


def test_every_entry_that_is_wrong_is_reported_at_once(tmp_path):
    text = "models:\n- a.py:f\n- b.pt2\ntargets:\n- {name: t, extends: portable, passes: [c.py:p]}\n"
    with pytest.raises(UserError) as refusal:
        load(tmp_path, text)
    assert [line.split(":")[1] for line in str(refusal.value).splitlines()] == ["2", "3", "5"]


def test_a_wrong_key_hides_no_other_mistake(tmp_path):
    text = (
        "models: [zoo:attention]\ntimeot: 3\nshedule: daily\nchecks: [outpts]\n"
        "targets:\n- nme: portable\n  limits: {pte_bytes: 500.000}\n"
    )
    with pytest.raises(UserError) as refusal:
        load(tmp_path, text)
    lines = sorted(str(refusal.value).splitlines())
    assert [line.split(":")[1] for line in lines] == ["2", "3", "4", "6", "7"]
    assert "'outputs'" in lines[2] and "'name'" in lines[3] and "write 500000" in lines[4]


def test_a_target_that_no_model_uses_is_named_unless_another_extends_it(tmp_path):
    targets = "[{name: base, extends: portable}, {name: ours, extends: base}, tosa-int]"
    suite = load(tmp_path, f"models: [{{source: 'zoo:attention', targets: [ours]}}]\ntargets: {targets}\n")
    assert suite.unused_targets == ("tosa-int",)


@pytest.mark.parametrize(
    ("source", "name"), [("net.pt2", "net"), ("zoo:attention", "attention"), ("m.py:make", "make")]
)
def test_a_source_is_a_suite_of_one_model(tmp_path, monkeypatch, source, name):
    monkeypatch.chdir(tmp_path)
    for file in ("net.pt2", "m.py"):
        (tmp_path / file).write_bytes(b"\xff")
    suite = load_suite(source)
    assert [(case.suite, *case.key[:2]) for case in suite.cases(targets=["tosa-int"])] == [
        (name, name, "tosa-int")
    ]
    with pytest.raises(UserError, match="needs --target"):
        suite.cases()


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        # A wrong value hides neither a missing file nor an unknown target.
        ("timeout: soon\nmodels:\n- a.py:f\ntargets:\n- xnpack-fp32\n- portabel\n", [1, 3, 5, 6]),
        ("models:\n- {source: 'zoo:attention', targets: [tosa]}\n- b.pt2\ntargets: [portable]\n", [2, 3]),
        (
            "models: ['zoo:conv*']\ntargets: [portabel]\nexpected:\n- {model: x, kind: error, reason: r}\n",
            [2, 4],
        ),
        # What only follows from another mistake is left out.
        (
            "models: [{source: 'zoo:attention', targets: [a]}]\ntarget: [{name: a, extends: portable}]\n",
            [2],
        ),
        ("models: [zoo:attention]\ntargets:\n- {name: a, extnds: portable}\n- {name: b, extends: a}\n", [3]),
        ("models: [a.py:f]\ntargets: [portable]\nexpected:\n- {model: f, kind: error, reason: r}\n", [1]),
    ],
)
def test_mistakes_of_several_kinds_are_reported_together(tmp_path, text, lines):
    with pytest.raises(UserError) as refusal:
        load(tmp_path, text)
    assert sorted(int(line.split(":")[1]) for line in str(refusal.value).splitlines()) == lines
