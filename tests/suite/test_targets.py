import shutil
from typing import get_args

import pytest

from etdrift.backends.ethos_u.spec import Accelerator
from etdrift.case import Quantization
from etdrift.errors import UserError
from etdrift.suite.loading import load_suite
from etdrift.suite.targets import built_in_targets
from tests.suite.samples import ONE_MODEL


@pytest.fixture
def target(load):
    return lambda entries: load(f"{ONE_MODEL}targets: [{entries}]").cases()[-1].target


def test_built_in_targets(load):
    cases = load(f"{ONE_MODEL}targets: [{', '.join(built_in_targets())}]").cases()
    targets = {case.target.name: case.target for case in cases}
    assert all(targets[name].options["accelerator"] == name for name in get_args(Accelerator))
    assert targets["ethos-u85-2048"].options == {
        "board_memory": None,
        "accelerator": "ethos-u85-2048",
        "system_config": "Ethos_U85_SYS_DRAM_Mid",
        "memory_mode": "Dedicated_Sram_384KB",
        "vela_flags": [],
        "vela_config": None,
    }
    assert targets["xnnpack-int8-dynamic"].quantization == Quantization(dynamic=True)
    assert targets["ethos-u55-128-a16w8"].quantization == Quantization("int16")
    assert (targets["xnnpack-fp16"].half, targets["tosa-fp"].quantization) == (True, None)
    assert len({target.identity for target in targets.values()}) == len(targets)


def test_extends_merges_mappings_and_replaces_lists(target, project):
    resolved = target("""
        {name: ethos-u55-128, fvp: {elf: "a/{toolchain}.elf"}, vela_flags: [--a], quantization: {skip: head}},
        {name: t, extends: ethos-u55-128, fvp: {fast: true}, vela_flags: --b, quantization: {per_channel: no}}
    """)
    assert resolved.options["fvp"] == {
        "elf": str(project / "a/current.elf"),
        "executable": None,
        "fast": True,
        "time_limit": 300,
        "file_pool_bytes": 60 * 2**20,
    }
    assert resolved.options["vela_flags"] == ["--b"]
    assert resolved.quantization == Quantization(per_channel=False, skip=("head",))


def test_a_child_changes_the_runner_or_the_quantizer(target):
    resolved = target("""
        {name: a, extends: ethos-u55-128, fvp: a.elf, quantize: recipe.py:q},
        {name: b, extends: a, command: [board], quantization: {}}
    """)
    assert (resolved.options.get("fvp"), resolved.options["command"]["arguments"]) == (None, ["board"])
    assert (resolved.quantize, resolved.quantization) == (None, Quantization())


def test_a_command_finds_its_files_beside_the_suite(target, project):
    (project / "program.pte").touch()
    command = target("""{name: portable, command: {time_limit: 5, arguments:
        [python, recipe.py, program.pte, "{program}", 010, ./on-board, "./{toolchain}.elf"]}}""").options[
        "command"
    ]
    script, elf = str(project / "recipe.py"), str(project / "current.elf")
    assert command == {
        "arguments": ["python", script, "program.pte", "{program}", "010", "./on-board", elf],
        "time_limit": 5,
    }


def test_a_models_quantize_wins(load):
    plain, none, own = load("""
        models: [a:plain, {source: a:none, quantize: None}, {source: a:own, quantize: recipe.py:q}]
        targets: xnnpack-int8
    """).cases()
    assert (plain.target.quantization, plain.target.quantize) == (Quantization(), None)
    assert (none.target.quantization, none.target.quantize) == (None, None)
    assert (own.target.quantization, own.target.quantize.name) == (None, "q")
    assert len({case.target.identity for case in (plain, none, own)}) == 3


