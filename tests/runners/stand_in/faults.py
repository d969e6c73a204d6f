"""What a runner, its driver or the FVP prints for each fault."""


def line(level: str, text: str) -> str:
    return f"{level} [executorch:arm_executor_runner.cpp:1 main()] {text}"


FAILED_CHECK = line("F", "In function CheckOk(), assert failed: hasValue_")
LOAD_FAILED = line("I", "Loading of method forward failed with status 0x14")
RUN_FAILED = line("F", "In function run(), assert failed (ok): Execution of method forward failed with 0x23")
TIME_LIMIT = "Info: Simulation is stopping. Reason: CPU time has been exceeded."
HARD_FAULT = "Hard fault. irq=3, pc=0x10004e2a, lr=0x10003f01, xpsr=0x61000000, sp=0x3007fe10\n  cfsr=0x8200"
TIMING_ADAPTER = [
    "E: Failed to initialize timing-adapter #0",
    "[critical][main@0][10 ns] Timing adapter has no effect if option --fast/-F is enabled",
]
U55_DATA_TYPE = "[critical][main@0][2040 ns] Op=4: Invalid data type, ifm=5 ofm=1"

# After these the run stops, and the FVP still exits with status 0.
FATAL = {
    "failed_check": [FAILED_CHECK],
    "c_assertion": ["Assertion `dev != NULL' failed."],
    "hard_fault": [HARD_FAULT, TIME_LIMIT],
    "time_limit": [TIME_LIMIT],
    "load_failed": [LOAD_FAILED, line("I", "Method 'forward' loaded."), FAILED_CHECK],
    "npu_job": [line("E", "Ethos-U invocation failed error (-1)"), RUN_FAILED],
    "shram_size": ["E: NPU config mismatch; npu.shram_size=24 optimizer.shram_size=16", RUN_FAILED],
    "method_pool": [
        line("E", "Memory allocation failed: 4096B requested (adjusted for alignment), 12B available"),
        FAILED_CHECK,
    ],
    "scratch_pool": [
        line(
            "E", "Memory allocation failed: 3000000B requested (adjusted for alignment), 2097152B available"
        ),
        line("E", "Failed to allocate scratch buffer of 3000000 bytes from temp_allocator"),
        RUN_FAILED,
    ],
    "file_pool": [line("F", "Failed to allocate input file size:70000000")],
    "input_size": [line("E", "input size (12) and tensor size (16) mismatch!"), FAILED_CHECK],
    "input_count": [line("F", "In function f(), assert failed (n): Wrong number of inputs allocated")],
    "input_file": [line("F", "Could not open file i0.bin (errno: 2) for reading, exiting!")],
    "not_semihosting": ["Output[0][0]: (float) 1.000000", line("I", "Model run: 1"), "\x04EXITTHESIM"],
    "silence": [],
}

# After these the run goes on to write its outputs and to log its success.
SURVIVED = {
    "runtime_error": [line("E", "Tensor dim order is not supported")],
    "driver_error": ["E: Failed to flush the data cache"],
    "npu_complaint": ["[critical][main@0][2040 ns] Illegal weight stream"],
    "timing_adapter": TIMING_ADAPTER,
    "u55_data_type": [U55_DATA_TYPE],
}
