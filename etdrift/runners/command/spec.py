"""A command of the user's own: for a board, an emulator or adb."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from etdrift.registry.discovery import Conflict, Locate
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.suite import references
from etdrift.suite.fields import EntryError, Many, Seconds, Section, Text
from etdrift.suite.references import TOOLCHAIN_PLACEHOLDER

# A runner has files of these kinds in its own folder, which one beside the suite must not displace.
_RUNNER_SUFFIXES = (".pte", ".ptd", ".bin")


class CommandEntry(Section):
    """Runs the program with a command of your own. No shell is involved."""

    shorthand = "arguments"
    shorthand_schema: ClassVar = {"type": ["string", "array"], "items": {"type": ["string", "number"]}}

    arguments: Annotated[Many[Text], Field(min_length=1)] | None = None
    """The command and its arguments, which may hold placeholders such as `{program}`."""
    time_limit: Seconds = 300
    """Seconds for one execution."""


def _rules(target: Any) -> Iterator[Conflict]:
    if not target.command.arguments:
        yield "command", "needs `arguments`"


def _resolve(values: dict[str, Any], folder: Path, at: Locate) -> dict[str, Any]:
    """The command runs in another folder, so the files that it names beside the suite become absolute."""

    def located(argument: str) -> str:
        path = references.absolute(folder, argument)
        per_toolchain = TOOLCHAIN_PLACEHOLDER in argument and argument.startswith(("./", "../", "~/"))
        beside = references.is_file(path) and path.suffix not in _RUNNER_SUFFIXES
        return str(path) if per_toolchain or beside else argument

    program, *rest = values["command"]["arguments"]
    if " " in program and not rest and not references.is_file(references.absolute(folder, program)):
        raise EntryError(at("command"), "no shell splits this; write a list of arguments")
    if "/" in program and TOOLCHAIN_PLACEHOLDER in program:
        program = str(references.absolute(folder, program))
    elif "/" in program and "{" not in program:
        program = str(references.existing(folder, program, at("command")))
    return {"command": values["command"] | {"arguments": list(map(located, [program, *rest]))}}


SPEC = RunnerSpec(
    name="command",
    implementation="etdrift.runners.command.runner:CommandRunner",
    options=CommandEntry,
    rules=_rules,
    resolve=_resolve,
    outside_series=("command.time_limit",),
    key="command",
    headline="run by your command",
    capabilities=(Capability.EXTERNAL, Capability.COUNTERS, Capability.ONE_AT_A_TIME),
)
