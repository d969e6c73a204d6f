"""The digests by which `run --changed` knows that a case would give what it gave before."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from etdrift.compare.measurements import Metrics
from etdrift.errors import EtdriftError
from etdrift.history.storage.definitions import to_json
from etdrift.pipeline.attempt import Attempt
from etdrift.registry.plugins import plugin_causes
from etdrift.registry.runners import Capability, runner_of
from etdrift.results import ToolchainFacts
from etdrift.support.digests import digest, etdrift_digest, folder_digest

# The variables that the compilers, the runtime and the libraries under them read.
_COMPILER_SETTINGS = ("ET_", "EXECUTORCH", "FLATC", "XNN", "TOSA", "VELA", "ETHOS", "MODEL_CONVERTER")
_LIBRARY_SETTINGS = ("VK_", "VMEL_", "QEMU_", "TORCH", "PYTORCH", "ATEN_", "ONEDNN", "DNNL", "MKL_", "LD_")
_SETTINGS = _COMPILER_SETTINGS + _LIBRARY_SETTINGS


def surroundings(toolchain: ToolchainFacts) -> str | None:
    """Of the toolchain and of etdrift, by content, since people patch an installed package.

    None for a checkout, whose compiled parts may be of any age.
    """
    if toolchain.commit:
        return None
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    files = folder_digest((*toolchain.folders, *toolchain.other_folders))
    installed = ascii((toolchain.python_version, sorted(toolchain.packages.items()), variables))
    return digest(installed, files, etdrift_digest())


class Fingerprints:
    """A case has two digests, and has not changed if either is the same as before.

    The first is known after export, and only if none of the user's code has a part in the later steps. The
    second is of what those steps made, so it needs no guess at what that code reads.
    """

    def __init__(self, attempt: Attempt, around: str | None) -> None:
        """`attempt` is exported."""
        self._attempt, self._around = attempt, around
        self._worker = attempt.untimed(attempt.child)
        self._causes = sorted(attempt.result.causes.items())
        self._loaded_code: str | None = None
        self._build: str | None = None
        # A device may change unseen, and a plug-in may read any file as it builds or runs.
        external = runner_of(attempt.case.target).has(Capability.EXTERNAL)
        self._in_doubt = external or bool(plugin_causes(attempt.case)) or not (attempt.fingerprint and around)
        if not self._in_doubt:
            with suppress(EtdriftError):
                self._loaded_code = self._worker.loaded_code()

    def note_build(self) -> None:
        if not self._in_doubt:
            with suppress(EtdriftError):
                if (reference := self._worker.reference_digest()) is not None:
                    stages = (each.digest for each in self._attempt.built.stages)
                    self._build = digest(reference, *stages, self._attempt.result.build_digest or "")

    def match(self, before: str | None) -> bool:
        """Whether the steps so far show that the case is the one that had the fingerprint `before`."""
        if self._in_doubt or not before:
            return False
        metrics = None
        if self._build and self._attempt.case.model.metric:
            with suppress(EtdriftError):  # a metric's code can be judged only by what it gives
                self._worker.run(1)
                metrics = self._worker.match_outputs().metrics
        return any(each in before.split() for each in self._digests(metrics))

    def kept_builds(self, folder: Path) -> Path | None:
        """How the paths of the case's kept tapped programs begin. Call it after `note_build`.

        The name has a digest of everything that those programs depend on, so a stale one is never found.
        Gives None if that cannot be known, as when a pass of the user's helps to build them.
        """
        case = self._attempt.case
        if not (self._loaded_code and self._build):
            return None
        source = digest(self._settings(), self._loaded_code, self._build)
        return folder / f"{digest(case.suite, *case.key)[:16]}-{source[:32]}"

    def at_end(self) -> str | None:
        """The fingerprint to store."""
        outputs = getattr(self._attempt, "outputs", None)
        return " ".join(self._digests(outputs and outputs.metrics)) or None

    def _digests(self, metrics: Metrics | None) -> Iterator[str]:
        metric = self._attempt.case.model.metric
        if self._loaded_code:
            yield digest(self._settings(), self._loaded_code)
        if self._build and (metrics or not metric):
            yield digest(self._settings(), self._build, ascii(metric and metrics))

    def _settings(self) -> str:
        attempt, case = self._attempt, self._attempt.case
        # A gate may have another name, and its checkout another place.
        model, target = replace(case.model, tags=()), replace(case.target, launch=None)
        definition = to_json(replace(case, suite="", folder=Path(), model=model, target=target))
        definition = definition.replace(json.dumps(f"{case.folder}/")[:-1], '"')
        machine = attempt.result.machine.cpu_model, attempt.result.machine.cpu_flags
        facts = attempt.fingerprint, self._around, attempt.result.identity, self._causes, machine
        return digest(definition, ascii(facts))
