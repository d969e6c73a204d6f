"""Ethos-U programs against the board that they will run on."""

import json
import shutil
from dataclasses import replace

import pytest

from etdrift.errors import StreamError
from etdrift.ethos_u import Simulator
from etdrift.ethos_u.blob import BlobTensor, read_blob
from etdrift.ethos_u.errors import DamagedStream, StreamFault
from etdrift.pte.board import Board, require_plain_copies
from etdrift.pte.program import Delegate, TensorSpec
from tests.ethos_u.programs import compiled, network, one_sum
from tests.ethos_u.streams import Stream, block
from tests.support import etdrift, model, planted, run_suite

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize(
    ("memory_mode", "stated", "scratch", "fast_scratch"),
    [
        ("Shared_Sram", None, 2 * MIB, 0),
        ("Sram_Only", None, 2 * MIB, 0),
        ("My_Own_Mode", None, 2 * MIB, 0),
        ("Dedicated_Sram", None, 64 * MIB, 384 * KIB),
        ("Dedicated_Sram_384KB", None, 64 * MIB, 384 * KIB),
        ("Dedicated_Sram_256KB", None, 64 * MIB, 256 * KIB),
        ("Dedicated_Sram", {"scratch_bytes": None, "fast_scratch_bytes": 0}, 64 * MIB, 0),
        ("Shared_Sram", {"scratch_bytes": 9, "fast_scratch_bytes": 7}, 9, 7),
    ],
)
def test_a_board_has_what_is_stated_or_else_what_the_runner_has(memory_mode, stated, scratch, fast_scratch):
    of_target = Board.of_target({"memory_mode": memory_mode, "board_memory": stated})
    of_file = Board.of_delegate(Delegate("", memoryview(b""), f"-x --memory-mode={memory_mode} -y"), stated)
    for board in (of_target, of_file):
        assert (board.size("scratch_bytes"), board.size("fast_scratch_bytes")) == (scratch, fast_scratch)


@pytest.mark.parametrize(
    ("board", "scratch", "fast_scratch", "codes"),
    [
        (Board("Shared_Sram", "ethos-u55-128"), 2 * MIB, 0, []),
        (Board("Shared_Sram", "ethos-u55-128"), 2 * MIB + 1, 0, ["scratch"]),
        (Board("Shared_Sram", "ethos-u55-256"), 16, 16, ["accelerator", "fast_scratch"]),
        (Board("Dedicated_Sram"), 3 * MIB, 384 * KIB, []),
        (Board("Dedicated_Sram"), 3 * MIB, 384 * KIB + 1, ["fast_scratch"]),
    ],
)
def test_shortfalls(board, scratch, fast_scratch, codes):
    blob = replace(read_blob(compiled(one_sum)), scratch_bytes=scratch)
    assert [each.code for each in board.shortfalls(blob, fast_scratch, 0)] == codes


def test_a_region_that_the_runner_does_not_pass_does_not_exist():
    with pytest.raises(StreamFault, match=r"fast scratch .* but there is no such region"):
        Simulator(compiled(network, "u65-256", "Dedicated_Sram_384KB"), 0).check()


def tensor(dtype, *sizes):
    item_bytes = {"int16": 2, "uint16": 2, "int32": 4, "float32": 4, "int64": 8}.get(dtype, 1)
    return TensorSpec(dtype, item_bytes, sizes, tuple(range(len(sizes))))


@pytest.mark.parametrize(
    ("item_bytes", "given", "problem"),
    [
        (1, [tensor("int8", 3, 4), tensor("int8", 12)], None),
        (1, [tensor("bool", 3, 4), tensor("uint8", 3, 4)], None),
        (2, [tensor("int16", 3, 4), tensor("int16", 3, 4)], None),
        (4, [tensor("float32", 3, 4), tensor("int32", 3, 4)], "is given float32 as input 0"),
        (2, [tensor("uint16", 3, 4), tensor("int16", 3, 4)], "is given uint16 as input 0"),
        (8, [tensor("int64", 3, 4), tensor("int64", 3, 4)], "is given int64 as input 0"),
        (1, [tensor("int16", 3, 2), tensor("int8", 3, 4)], r"as input 0, .* int16\[3, 2\].* refuses"),
        (1, [tensor("int8", 3, 4), tensor("int32", 3, 1)], r"as output 0, .* refuses"),
        (1, [tensor("int8", 3, 4), tensor("int8", 3, 3)], "for padding, and drops it"),
        (1, [tensor("int8", 3, 4), tensor("int8", 3, 8)], "two 4-bit values"),
        (1, [None, tensor("int8", 3, 4)], "no tensor as input 0"),
        (1, [tensor("int8", 3, 4)], "has 2 inputs and outputs, and the program gives it 1"),
    ],
)
def test_the_backend_must_copy_each_tensor_byte_for_byte(item_bytes, given, problem):
    declared = (BlobTensor((1, 1, 1, 1, 3, 4), item_bytes, 0),)
    blob = replace(read_blob(compiled(one_sum)), inputs=declared, outputs=declared)
    if problem is None:
        assert require_plain_copies(blob, given, 0) is None
        return
    with pytest.raises(StreamError, match=problem):
        require_plain_copies(blob, given, 0)


