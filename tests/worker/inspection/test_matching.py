import json
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from executorch.exir.dialects._ops import ops
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from etdrift.errors import UserError
from etdrift.results import LayerRow
from etdrift.worker.inspection.matching import match_recording
from etdrift.worker.inspection.pairs import Pair, Pairer
from etdrift.worker.inspection.recordings import read_etdump, read_etrecord
from tests.worker.inspection.recordings import MODELS, Recording, record

Recordings = Callable[[str], Recording]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory: pytest.TempPathFactory) -> Recordings:
    made: dict[str, Recording] = {}

    def recording(name: str) -> Recording:
        if name not in made:
            torch.manual_seed(0)
            made[name] = record(tmp_path_factory.mktemp(name), *MODELS[name]())
        return made[name]

    return recording


def rows_of(recording: Recording, inputs: Path | None = None) -> list[LayerRow]:
    return match_recording(recording.etrecord, recording.etdump, recording.debug_buffer, inputs, None)[0]


def pairs_of(recording: Recording) -> list[Pair]:
    etrecord = read_etrecord(recording.etrecord, None)
    return Pairer(etrecord.edge, etrecord, read_etdump(recording.etdump, recording.debug_buffer)[0]).pairs()


def statuses(rows: list[LayerRow]) -> list[str]:
    return [str(row.status) for row in rows]


def tampered(recording: Recording, folder: Path, change: Callable[[list[Any]], dict[int, Any]]) -> Recording:
    """`change` takes the values of the rows, and gives new ones by position."""
    values = [pair.tensor.values for pair in pairs_of(recording)]
    data = original = recording.debug_buffer.read_bytes()
    for position, new in change(values).items():
        old = np.asarray(values[position]).tobytes()
        start = -1
        while (start := original.find(old, start + 1)) >= 0:
            data = data[:start] + new.numpy().tobytes() + data[start + len(old) :]
    (folder / "debug.bin").write_bytes(data)
    return replace(recording, debug_buffer=folder / "debug.bin")


