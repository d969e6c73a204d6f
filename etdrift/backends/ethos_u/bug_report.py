"""A report for Vela's maintainers, for a command stream that differs from its TOSA.

It takes nothing of ExecuTorch to rerun.
"""

import shlex
from pathlib import Path

import numpy as np

from etdrift.backends.ethos_u.reports import VelaCompilation
from etdrift.checks.outputs.declared import check_declared_outputs
from etdrift.checks.simulation.measure import find_disagreement
from etdrift.errors import NotSimulatedError, StreamError
from etdrift.ethos_u import Simulator
from etdrift.pte.streams import stream_errors
from etdrift.runners.base import Build
from etdrift.worker.graphs import delegate_calls
from etdrift.worker.session import Session

_FILES = {
    "partition.tosa": "what Vela was given",
    "flags.txt": "its flags, one on each line",
    "partition.blob": "what it made, as ExecuTorch packs it, with the command stream and the weights",
    "input_*.npy": "the inputs",
    "reference_*.npy": "the TOSA reference model's results for them",
    "simulated_*.npy": "the command stream's, in etdrift's simulation",
}


def write_report(session: Session, report: Path, versions: str) -> str | None:
    """After `lower`. Saves the evidence beside `report`, and says what is wrong, if anything still is."""
    folder = report.parent
    if faulty := _faulty_stream(session.build):
        compilation, fault = faulty
    elif found := find_disagreement(session):
        compilation = session.build.vela[found.run.blob]
        fault = f"{found.comparison.name} is not the TOSA reference model's: {found.comparison.form}"
        arrays = {"input": found.run.inputs, "reference": found.expected, "simulated": found.run.outputs}
        for name, values in arrays.items():
            for index, array in enumerate(values):
                np.save(folder / f"{name}_{index}.npy", array)
    else:
        return None
    (folder / "partition.tosa").write_bytes(compilation.tosa)
    (folder / "partition.blob").write_bytes(compilation.blob)
    (folder / "flags.txt").write_text("\n".join(compilation.flags) + "\n", encoding="utf-8")
    command = ["vela", "partition.tosa", *compilation.flags, "--verbose-register-command-stream"]
    paragraphs = [
        "# A command stream does not do what its TOSA graph says",
        f"{fault[0].upper()}{fault[1:]}.",
        f"Versions: {versions}.",
        f"```sh\n{shlex.join(command)}\n```",
        "\n".join(f"- `{name}`: {meaning}" for name, meaning in _FILES.items() if any(folder.glob(name))),
        "The stream was executed by a simulation in NumPy, which can be wrong too. "
        "An FVP or a board would settle it.",
    ]
    report.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    return fault


def _faulty_stream(build: Build) -> tuple[VelaCompilation, str] | None:
    """The first compilation that Vela complained of, or whose stream is wrong whatever its inputs."""
    for partition, compilation in enumerate(build.vela.values()):
        faults = [f"Vela prints `{error}`, and ends with status 0" for error in compilation.errors]
        try:
            with stream_errors(partition):
                Simulator(compilation.blob, compilation.fast_scratch_bytes).check()
        except StreamError as error:
            faults.append(str(error))
        except NotSimulatedError:
            pass
        if faults:
            return compilation, "; ".join(faults)
    for graph in build.graphs.values():
        for _, lowered in delegate_calls(graph.graph_module):
            compiled = build.vela.get(bytes(lowered.processed_bytes))
            if compiled and (fault := check_declared_outputs(lowered, compiled.tosa)):
                return compiled, fault
    return None
