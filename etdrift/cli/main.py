"""The `etdrift` command.

Only the command that was asked for is imported. Each imports what is heavy inside its function, so that
`--help` is quick too.
"""

import atexit
import gc
import logging
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from etdrift import __version__
from etdrift.errors import EtdriftError
from etdrift.history.storage.redaction import redact

# Each is a module here, with a function of its name or, for a group, an `app`.
_COMMANDS = (
    *("run", "serve", "init", "show", "report", "sql", "doctor", "trend", "diff", "repro", "advise"),
    *("bisect", "backfill", "accept", "prune", "drop", "check", "inspect", "runners", "toolchains"),
)
# They are over in a moment, and most of that is imports, which leave nothing to collect.
_BRIEF = ("show", "sql", "trend")


def create_app(commands: Sequence[str] = _COMMANDS) -> typer.Typer:
    # Plain help: the rich one shows a value, `<bool>`, after each flag that takes none.
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_options)
    for name in commands:
        module = import_module(f"etdrift.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(getattr(module, name))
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
    atexit.register(gc.freeze)  # or Python searches everything for cycles on its way out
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
