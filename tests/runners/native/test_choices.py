"""Which QEMU, which runner and which cases a target's `cpu` and `runtime` give."""

import os

import pytest

from etdrift.errors import RunnerUnavailableError, UserError
from etdrift.registry.runners import runner_of
from etdrift.runners.native.installer import find_qemu
from etdrift.suite.loading import load_suite
from etdrift.support import cores


@pytest.fixture
def suite(tmp_path):
    def load(keys, rest=""):
        path = tmp_path / "suite.yaml"
        path.write_text(f"models: [zoo:gated_ffn]\ntargets: [{{name: t, extends: {keys}}}]\n{rest}")
        return load_suite(path)

    return load


@pytest.fixture
def qemus(tmp_path, monkeypatch):
    def install(**cpus_by_version):
        for version, cpus in cpus_by_version.items():
            (tmp_path / version).mkdir()
            said = f"qemu-aarch64 version {version[1:].replace('_', '.')}"
            script = tmp_path / version / "qemu-aarch64"
            script.write_text(f'#!/bin/sh\n[ $1 = --version ] && echo "{said}" || echo "CPUs: {cpus}"\n')
            script.chmod(0o755)
        monkeypatch.setenv("PATH", os.pathsep.join(str(tmp_path / version) for version in cpus_by_version))

    return install


@pytest.mark.parametrize(
    ("cpu", "reason"), [("max", "computes int8 wrongly"), ("cortex-a710", "has no cortex-a710")]
)
def test_a_qemu_that_is_wrong_for_a_core_is_refused(qemus, cpu, reason):
    qemus(v7_2_22="cortex-a76 max")
    with pytest.raises(RunnerUnavailableError, match=f"{reason}: install QEMU 10.2.*cortex-a76, max-no-sme$"):
        find_qemu(cpu)


def test_the_newest_qemu_is_taken_wherever_it_is_on_path(qemus):
    qemus(v7_2_22="max", v10_2_2="max")
    assert find_qemu("max").version == "10.2.2"


def test_each_core_is_a_target_that_its_group_selects(suite):
    expected = "expected: [{target: t, kind: error, reason: all}, {target: '*a76', kind: crash, reason: one}]"
    loaded = suite("portable, cpu: [native, Cortex-A53, cortex-a76]", expected)
    cases = loaded.cases(targets=["t"])
    assert [(each.target.name, runner_of(each.target).name, len(each.expected)) for each in cases] == [
        ("t@native", "native", 1),
        ("t@cortex-a53", "qemu", 1),
        ("t@cortex-a76", "qemu", 2),
    ]
    assert loaded.cases(targets=["t@*a53"]) == [cases[1]]


def test_a_further_core_or_another_runtime_starts_no_series(suite):
    def identities(keys):
        return [case.target.identity for case in suite(keys).cases()]

    two = identities("portable, cpu: [cortex-a53, cortex-a76]")
    assert two[0] != two[1] and identities("portable, cpu: [max, cortex-a53, cortex-a76]")[1:] == two
    assert identities("portable, runtime: 1.5.1") == identities("portable")


@pytest.mark.parametrize(
    ("parts", "runner"), [(["0xd0b"] * 2, "native"), (["0xd0b", "0xd05"], "qemu"), (["0xd0c"] * 2, "qemu")]
)
def test_an_arm_machine_needs_no_qemu_for_its_own_core(suite, monkeypatch, parts, runner):
    monkeypatch.setattr(cores, "_cpuinfo", {"CPU implementer": ["0x41"] * 2, "CPU part": parts}.get)
    assert runner_of(suite("portable, cpu: cortex-a76").cases()[0].target).name == runner


@pytest.mark.parametrize(
    ("field", "features", "cpu", "release", "in_float16"),
    [
        ("flags", "avx2 f16c avx512f avx512_bf16", None, "1.6.0", False),
        ("flags", "avx512f avx512_fp16", None, "1.6.0", True),
        ("flags", "avx512f avx512_fp16", None, "1.5.0", True),
        ("flags", "avx512f avx512_fp16", None, "1.10.0", True),
        ("flags", "avx512f avx512_fp16", None, "1.4.1", False),
        ("flags", "avx512f avx512_fp16", None, "1.1.0+cpu", False),
        ("flags", "avx512f avx512_fp16", None, "1.4.0a0+1a2b3c4", True),
        ("flags", "avx512f avx512_fp16", "cortex-a53", "1.6.0", False),
        ("flags", "avx2", "cortex-a76", "1.6.0", True),
        ("Features", "fp asimd asimdhp", None, "1.4.1", True),
        ("Features", "fp asimd", None, "1.6.0", False),
    ],
)
def test_who_sums_in_float16(monkeypatch, field, features, cpu, release, in_float16):
    monkeypatch.setattr(cores, "_cpuinfo", lambda asked: [features] * 2 if asked == field else [])
    assert cores.sums_in_float16(cpu, release) is in_float16


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("portable, cpu: cortex-a67", "cortex-a76"),
        ("portable, cpu: [max, max]", "names a core twice"),
        ("tosa-int, cpu: max", "is for portable or xnnpack"),
        ("portable, cpu: max, runner: host", "`cpu` already chooses the runner"),
        ("portable, cpu: max, command: [run]", "make it two targets"),
        ("portable, runner: qemu", "needs the key `cpu`"),
        ("portable, runtime: 1.4.1", "1.4.1 ships no C\\+\\+ libraries"),
        ("portable, runtime: latest", "not an ExecuTorch release"),
        ("portable, runtime: 1.5.1, runner: host", "brings its own"),
    ],
)
def test_what_cannot_work_is_refused(suite, keys, words):
    with pytest.raises(UserError, match=words):
        suite(keys)
