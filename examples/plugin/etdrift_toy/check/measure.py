from etdrift.plugin.toolchain import ProgramRun


def memory_needed(run: ProgramRun) -> dict[str, int]:
    calls = (outputs for samples in run.outputs.values() for outputs in samples)
    return {
        "program": run.program_path.stat().st_size,
        "outputs": max(sum(output.nbytes for output in outputs) for outputs in calls),
    }
