"""Runs a program with the user's own command: on a board, in QEMU, through adb. No shell is involved."""

import difflib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from etdrift.case import Target
from etdrift.errors import ProgramError
from etdrift.pte.program import Method
from etdrift.runners.fvp.corstone import build_options
from etdrift.runners.semihosting import runner
from etdrift.runners.semihosting.log import Ending, Setting
from etdrift.runners.semihosting.runner import SemihostingRunner, kernels_to_link
from etdrift.support.digests import file_digest

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
TEXTS = ("folder", "program", "data", "output", "method", "command_line")
LISTS = ("inputs", "arguments")  # each becomes several arguments
# Braces around anything less like a placeholder than this are the command's own.
TYPO_SIMILARITY = 0.8


class CommandRunner(SemihostingRunner):
    @classmethod
    def prepare(cls, target: Target) -> Mapping[str, str]:
        first, *rest = target.options["command"]["arguments"]
        for argument in rest:
            _check_placeholders(argument)
        executable = shutil.which(first)
        if executable is None:
            raise ProgramError(
                f"the command {first} is neither on PATH nor an executable file; correct `command:`",
                "command_missing",
            )
        # Such as a script, and the ELF that an emulator is given.
        named = [Path(executable), *(path for path in map(Path, rest) if path.is_absolute())]
        return {f"command {path.name}": found for path in named if (found := _digest(path))}

    def _refuse_early(self, method: Method) -> None:
        used = {name for argument in self.options["arguments"] for name in PLACEHOLDER.findall(argument)}
        if not self._is_first(method) and "method" not in used:
            raise ProgramError(
                f"{method.name} is not the program's first method; give the command its name with {{method}}",
                "not_first_method",
            )
        if self.build.data_path is not None and "data" not in used:
            raise ProgramError(
                "the program's weights are in a .ptd file; give it to the command with {data}",
                "external_data",
            )

    def _execute(self, method: Method, folder: Path) -> tuple[Ending, Setting]:
        lists = {
            "{inputs}": [str(folder / name) for name in runner.input_names(method)],
            "{arguments}": runner.runner_arguments(method),
        }
        texts = {
            "folder": str(folder),
            "program": str(folder / runner.PROGRAM_FILE),
            "data": "" if self.build.data_path is None else str(folder / runner.DATA_FILE),
            "output": str(folder / runner.OUTPUT_BASE),
            "method": method.name,
            "command_line": " ".join(lists["{arguments}"]),
        }
        arguments: list[str] = []
        for argument in self.options["arguments"]:
            filled = PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), argument)
            arguments += lists.get(argument, [filled])
        options = build_options(self.target) if "accelerator" in self.target.options else ""
        setting = Setting("the command", self.options["time_limit"], options, kernels_to_link(method))
        return runner.execute(arguments, folder, setting.time_limit), setting


def _check_placeholders(argument: str) -> None:
    for name in PLACEHOLDER.findall(argument):
        if name in LISTS and argument != f"{{{name}}}":
            raise ProgramError(
                f"{{{name}}} becomes several arguments, so it cannot be part of `{argument}`; "
                "let it stand alone, or use {command_line}",
                "bad_placeholder",
            )
        meant = difflib.get_close_matches(name, TEXTS + LISTS, 1, TYPO_SIMILARITY)
        if meant and meant != [name]:
            raise ProgramError(
                f"the command has no placeholder {{{name}}}; did you mean {{{meant[0]}}}?", "bad_placeholder"
            )


def _digest(path: Path) -> str | None:
    """None for a folder, a device, or a path on the board."""
    try:
        return file_digest(path) if path.is_file() else None
    except OSError:
        return None