@pytest.mark.parametrize(
    ("inside", "after", "problem"),
    [
        (block("notes", b"1"), b"", "unknown block notes"),
        (block("vela_bin_stream"), b"", "unknown block vela_bin_stream"),
        (b"", bytes(16), "goes on after"),
        (b"", block("vela_end_stream"), "goes on after"),
    ],
)
def test_blocks_that_the_backend_refuses(inside, after, problem):
    with pytest.raises(DamagedStream, match=problem):
        Simulator(Stream(compiled(one_sum)).blob(inside) + after)


TOLD_TOO_MUCH = {"name": "told-too-much", "extends": "ethos-u85-256", "memory_mode": "Dedicated_Sram"}
LARGE = {"name": "large", "extends": "told-too-much", "board_memory": {"fast_scratch_bytes": "1 MiB"}}
SRAM_ONLY = {"name": "sram-only", "extends": "ethos-u55-128", "memory_mode": "Sram_Only"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    models = [
        model("npu.py:wide_feature_maps", "told-too-much", "large"),
        model("npu.py:many_weights", "sram-only", "ethos-u55-128", limits={"sram_bytes": "4 KiB"}),
    ]
    return run_suite(
        tmp_path_factory.mktemp("board"),
        models=models,
        targets=[TOLD_TOO_MUCH, LARGE, SRAM_ONLY],
        checks=["outputs"],
        expected=[planted("check_failed", "over_budget")],
    )


def test_a_cache_that_only_vela_was_told_of_fails_until_the_target_states_it(ran):
    failure = ran.failure("wide_feature_maps", target="told-too-much")
    details = json.loads(failure["details"])
    assert (failure["code"], details["limit"], details["new_in"]) == ("board/fast_scratch", 393216, "0.3.0")
    assert f"needs {details['value']:,.0f} bytes" in failure["message"]
    assert "`board_memory.fast_scratch_bytes`" in failure["message"]
    ran.assert_healthy("wide_feature_maps", target="large")
    checks = ran.rows("checks", "wide_feature_maps", name="board")
    assert {row["target"]: row["outcome"] for row in checks} == {"told-too-much": "failed", "large": "passed"}


def test_check_holds_a_file_to_the_board(ran):
    path = ran.case("wide_feature_maps", target="told-too-much")["pte_path"]
    done = etdrift("check", path)
    assert done.returncode == 1 and "393,216" in done.stdout and "`--fast-scratch-bytes`" in done.stdout
    assert etdrift("check", path, "--fast-scratch-bytes", MIB).returncode == 0
    assert etdrift("check", path, "--fast-scratch-bytes", MIB, "--scratch-bytes", KIB).returncode == 1


def test_with_sram_only_the_constants_count_as_sram(ran):
    ran.assert_healthy("many_weights", target="ethos-u55-128")
    case, failure = ran.case("many_weights", target="sram-only"), ran.failure("many_weights")
    assert case["sram_bytes"] > case["flash_bytes"] > 4 * KIB
    assert "the NPU's weights and commands" in failure["message"]
    assert json.loads(failure["details"])["new_in"] == "0.3.0"


@pytest.mark.thorough
def test_a_shipped_program_is_held_to_the_targets_board(ran, tmp_path):
    shutil.copy(ran.case("wide_feature_maps", target="told-too-much")["pte_path"], tmp_path / "shipped.pte")
    no_cache = {"name": "no-cache", "extends": "ethos-u85-512", "memory_mode": "Shared_Sram"}
    entry = model("npu.py:wide_feature_maps", "no-cache", program="shipped.pte")
    shipped = run_suite(tmp_path, models=[entry], targets=[no_cache], checks=["outputs"])
    failures = shipped.rows("findings", "wide_feature_maps", severity="failure")
    messages = {row["code"]: row["message"] for row in failures}
    assert messages.keys() == {"board/accelerator", "out_of_region"}
    assert "runner for Shared_Sram has none" in messages["out_of_region"]
