"""Turns a suite's target into what a worker lowers for."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from etdrift.case import Command, Fvp, Quantization, Target, Vela
from etdrift.runners.cores import THIS_CPU
from etdrift.runners.table import NATIVE
from etdrift.suite import references
from etdrift.suite.fields import EntryError
from etdrift.suite.inheritance import CONFIGS, Lineage, lineages, merged_options
from etdrift.suite.rules import conflicts
from etdrift.suite.schema import CommandEntry, FvpEntry, TargetEntry
from etdrift.support.digests import digest

TOOLCHAIN_PLACEHOLDER = "{toolchain}"
# These decide whether a case is given up, never what it computes.
_ONLY_JUDGE = ("time_limit", "file_pool_bytes")
# A runner has files of these kinds in its own folder, which one beside the suite must not displace.
_RUNNER_SUFFIXES = (".pte", ".ptd", ".bin")


def resolve_targets(lineage: Lineage, folder: Path, model_quantize: str | None = None) -> list[Target]:
    """One for each of its cores. `{toolchain}` is still in their paths: see `for_toolchain`."""
    for entry, at in zip(lineage.own, lineage.locations, strict=True):
        if entry.quantize and entry.quantization:
            raise EntryError((*at, "quantize"), "takes the place of `quantization`; keep one of the two")
    override = {"quantize": model_quantize} if model_quantize else {}
    entry = TargetEntry.model_validate({"name": lineage.name, **merged_options(lineage.entries), **override})
    for key, problem in conflicts(entry):
        raise EntryError(lineage.at(key), problem)
    assert entry.backend
    quantization = None
    if (options := entry.quantization) and not entry.quantize:
        given = Quantization(**options.model_dump())
        quantization = replace(given, skip=tuple(options.skip), int16=tuple(options.int16))
    target = Target(
        name=entry.name,
        backend=entry.backend,
        half=entry.half,
        quantization=quantization,
        quantize=references.recipe(folder, entry.quantize or "none", lineage.at("quantize")),
        io=entry.io,
        passes=tuple(references.code_ref(folder, text, lineage.at("passes")) for text in entry.passes),
        partitioner=entry.partitioner,
        lower=references.code_ref(folder, entry.lower, lineage.at("lower")) if entry.lower else None,
        initialize_buffers=entry.initialize_buffers,
        check_ir_validity=entry.check_ir_validity,
        tosa_spec=entry.tosa_spec,
        vela=_vela(entry, lineage, folder),
        fvp=_fvp(entry.fvp, folder) if entry.fvp else None,
        command=_command(entry.command, lineage, folder) if entry.command else None,
        runner=entry.runner,
        runtime=entry.runtime,
    )

    def on(cpu: str | None) -> Target:
        named = replace(target, name=f"{entry.name}@{cpu}", group=entry.name) if entry.cpu[1:] else target
        identity = _identity(lineage, merged_options(lineage.own) | override, folder, cpu)
        if cpu == THIS_CPU:
            return replace(named, runner=NATIVE.name, identity=identity)
        return replace(named, cpu=cpu, identity=identity)

    return list(map(on, entry.cpu)) or [on(None)]


def built_in_target(name: str) -> Target:
    return resolve_targets(lineages([TargetEntry(name=name)])[0], CONFIGS)[0]


def for_toolchain(target: Target, toolchain: str) -> Target:
    def filled(text: str) -> str:
        return text.replace(TOOLCHAIN_PLACEHOLDER, toolchain)

    if fvp := target.fvp:
        executable = fvp.executable and filled(fvp.executable)
        return replace(target, fvp=replace(fvp, elf=Path(filled(str(fvp.elf))), executable=executable))
    if command := target.command:
        return replace(target, command=replace(command, arguments=tuple(map(filled, command.arguments))))
    return target


def _vela(entry: TargetEntry, lineage: Lineage, folder: Path) -> Vela | None:
    if not (entry.accelerator and entry.system_config and entry.memory_mode):
        return None
    at = lineage.at("vela_config")
    config = references.existing(folder, entry.vela_config, at) if entry.vela_config else None
    return Vela(entry.accelerator, entry.system_config, entry.memory_mode, tuple(entry.vela_flags), config)


def _fvp(entry: FvpEntry, folder: Path) -> Fvp:
    assert entry.elf
    executable = entry.executable
    if executable and ("/" in executable or references.is_file(folder / executable)):
        executable = str(references.absolute(folder, executable))
    elf = references.absolute(folder, entry.elf)
    return Fvp(elf, executable, entry.fast, entry.time_limit, entry.file_pool_bytes)


def _command(entry: CommandEntry, lineage: Lineage, folder: Path) -> Command:
    """The command runs in another folder, so the files that it names beside the suite become absolute."""

    def located(argument: str) -> str:
        path = references.absolute(folder, argument)
        per_toolchain = TOOLCHAIN_PLACEHOLDER in argument and argument.startswith(("./", "../", "~/"))
        beside = references.is_file(path) and path.suffix not in _RUNNER_SUFFIXES
        return str(path) if per_toolchain or beside else argument

    assert entry.arguments
    program, *rest = entry.arguments
    if " " in program and not rest and not references.is_file(references.absolute(folder, program)):
        raise EntryError(lineage.at("command"), "no shell splits this; write a list of arguments")
    if "/" in program and TOOLCHAIN_PLACEHOLDER in program:
        program = str(references.absolute(folder, program))
    elif "/" in program and "{" not in program:
        program = str(references.existing(folder, program, lineage.at("command")))
    return Command(tuple(map(located, [program, *rest])), entry.time_limit)


def _identity(lineage: Lineage, written: dict[str, Any], folder: Path, cpu: str | None) -> str:
    """History depends on this: a change to it starts a new series for every user."""

    def spelled(text: str) -> str:
        return "none" if text.lower() == "none" else os.path.normpath(text).removeprefix(f"{folder}/")

    for key in ("runner", "runtime", "check_ir_validity"):  # these are no other program
        written.pop(key, None)
    written["cpu"] = [cpu] if cpu else []  # so that adding a core leaves the others their series
    for key in written.keys() & {"fvp", "command"}:
        written[key] = {name: value for name, value in written[key].items() if name not in _ONLY_JUDGE}
    for key in written.keys() & {"quantize", "lower", "vela_config"}:
        written[key] = spelled(written[key])
    for key in written.get("fvp", {}).keys() & {"elf", "executable"}:
        written["fvp"][key] = spelled(written["fvp"][key])
    written["passes"] = [spelled(text) for text in written.get("passes", ())]
    options = {key: value for key, value in written.items() if value not in ([], {}) or key == "quantization"}
    return digest(lineage.built_in[-1].name if lineage.built_in else "", json.dumps(options, sort_keys=True))
