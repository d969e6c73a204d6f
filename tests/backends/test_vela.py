import csv
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from etdrift.backends.ethos_u import vela
from etdrift.backends.ethos_u.vela import watch_vela
from etdrift.ethos_u.blob import declared_outputs, read_blob
from etdrift.ethos_u.commands import Operation, decode
from etdrift.pte.reader import parse_program
from tests.worker.arm_programs import ethos_u, lower_for_ethos_u, quantized, tapped


def test_watching_changes_no_byte_and_gives_the_delegates_blob() -> None:
    watched = ethos_u()
    [compilation] = watched.compilations
    [delegate] = parse_program(watched.pte).methods["forward"].delegates

    assert watched.pte == lower_for_ethos_u("ethos-u55-128", memory_mode="Shared_Sram")
    assert len(watched.compilations) == 1, "the watch outlived its block"
    assert compilation.blob == bytes(delegate.blob)
    assert compilation.tosa[4:8] == b"TOSA"


def test_costs_are_those_of_velas_own_command(tmp_path: Path) -> None:
    [compilation] = ethos_u().compilations
    (tmp_path / "model.tosa").write_bytes(compilation.tosa)
    flags = "--accelerator-config=ethos-u55-128 --config=Arm/vela.ini --memory-mode=Shared_Sram"
    flags += " --system-config=Ethos_U55_High_End_Embedded --output-format=raw model.tosa"
    subprocess.run([Path(sys.executable).with_name("vela"), *flags.split()], cwd=tmp_path, check=True)
    [summary] = csv.DictReader(next(tmp_path.glob("output/*summary*.csv")).read_text().splitlines())

    assert compilation.cycles == int(summary["cycles_total"])
    assert compilation.sram_bytes == compilation.scratch_bytes == float(summary["sram_memory_used"]) * 1024
    assert (
        float(summary["off_chip_flash_memory_used"]) * 1024 < compilation.flash_bytes < len(compilation.blob)
    )


def test_cycles_are_joined_to_module_paths() -> None:
    [compilation] = ethos_u().compilations
    convolutions = {row.layer: row.npu_cycles_estimated for row in compilation.layers if row.op == "Conv2D"}

    assert list(convolutions) == ["small", "large"]
    assert convolutions["large"] > convolutions["small"]
    assert {row.layer for row in compilation.layers} <= {"small", "act", "large"}
    assert sum(row.npu_cycles_estimated for row in compilation.layers) == compilation.cycles


def test_with_dedicated_sram_only_the_cache_counts_as_sram() -> None:
    [compilation] = ethos_u("ethos-u85-256", "Dedicated_Sram_384KB").compilations

    assert compilation.sram_bytes != compilation.scratch_bytes
    assert compilation.sram_bytes >= max(row.sram_bytes or 0 for row in compilation.layers) > 0


def test_paths_may_have_spaces(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    import ethosu.vela

    [expected] = ethos_u().compilations
    folder = tmp_path / "my files"
    folder.mkdir()
    config = shutil.copy(
        Path(ethosu.vela.__file__).parents[1] / "config_files/Arm/vela.ini", folder / "a b.ini"
    )
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    with watch_vela(reports=False) as compilations:
        lower_for_ethos_u("ethos-u55-128", memory_mode="Shared_Sram", config_ini=str(config))

    assert [(c.blob, c.cycles, c.layers) for c in compilations] == [(expected.blob, expected.cycles, ())]


def test_a_tap_between_two_convolutions_survives_vela() -> None:
    module = tapped()
    with watch_vela(reports=False, keep_outputs=True) as compilations:
        lower_for_ethos_u("ethos-u55-128", module)

    [compilation] = compilations
    shapes = {output.shape[-3:] for output in declared_outputs(compilation.blob) or ()}
    assert shapes == {(16, 8, 6), (8, 8, 6)}


def test_an_unknown_flag_is_an_error_that_names_it() -> None:
    quantized()
    with watch_vela(), pytest.raises(ValueError, match="unrecognized arguments: --fastest"):
        lower_for_ethos_u("ethos-u55-128", extra_flags=["--fastest"])


def test_a_watch_that_sees_no_vela_imports_nothing_heavy() -> None:
    script = """
import sys
from etdrift.backends.ethos_u.vela import watch_vela
finders = list(sys.meta_path)
with watch_vela() as compilations:
    pass
assert compilations == [] and sys.meta_path == finders
assert not {"torch", "executorch", "ethosu"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_backend_that_is_imported_inside_the_block_is_watched(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "late_backend.py").write_text("vela_compile = original = lambda *arguments: b''")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(vela, "ETHOS_U_BACKEND", "late_backend")

    with watch_vela(reports=False):
        backend = __import__("late_backend")
        assert backend.vela_compile is not backend.original
    assert sys.modules.pop("late_backend").vela_compile is backend.original


@pytest.mark.parametrize(
    ("accelerator", "memory_mode"),
    [("ethos-u55-128", "Shared_Sram"), ("ethos-u85-256", "Dedicated_Sram_384KB")],
)
def test_each_operation_of_the_stream_has_its_layer(accelerator, memory_mode) -> None:
    [compilation] = ethos_u(accelerator, memory_mode).compilations
    blob = read_blob(compilation.blob)
    operations = [
        each for each in decode(blob.commands, blob.accelerator.family) if isinstance(each, Operation)
    ]
    layers = {unit: [] for unit in ("CONV", "DMA", "POOL")}
    for each in operations:
        layers[each.unit].append(compilation.layer_at(each.place.offset))

    assert list(dict.fromkeys(layers["CONV"])) == ["small", "large"]
    assert layers["DMA"] and set(layers["DMA"]) <= {"small", "large"}  # they fetch the weights
