"""What a runner must say of its core. A script stands in for QEMU and the runner, with measured answers."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from etdrift.case import Target
from etdrift.errors import RunnerUnavailableError
from etdrift.history.storage.store import Store
from etdrift.runners.native import installer
from etdrift.runners.native.identity import write_root
from etdrift.support import cores
from tests.history.nights import night, query, result

ANSWERS = {
    "cortex-a53": "300353 8fb 0",
    "cortex-a72": "300372 8fb 0",
    "cortex-a55": "300355 119ffb 0",
    "cortex-a76": "300376 119ffb 0",
    "neoverse-n1": "300400 119ffb 0",
    "cortex-a710": "300571 effffffb 673ff",
    "neoverse-v1": "300402 cffffffb 13201",
    "neoverse-n2": "300403 effffffb 773ff",
    "max-no-sme": "0 1effffffb b81400477fff",
    "max": "0 1effffffb bff47fc77fff",
}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    def prepare(cpu, answer, with_the_hosts_files=None):
        script, sysroot = tmp_path / "qemu", tmp_path / "sysroot"
        sysroot.mkdir(exist_ok=True)
        script.write_text(
            f'#!/bin/sh\n[ "$4" = "{sysroot}" ] && echo core {with_the_hosts_files or answer} '
            f"|| echo core {answer}\n"
        )
        script.chmod(0o755)
        monkeypatch.setenv("ETDRIFT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(installer, "find_qemu", lambda _: installer.Qemu(script, (7, 2), frozenset()))
        monkeypatch.setattr(installer, "find_compiler", lambda _: SimpleNamespace(sysroot=sysroot))
        monkeypatch.setattr(installer, "libraries_for", lambda *_: None)
        monkeypatch.setattr(installer, "built_runner", lambda *_: script)
        return installer.prepare_launch(None, Target("t", "xnnpack", cpu=cpu))

    monkeypatch.setattr(cores, "_cpuinfo", lambda _: [])
    return prepare


@pytest.mark.parametrize("cpu", cores.CORES)
def test_each_core_is_taken_on_its_own_answer(launch, cpu):
    started = launch(cpu, ANSWERS[cpu])
    assert started.causes == {"QEMU": "7.2"}
    assert (Path(started.command[started.command.index("-L") + 1]) / "proc/cpuinfo").is_file()


@pytest.mark.parametrize(
    ("cpu", "answer", "words"),
    [
        ("cortex-a53", "0 8fb 0", "finds an unknown core with plain NEON, and needs cortex-a53"),
        ("cortex-a53", "300400 8fb 0", "finds neoverse-n1"),
        ("cortex-a55", "300354 119ffb 0", "finds cpuinfo's core 0x300354"),
        ("cortex-a710", "300571 effffffb 0", "with fp16, dot, and needs cortex-a710 with fp16, dot, i8mm"),
        ("max-no-sme", ANSWERS["max"], "i8mm, sme, and needs"),
        ("cortex-a53", "dumped", "could not say which core"),
    ],
)
def test_another_answer_is_refused(launch, cpu, answer, words):
    with pytest.raises(RunnerUnavailableError, match=words):
        launch(cpu, answer)


def test_a_machine_s_own_core_is_asked_too(launch, monkeypatch):
    monkeypatch.setattr(cores, "_cpuinfo", {"CPU implementer": ["0x41"], "CPU part": ["0xd05"]}.get)
    assert len(launch("cortex-a55", ANSWERS["cortex-a55"]).command) == 1
    with pytest.raises(RunnerUnavailableError, match=r"on this machine, .* Use `cpu: native`"):
        launch("cortex-a55", "300354 119ffb 0")


def test_history_blames_new_kernels_on_the_emulator(launch, tmp_path):
    causes = launch("cortex-a53", ANSWERS["cortex-a53"], with_the_hosts_files="0 8fb 0").causes
    store = Store(tmp_path / "store")
    night(store, replace(result(), causes={"QEMU": "7.2"}))
    night(store, replace(result(output_digest="other"), causes=causes))
    assert query(store, "SELECT cause FROM drift") == [("QEMU 7.2 -> 7.2 with the core's own kernels",)]


def test_the_guest_sees_one_core_and_its_c_library(tmp_path):
    for name in ("lib", "proc"):
        (tmp_path / "sysroot" / name).mkdir(parents=True)
    root = tmp_path / "root"
    write_root(cores.CORES["cortex-a55"], tmp_path / "sysroot", root)
    # With variant 0, XNNPACK would take the kernels for the first revision of this core.
    assert "CPU variant\t: 0x2\nCPU part\t: 0xd05\n" in (root / "proc/cpuinfo").read_text()
    assert (root / "sys/devices/system/cpu/present").read_text() == "0\n"
    assert (root / "lib").resolve() == tmp_path / "sysroot/lib" and not (root / "proc").is_symlink()
