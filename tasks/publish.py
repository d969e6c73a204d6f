"""Puts a run where people look: artifacts in Prefect's UI, and the site of a served store."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from uuid import UUID

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from etdrift.case import CaseKey
from etdrift.history.queries.summary import RunSummary, read_flow_run
from etdrift.history.storage.store import Store
from etdrift.pipeline.served_site import update_site
from etdrift.pipeline.suite_run import RunOptions
from etdrift.tasks.artifacts import Artifacts
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)


def has_ui() -> bool:
    """False on an embedded server."""
    return get_current_settings().server.ui.enabled


@task(task_run_name="publish", cache_policy=NO_CACHE, persist_result=False)
def publish(summary: RunSummary, options: RunOptions, case_tasks: Mapping[CaseKey, UUID]) -> None:
    store = Store.open(options.store)
    artifacts = Artifacts(summary, store, case_tasks)
    if has_ui():
        _try("summary", artifacts.tables)
    if options.trigger in (Trigger.SCHEDULE, Trigger.MANUAL):
        _try("site", partial(update_site, store, summary.run))
    if has_ui():
        _try("plots", artifacts.trends, artifacts.failures)


def publish_unfinished(options: RunOptions, case_tasks: Mapping[CaseKey, UUID]) -> None:
    """Publishes what a stopped run had finished. Prefect kills it in half a minute, so there are no plots."""

    def tables() -> None:
        store = Store.open(options.store)
        if flow_run.id and (summary := read_flow_run(store, flow_run.id)):
            artifacts = Artifacts(summary, store, case_tasks)
            artifacts.tables()
            artifacts.failures(plots=False)

    if has_ui():
        _try("summary", tables)


def _try(name: str, *steps: Callable[[], None]) -> None:
    """A step that fails is only a warning, since the run is in history by now."""
    try:
        for step in steps:
            step()
    except Exception as error:
        logger.warning("Could not publish the %s: %s", name, error)