def with_entries(recording: Recording, folder: Path, **entries: Any) -> Recording:
    with zipfile.ZipFile(recording.etrecord) as old, zipfile.ZipFile(folder / "etrecord.bin", "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps(entries[name]) if name in entries else old.read(name))
    return replace(recording, etrecord=folder / "etrecord.bin")


@pytest.mark.parametrize("name", MODELS)
def test_a_healthy_recording_passes_paired_by_the_real_output_specs(
    recordings: Recordings, name: str
) -> None:
    recording = recordings(name)
    paired = [str(pair.node) for pair in pairs_of(recording) if "of the delegate" in pair.source]
    assert paired == [output for partition in recording.partitions for output in partition]
    assert set(statuses(rows_of(recording))) == {"pass"}


def test_rows_name_their_layers(recordings: Recordings) -> None:
    rows = rows_of(recordings("mixed"))
    assert [(row.layer, row.op, row.occurrence) for row in rows[:3]] == [
        ("first", "linear", 0),
        ("norm", "layer_norm", 0),
        ("norm", "layer_norm", 1),
    ]
    assert (rows[-1].op, rows[-1].dtype, rows[-1].shape) == ("argmax", "int64", "(4,)")


@pytest.mark.parametrize("name", ["early_escape", "sum_and_product", "square_ffn", "int8_ffn"])
def test_exchanged_outputs_fail(recordings: Recordings, name: str, tmp_path: Path) -> None:
    rows = rows_of(tampered(recordings(name), tmp_path, lambda values: {0: values[1], 1: values[0]}))
    assert statuses(rows) == ["fail", "fail"]
    assert "holds what should be output 1" in str(rows[0].reason)


@pytest.mark.parametrize(("name", "scale"), [("mixed", 1.001), ("int8_ffn", 1.3)])
def test_a_wrong_tensor_costs_one_row(
    recordings: Recordings, name: str, scale: float, tmp_path: Path
) -> None:
    rows = rows_of(tampered(recordings(name), tmp_path, lambda values: {0: values[0] * scale}))
    assert statuses(rows) == ["fail"] + ["pass"] * (len(rows) - 1)


def test_a_quantized_delegate_may_be_some_steps_off(recordings: Recordings, tmp_path: Path) -> None:
    def nudge(values: list[Any]) -> dict[int, Any]:
        step, nudged = values[0].unique().diff().min(), values[0].clone()
        nudged.view(-1)[0] += 3 * step
        return {0: nudged}

    row = rows_of(tampered(recordings("int8_ffn"), tmp_path, nudge))[0]
    assert row.status == "pass"
    assert row.local_steps is not None
    assert row.local_steps > 1


def test_a_wrong_pass_is_blamed_at_its_layer_alone(tmp_path: Path) -> None:
    def wrong_kernel(module: torch.fx.GraphModule) -> PassResult:
        next(
            n for n in module.graph.nodes if n.target == ops.edge.aten.tanh.default
        ).target = ops.edge.aten.sigmoid.default
        module.recompile()
        return PassResult(module, True)

    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    rows = rows_of(record(tmp_path, model, (torch.randn(4, 8),), delegate=False, passes=[wrong_kernel]))
    assert [(row.layer, row.op) for row in rows if row.status != "pass"] == [("1", "tanh")]
    assert rows[-1].sqnr_db is not None
    assert rows[-1].sqnr_db < 30


def test_a_decomposed_layer_that_is_spread_over_delegates_and_kernels(tmp_path: Path) -> None:
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    recording = record(tmp_path, layer, (torch.randn(1, 3, 8),))
    assert len(recording.partitions) > 3
    assert set(statuses(rows_of(recording))) == {"pass"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sum_and_product", ["ambiguous"] * 2), ("early_escape_of_other_shape", ["ambiguous", "pass"])],
)
def test_without_handles_shapes_decide(
    recordings: Recordings, name: str, expected: list[str], tmp_path: Path
) -> None:
    recording = with_entries(recordings(name), tmp_path, debug_handle_map={"forward": {"0": []}})
    assert statuses(rows_of(recording))[:2] == expected


def test_a_cut_debug_buffer_costs_the_rows_past_its_end(recordings: Recordings, tmp_path: Path) -> None:
    recording = recordings("mixed")
    (tmp_path / "debug.bin").write_bytes(recording.debug_buffer.read_bytes()[:512])
    rows = rows_of(replace(recording, debug_buffer=tmp_path / "debug.bin"))
    kept = statuses(rows).count("pass")  # it varies, as the runtime aligns tensors by their address
    assert 0 < kept < 10 and statuses(rows) == ["pass"] * kept + ["uncompared"] * (10 - kept)
    assert "cut" in str(rows[-1].reason)


def test_inputs_must_come_from_somewhere(tmp_path: Path) -> None:
    module, (x, y) = MODELS["sum_and_product"]()
    recording = record(tmp_path, module, (x, y), delegate=False, keep_inputs=False)
    with pytest.raises(UserError, match="neither the ETRecord nor the ETDump holds the model's inputs"):
        rows_of(recording)
    torch.save((x, y), tmp_path / "inputs.pt")
    np.savez(tmp_path / "inputs.npz", y=y.numpy(), x=x.numpy())
    for name in ("inputs.pt", "inputs.npz"):
        assert statuses(rows_of(recording, tmp_path / name)) == ["pass", "pass"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([torch.zeros(4, 8)] * 2, "recorded with another x"),
        ([torch.zeros(4, 8)], "has 1 inputs, and the model takes 2: x, y"),
        (dict.fromkeys(["y", "input"], torch.zeros(4, 8)), "has the inputs y, input, and the model takes"),
        (nn.ReLU(), "must hold only tensors"),
        ([torch.zeros(4)] * 2, r"is float32 \(4,\), and the model takes float32 \(4, 8\)"),
    ],
)
def test_other_inputs_are_refused(recordings: Recordings, inputs: Any, message: str, tmp_path: Path) -> None:
    torch.save(inputs, tmp_path / "inputs.pt")
    with pytest.raises(UserError, match=message):
        rows_of(recordings("early_escape"), tmp_path / "inputs.pt")


def test_wrong_files_are_named(recordings: Recordings, tmp_path: Path) -> None:
    recording = recordings("mixed")
    (tmp_path / "cut.etdp").write_bytes(recording.etdump.read_bytes()[:500])
    for wrong, message in [
        (replace(recording, etdump=recording.etrecord), "is not an ETDump"),
        (replace(recording, etdump=tmp_path / "cut.etdp"), "is cut"),
        (replace(recording, etrecord=recording.etdump), "as an ETRecord"),
        (replace(recording, etrecord=recordings("many_partitions").etrecord), "not of this ETRecord"),
    ]:
        with pytest.raises(UserError, match=message):
            rows_of(wrong)
