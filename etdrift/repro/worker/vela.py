"""Saves what Vela's maintainers need to see a fault of theirs. It takes nothing of ExecuTorch to rerun."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from etdrift.backends.ethos_u.vela import VelaCompilation
from etdrift.compare.metrics import Array
from etdrift.errors import NotSimulatedError, StreamError
from etdrift.ethos_u import Simulator
from etdrift.pte.streams import stream_errors
from etdrift.runners.base import Build


def faulty_stream(build: Build) -> tuple[VelaCompilation, str] | None:
    """The first that Vela complained of, or that is wrong whatever its inputs."""
    for partition, compilation in enumerate(build.vela.values()):
        faults = [f"Vela prints `{error}`, and ends with status 0" for error in compilation.errors]
        try:
            with stream_errors(partition):
                Simulator(compilation.blob, compilation.cache_bytes).check()
        except StreamError as error:
            faults.append(str(error))
        except NotSimulatedError:
            pass
        if faults:
            return compilation, "; ".join(faults)
    return None


def save(folder: Path, compilation: VelaCompilation, **arrays: Sequence[Array]) -> None:
    (folder / "partition.tosa").write_bytes(compilation.tosa)
    (folder / "partition.blob").write_bytes(compilation.blob)
    (folder / "flags.txt").write_text("\n".join(compilation.flags) + "\n", encoding="utf-8")
    for name, values in arrays.items():
        for index, array in enumerate(values):
            np.save(folder / f"{name}_{index}.npy", array)