def test_a_models_recipe_allows_int8_io_on_a_float_target(load):
    suite = load("models: {source: a:b, quantize: recipe.py:q}\ntargets: {name: xnnpack-fp32, io: int8}")
    assert suite.cases()[0].target.io == "int8"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("xnnpack-fp23", "did you mean 'xnnpack-fp32'"),
        ("{name: t, extends: tosa-itn}", "did you mean 'tosa-int'"),
        ("{name: t, io: int8}", "needs `extends` or `backend`"),
        ("portable, Portable", "two are called"),
        ("{name: a, extends: b}, {name: b, extends: a}", "a -> b -> a"),
        ("{name: xnnpack-fp32, fvp: a.elf}", "fvp: is for cortex-m or ethos-u"),
        ("{name: xnnpack-fp32, io: int8}", "io: int8 needs a quantized model"),
        ("{name: xnnpack-int8-dynamic, io: int8}", "needs static quantization"),
        ("{name: xnnpack-fp16, quantization: {}}", "either cast to float16 or quantized"),
        ("{name: xnnpack-int8, quantization: {activations: int16}}", "int16 activations are for"),
        ("{name: xnnpack-int8, quantization: {}, quantize: none}", "keep one of the two"),
        ("{name: xnnpack-fp32, lower: recipe.py:f, partitioner: {a: 1}}", "no effect beside `lower`"),
        ("{name: xnnpack-fp32, passes: gone.py:p}", "gone.py does not exist"),
        ("{name: portable, quantization: {}}", "quantization: is for"),
        ("{name: portable, command: run it}", "write a list"),
        ("{name: portable, command: [./gone.sh]}", "gone.sh does not exist"),
        ("{name: tosa-int, memory_mode: Sram_Only}", "memory_mode: is for ethos-u"),
        ("{name: tosa-int, quantization: {dynamic: true}}", "only xnnpack"),
        ("{name: tosa-int, quantization: {activations: int16}}", "TOSA-1.0+INT+int16"),
        ("{name: tosa-fp, quantization: {}}", "has no integers"),
        ("{name: t, backend: tosa}", "needs a tosa_spec"),
        ("{name: t, backend: ethos-u, quantization: {}}", "needs `accelerator`"),
        ("{name: ethos-u55-128, fvp: {fast: true}}", "needs `elf`"),
        ("{name: ethos-u55-128, fvp: }", "fvp: has no value"),
        ("{name: ethos-u55-128, fvp: a.elf, command: [b]}", "make it two targets"),
        ("{name: ethos-u55-128, accelerator: ethos-u85-128}", "is not for ethos-u85-128"),
        ("{name: ethos-u55-128, vela_flags: --memory-mode=Sram_Only}", "set `memory_mode`"),
        ("{name: cortex-m55, quantization: {skip: head}}", "has no options"),
    ],
)
def test_what_cannot_work_is_refused(target, entries, message):
    with pytest.raises(UserError, match=r"suite\.yaml:2: ") as raised:
        target(entries)
    assert message in str(raised.value)


BASE = "{name: t, extends: ethos-u55-128, passes: [passes.py:p], fvp: a.elf}"


@pytest.mark.parametrize(
    "entries",
    [
        "{fvp: {elf: ./a.elf}, passes: ./passes.py:p, extends: Ethos-U55-128, name: t}",
        BASE.replace("}", ", limits: {cpu_ops: 1}, tolerances: {local_steps: 2}, checks: [], timeout: 5}"),
        BASE.replace("a.elf", "{elf: a.elf, time_limit: 9}"),
        "{name: u, extends: ethos-u55-128, fvp: a.elf}, {name: t, extends: u, passes: [passes.py:p]}",
    ],
)
def test_identity_ignores_spelling_and_what_only_judges(target, entries):
    assert target(entries).identity == target(BASE).identity


@pytest.mark.parametrize(
    ("old", "new"),
    [("u55-128", "u55-256"), (":p", ":q"), (", fvp: a.elf", ""), ("}", ", memory_mode: Sram_Only}")],
)
def test_identity_follows_what_was_written(target, old, new):
    assert target(BASE.replace(old, new)).identity != target(BASE).identity


def test_identity_survives_a_move_and_a_new_default(target, project, tmp_path, monkeypatch):
    before = target(BASE)
    moved = shutil.move(project, tmp_path / "elsewhere")
    changed = built_in_targets()["ethos-u55-128"].model_copy(update={"memory_mode": "Sram_Only"})
    monkeypatch.setitem(built_in_targets(), "ethos-u55-128", changed)
    after = load_suite(moved).cases()[0].target
    assert (after.options["memory_mode"], after.identity) == ("Sram_Only", before.identity)


def test_identity_is_the_same_in_every_version(target):
    """Another digest would start a new series in every user's history."""
    assert target(BASE).identity[:16] == "3d5b8fdf715b9222"
