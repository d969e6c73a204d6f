"""The `etdrift` command.

Command modules import what is heavy inside their function, so that `--help` and `sql` start quickly.
"""

import logging
import sys
import traceback
from typing import Annotated, NoReturn

import typer

from etdrift import __version__
from etdrift.cli import (
    accept,
    advise,
    backfill,
    bisect,
    check,
    diff,
    doctor,
    drop,
    init,
    inspect,
    prune,
    report,
    repro,
    run,
    runners,
    serve,
    show,
    sql,
    toolchains,
    trend,
)
from etdrift.errors import EtdriftError
from etdrift.history.storage.redaction import redact

# Plain help: the rich one shows a value, `<bool>`, after each flag that takes none.
app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("run")(run.run)
app.command("serve")(serve.serve)
app.command("init")(init.init)
app.command("show")(show.show)
app.command("report")(report.report)
app.command("sql")(sql.sql)
app.command("doctor")(doctor.doctor)
app.command("trend")(trend.trend)
app.command("diff")(diff.diff)
app.command("repro")(repro.repro)
app.command("advise")(advise.advise)
app.command("bisect")(bisect.bisect)
app.command("backfill")(backfill.backfill)
app.command("accept")(accept.accept)
app.command("prune")(prune.prune)
app.command("drop")(drop.drop)
app.command("check")(check.check)
app.command("inspect")(inspect.inspect)
app.add_typer(runners.app, name="runners")
app.add_typer(toolchains.app, name="toolchains")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"etdrift {__version__}")
        raise typer.Exit


@app.callback()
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
    try:
        app(prog_name="etdrift")
    except EtdriftError as error:
        _end(f"etdrift: {error}", error.exit_status)
    except OSError as error:  # such as a full temporary folder
        _end(f"etdrift: {error}", EtdriftError.exit_status)
    except Exception:  # Python would exit with 1, which says that a case failed
        _end(traceback.format_exc().rstrip(), EtdriftError.exit_status)


def _end(message: str, exit_status: int) -> NoReturn:
    print(redact(message), file=sys.stderr)
    sys.exit(exit_status)
