"""The `etdrift` command.

Only the module of the command that was asked for is imported. A command imports what is heavy inside its
function, so that `--help` is quick too.
"""

import atexit
import gc
import logging
import sys
import traceback
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from etdrift import __version__
from etdrift.errors import EtdriftError
from etdrift.history.storage.redaction import redact

# The commands of each module here. Each is a function or, if it has subcommands, a Typer.
_MODULES = {
    "run": ("run", "serve"),
    "hunt": ("hunt",),
    "queries": ("show", "report", "sql", "trend", "diff"),
    "investigation": ("repro", "advise", "bisect", "backfill"),
    "export": ("export",),
    "maintenance": ("accept", "prune", "drop"),
    "files": ("check", "inspect"),
    "machine": ("init", "doctor", "runners", "toolchains"),
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}
# These spend most of their short time on imports, so the garbage collector would only slow them down.
_BRIEF = ("show", "sql", "trend")


def create_app(commands: Iterable[str] = _COMMANDS) -> typer.Typer:
    # Plain help: the rich one shows a value, `<bool>`, after each flag that takes none.
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_options)
    for name in commands:
        command = getattr(import_module(f"etdrift.cli.{_COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"etdrift {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Finds where and since when ExecuTorch computes other numbers than PyTorch."""


class _WithoutSecrets(logging.Formatter):
    """In CI or under a service manager, stderr is a log that others read."""

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def _show_progress() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_WithoutSecrets())
    logger = logging.getLogger("etdrift")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def main() -> None:
    _show_progress()
    named = [name for name in sys.argv[1:2] if name in _COMMANDS]
    if named and named[0] in _BRIEF:
        gc.disable()
    atexit.register(gc.freeze)  # skips the slow search for reference cycles that Python makes at exit
    try:
        create_app(named or _COMMANDS)(prog_name="etdrift")
    except EtdriftError as error:
        _end(f"etdrift: {error}", error.exit_status)
    except OSError as error:  # such as a full temporary folder
        _end(f"etdrift: {error}", EtdriftError.exit_status)
    except Exception:  # Python would exit with 1, which says that a case failed
        _end(traceback.format_exc().rstrip(), EtdriftError.exit_status)


def _end(message: str, exit_status: int) -> NoReturn:
    print(redact(message), file=sys.stderr)
    sys.exit(exit_status)
