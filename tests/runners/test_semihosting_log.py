import pytest
from hypothesis import given
from hypothesis import strategies as st

from etdrift.errors import ProgramError
from etdrift.runners.semihosting.log import (
    Ending,
    Setting,
    decode_log,
    find_failure,
    memory_counters,
    npu_counters,
)
from tests.runners.stand_in import faults
from tests.runners.stand_in.faults import line

FVP = Setting("the FVP", 300, "--target=ethos-u55-128", ["aten::add.out"], success_line="Model run: 1")
PMU = """\
NPU delegations: 2 (2.00 per inference)
ethos-u : cycle_cnt : 777 cycles (777.00 per inference)
Inference CPU ratio: ?.?? %
ethosu_pmu_cycle_cntr : 5500123 (5500123.00 per inference)
ethosu_pmu_cntr0 : 40 (40.00 per inference)
ethosu_pmu_cntr1 : 3
ethosu_pmu_cntr2 : 9
Ethos-U PMU Events:[ETHOSU_PMU_SRAM_RD_DATA_BEAT_RECEIVED, ETHOSU_PMU_NPU_IDLE]"""
LATER_PMU = """\
Ethos-U delegate 0 PMU cycles: 400
Ethos-U delegate 1 PMU cycles: 11
Ethos-U IO copy bytes: 96 bytes (96.00 per inference)
Ethos-U NPU 0x20 PMU counter 0 event 35: 12 (overflow: 0)
Ethos-U NPU 0x20 PMU counter 1 event 36: 5 (overflow: 1)"""
MEMORY = """\
model_pte_program_size:     5120 bytes.
input_file_allocator_used: 6144 / 62914560 free: 62908416 ( used: 0 % )
method_allocator_used:     900 / 62914560  free: 62913660 ( used: 0 % )
method_allocator_planned:  512 bytes
temp_allocator:            2097152"""
GOOD = [
    line("I", text)
    for text in [
        "Reading pte model from file program.pte",
        *PMU.split("\n"),
        "Model run: 1",
        *MEMORY.split("\n"),
    ]
]
FAILING = [text for texts in [*faults.FATAL.values(), *faults.SURVIVED.values()] for text in texts]
FAILING = [text for text in FAILING if text not in faults.FATAL["not_semihosting"] and "loaded." not in text]


@pytest.mark.parametrize(
    ("log", "counters"),
    [
        ("", {}),
        ("ethosu_pmu_cycle_cntr : 411", {"npu_cycles": 411}),
        ("ethosu_pmu_cycle_cntr : 0", {}),
        ("ethosu_pmu_cycle_cntr : " + "9" * 5000, {}),
        (
            PMU,
            {
                "npu_cycles": 5500123,
                "npu_delegations": 2,
                "pmu_sram_rd_data_beat_received": 40,
                "pmu_npu_idle": 3,
                "pmu_counter_2": 9,
            },
        ),
        (LATER_PMU, {"npu_cycles": 411, "npu_io_copy_bytes": 96, "pmu_event_35": 12}),
    ],
    ids=["none", "one", "pmu off", "garbled", "all", "later runner"],
)
def test_npu_counters(log: str, counters: dict[str, int]) -> None:
    assert npu_counters(log) == counters


def test_memory_counters() -> None:
    assert memory_counters("\n".join(GOOD)) == {
        "model_pte_program_size": 5120,
        "input_file_allocator_used": 6144,
        "method_allocator_used": 900,
        "method_allocator_planned": 512,
        "temp_allocator": 2097152,
    }


def test_a_good_log_passes_whatever_the_uart_adds() -> None:
    raw = b"Fast Models\r\nEthos-U rev 1\r\n\xff\xfe\r\n" + "\r\n".join(GOOD).encode() + b"\x04"
    assert find_failure(Ending(0, decode_log(raw)), FVP) is None


def test_a_runner_that_prints_its_outputs_as_well_as_writing_them_passes() -> None:
    assert find_failure(Ending(0, "\n".join([*GOOD, "Output[0][0]: (float) 1.0"])), FVP) is None


known_pieces = st.sampled_from([text.encode() for text in [*GOOD, *FAILING, *LATER_PMU.split("\n")]])
cut_pieces = st.builds(lambda piece, end: piece[:end], known_pieces, st.integers(0, 120))
separators = st.sampled_from([b"\n", b"\r\n", b"{0}", b"9" * 30, b"\x1b[2J"])
logs = st.lists(st.binary(max_size=40) | known_pieces | cut_pieces | separators).map(b"".join)


@given(logs, st.integers(-64, 255), st.booleans())
def test_any_bytes_give_a_result_or_a_clear_error(raw: bytes, status: int, timed_out: bool) -> None:
    log = decode_log(raw)
    failure = find_failure(Ending(status, log, timed_out), FVP)

    if failure is None:
        assert status == 0 and not timed_out and "Model run: 1" in log
    else:
        assert isinstance(failure, ProgramError) and failure.code
        assert str(failure).startswith("the FVP ") and str(failure).isprintable() and len(str(failure)) < 700
    assert all(0 <= count < 2**63 for count in (npu_counters(log) | memory_counters(log)).values())


@given(st.sampled_from(FAILING), st.integers(0, len(GOOD)), st.sampled_from(["\n", "\r\n"]))
def test_a_failure_line_anywhere_fails_a_good_run(failing: str, position: int, newline: str) -> None:
    raw = newline.join([*GOOD[:position], failing, *GOOD[position:]]).encode()
    assert find_failure(Ending(0, decode_log(raw)), FVP) is not None
