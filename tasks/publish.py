"""Puts a run where people look: artifacts in Prefect's UI, and the report of a served run."""

import base64
import logging
import re
from collections.abc import Callable
from functools import partial

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings

from etdrift.history.queries.summary import RunSummary
from etdrift.history.storage.store import Store
from etdrift.pipeline.running import RunOptions
from etdrift.report.markdown import matrix_markdown, summary_markdown
from etdrift.report.wording import failure_groups, store_flag
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)

# When hundreds of cases break at once, the first plots tell the story. The report has them all.
_MOST_PLOTS = 30
# Of each suite. `etdrift report` makes an older one again.
_REPORTS_KEPT = 30


def has_ui() -> bool:
    """False on an embedded server."""
    return get_current_settings().server.ui.enabled


@task(task_run_name="publish", cache_policy=NO_CACHE, persist_result=False)
def publish(summary: RunSummary, options: RunOptions) -> None:
    """The run is in history by now, so nothing here may fail it."""
    store = Store.open(options.store)
    parts: dict[str, Callable[[], None]] = {}
    if has_ui():
        parts["summary"] = partial(_publish_tables, summary, store)
        parts["plots"] = partial(_publish_plots, summary, store)
    if options.trigger in (Trigger.SCHEDULE, Trigger.MANUAL):
        parts["report"] = partial(_write_report, summary, store)
    for name, part in parts.items():
        try:
            part()
        except Exception as error:
            logger.warning("Could not publish the %s: %s", name, error)


def _artifact(summary: RunSummary, name: str, description: str, markdown: str) -> None:
    """Artifacts with one key are versions of each other, night after night."""
    key = re.sub(r"[^a-z0-9]+", "-", f"{summary.run.suite}-{name}".lower()).strip("-")
    create_markdown_artifact(markdown, key, description)


def _publish_tables(summary: RunSummary, store: Store) -> None:
    news = summary_markdown(summary, store_flag(store, elsewhere=True))
    _artifact(summary, "summary", "What is new, and why", news)
    _artifact(summary, "matrix", "Each model on each target", matrix_markdown(summary))


def _publish_plots(summary: RunSummary, store: Store) -> None:
    failed = [case for group in failure_groups(summary) for case in group.cases]
    with_layers = [case for case in failed if case.figures.layers_matched]
    for case in with_layers[:_MOST_PLOTS]:
        from etdrift.report.html.plots import layer_plot_png  # slow to import, and seldom needed

        if png := layer_plot_png(store, summary.run_id, case.key):
            # An image artifact would print its whole URL.
            picture = f"![Error by layer](data:image/png;base64,{base64.b64encode(png).decode()})"
            _artifact(summary, f"layers-{case.key}", "Error by layer", picture)
    if len(with_layers) > _MOST_PLOTS:
        logger.info("Plotted %d of %d failures; `etdrift report` has all", _MOST_PLOTS, len(with_layers))


def _write_report(summary: RunSummary, store: Store) -> None:
    from etdrift.report.html.page import write_report

    folder = store.path / "reports" / summary.run.suite
    folder.mkdir(parents=True, exist_ok=True)
    report, latest = folder / f"{summary.run_id}.html", folder / "latest.html"
    write_report(store, summary.run_id, report, served=True)
    latest.unlink(missing_ok=True)
    for old in sorted(folder.glob("*.html"))[:-_REPORTS_KEPT]:
        old.unlink()
    latest.symlink_to(report.name)
    logger.info("Report: %s", report)
