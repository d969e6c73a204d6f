"""A flow run's log, and the state in which it ends."""

import logging
import traceback
from collections.abc import Callable

from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Completed, Failed

from etdrift.errors import EtdriftError
from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.redaction import redact
from etdrift.report.wording import tally
from etdrift.tasks.case import UnsuccessfulError, silence_task_logs


def _is_logged(record: logging.LogRecord) -> bool:
    """Drops the tracebacks of our own errors. Redacts the other records, which Prefect's server stores."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, UnsuccessfulError | EtdriftError):
        return False
    lines = [record.getMessage(), "".join(traceback.format_exception(error)) if error else ""]
    record.msg, record.args, record.exc_info = redact("\n".join(filter(None, lines))), None, None
    return True


def filter_logs() -> None:
    """The filters are never removed, since Prefect logs a served run's failure after the flow has ended."""
    logging.getLogger("prefect.flow_runs").addFilter(_is_logged)
    silence_task_logs()


def verdict(summary: RunSummary) -> State:
    return ending(summary, summary.exit_status(), f"{tally(summary)}. Run {summary.run_id}")


def ending(result: object, exit_status: int, message: str) -> State:
    """The state that stands for a command's exit status."""
    if not exit_status:
        return Completed(message=message, data=result)
    name = "Regressed" if exit_status == 1 else "Incomplete"
    return Failed(name=name, message=message, data=UnsuccessfulError(message, result))


def failure(error: EtdriftError) -> State:
    message = redact(str(error))
    get_run_logger().error(message)
    return Failed(message=message, data=error)


def conclude(body: Callable[[], State]) -> State:
    """Runs a flow's body. Its progress goes to the flow run's log, and our errors show with no traceback."""
    filter_logs()
    logger = logging.getLogger("etdrift")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    outer = logger.handlers
    # A subflow's lines go to its own log, and not to its parent's too.
    logger.handlers = [*(each for each in outer if not isinstance(each, _RunLog)), _RunLog()]
    try:
        return body()
    except EtdriftError as error:
        return failure(error)
    except Exception as error:  # Prefect would store its text with any secret that is in it
        get_run_logger().exception("The run ended with an error that etdrift does not know")
        return Failed(message=redact(repr(error)), data=error)
    finally:
        logger.handlers = outer


class _RunLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._run_logger = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._run_logger.log(record.levelno, record.getMessage())
