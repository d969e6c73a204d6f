"""A report for Vela's maintainers, for a fault that lies between a right TOSA and its command stream."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from etdrift.case import Case
from etdrift.pipeline.attempt import Attempt
from etdrift.protocol import REPRO
from etdrift.repro.drafts import REPORT

_FILES = {
    "partition.tosa": "what Vela was given",
    "flags.txt": "its flags, one on each line",
    "partition.blob": "what it made, as ExecuTorch packs it, with the command stream and the weights",
    "input_*.npy": "the inputs",
    "reference_*.npy": "the TOSA reference model's results for them",
    "simulated_*.npy": "the command stream's, in etdrift's simulation",
}


@dataclass(frozen=True)
class VelaReport:
    case: Case
    folder: Path
    fault: str | None  # None when it did not show again

    @property
    def shown(self) -> bool:
        return self.fault is not None


def write_vela_report(attempt: Attempt, folder: Path) -> str | None:
    with attempt.start_child(1) as child:
        worker = attempt.open(REPRO, child, 1)
        worker.load()
        worker.export()
        worker.quantize()
        worker.lower()
        fault = worker.draft_for_vela(folder)
    if fault is None:
        return None
    packages = attempt.result.toolchain.packages if attempt.result.toolchain else {}
    versions = ", ".join(
        f"{name} {packages[name]}"
        for name in ("ethos-u-vela", "tosa-tools", "executorch")
        if name in packages
    )
    flags = (folder / "flags.txt").read_text(encoding="utf-8").splitlines()
    lines = [
        "# Vela compiles a TOSA graph to a wrong command stream",
        f"{fault[0].upper()}{fault[1:]}.",
        f"Versions: {versions}.",
        f"```sh\n{shlex.join(['vela', 'partition.tosa', *flags, '--verbose-register-command-stream'])}\n```",
        "\n".join(f"- `{name}`: {meaning}" for name, meaning in _FILES.items() if any(folder.glob(name))),
        "The stream was executed by a simulation in NumPy, and not on an FVP or a board.",
    ]
    (folder / REPORT).write_text("\n\n".join(lines) + "\n", encoding="utf-8")
    return fault
