"""Tells people of a run: by artifacts in Prefect's UI, the served site, and Prefect's notification blocks."""

import asyncio
import base64
import inspect
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from uuid import UUID

from prefect import get_client, task
from prefect.artifacts import MarkdownArtifact
from prefect.blocks import notifications  # noqa: F401 (registers the blocks' classes)
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect.utilities.urls import url_for

from etdrift.case import CaseKey
from etdrift.history.queries.case_details import timelines_up_to
from etdrift.history.queries.summary import CaseSummary, RunSummary, summarize_run
from etdrift.history.queries.timelines import Timeline
from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.hunts.result import Hunt, hunt_markdown
from etdrift.pipeline.delivery import DELIVERY_SECONDS, DeliveryError, Notifier
from etdrift.pipeline.served_site import site_links, update_site
from etdrift.pipeline.suite_run import RunOptions
from etdrift.report import wording
from etdrift.report.html.plots import figure_plot_png, layer_plot_png
from etdrift.report.markdown import case_markdown, matrix_markdown, summary_markdown, text_table, trend_table
from etdrift.report.notification import Notification
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)

# When hundreds of cases break at once, the first ones tell the story. The report has them all.
_MOST_PLOTTED = 30
_MOST_CASES = 100
_DAYS = 90


def has_ui() -> bool:
    """False on an embedded server."""
    return get_current_settings().server.ui.enabled


@task(task_run_name="publish", cache_policy=NO_CACHE, persist_result=False)
def publish(summary: RunSummary, options: RunOptions, case_tasks: Mapping[CaseKey, UUID]) -> None:
    store = Store.open(options.store)
    if has_ui():
        with _warning_on_failure("summary"):
            _Artifacts(summary, store, case_tasks).tables()
    if options.trigger in (Trigger.SCHEDULE, Trigger.MANUAL):
        with _warning_on_failure("site"):
            update_site(store, summary.run)
    if has_ui():
        with _warning_on_failure("plots"):
            artifacts = _Artifacts(summary, store, case_tasks)
            artifacts.trends()
            artifacts.failures()


def publish_hunt(hunt: Hunt) -> None:
    if has_ui():
        with _warning_on_failure("summary"):
            MarkdownArtifact(
                markdown=hunt_markdown(hunt), description="The faults that the hunt saw"
            ).create()


def publish_unfinished(options: RunOptions, case_tasks: Mapping[CaseKey, UUID]) -> None:
    """Publishes what a stopped run had finished. Prefect kills it in half a minute, so there are no plots."""
    with _warning_on_failure("summary"):
        if not has_ui():
            return
        with reading(store := Store.open(options.store)) as database:
            run = next((each for each in list_runs(database) if each.flow_run_id == flow_run.id), None)
            if not run:
                return
            artifacts = _Artifacts(summarize_run(database, run), store, case_tasks)
        artifacts.tables()
        artifacts.failures(plots=False)


@contextmanager
def _warning_on_failure(what: str) -> Iterator[None]:
    """The run is in history by now, so nothing here may fail it."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not publish the %s: %s", what, error)


class _Artifacts:
    def __init__(self, summary: RunSummary, store: Store, case_tasks: Mapping[CaseKey, UUID]) -> None:
        self.summary, self.store, self.case_tasks = summary, store, case_tasks
        self._site = site_links(store.path, from_the_ui=True)
        self._store_flag = wording.store_flag(store, elsewhere=True)
        self._first_cases = wording.cases_by_urgency(summary)[:_MOST_CASES]

    def tables(self) -> None:
        """The summary and the matrix. On a retry, this first deletes the earlier try's artifacts."""
        if flow_run.run_count > 1:
            wanted = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run.id]}})
            with get_client(sync_client=True) as client:
                for artifact in client.read_artifacts(artifact_filter=wanted):
                    client.delete_artifact(artifact.id)
        self._create(
            "summary", "What is new, and why", summary_markdown(self.summary, self._store_flag, self._site)
        )
        matrix = "\n".join([matrix_markdown(self.summary), *_not_run_tables(self.summary.not_run)])
        self._create("matrix", "Each model on each target", matrix)

    def trends(self) -> None:
        if self._lines:
            self._create(
                "trends", "Figures over the nights", trend_table(list(self._lines.values()), self._site)
            )

    def failures(self, *, plots: bool = True) -> None:
        """One artifact for each failed case, attached to the task that ran it."""
        failed = [case for case in self._first_cases if case.failures]
        for position, case in enumerate(failed):
            pictures = self._pictures(case) if plots and position < _MOST_PLOTTED else []
            markdown = "\n\n".join([case_markdown(case, self._store_flag, self._site), *pictures])
            self._create(
                f"layers-{case.key}", "The failure, and its plots", markdown, self.case_tasks.get(case.key)
            )
        if plots and len(failed) > _MOST_PLOTTED:
            logger.info("Plotted the first %d failures; the report has all", _MOST_PLOTTED)

    @cached_property
    def _lines(self) -> Mapping[CaseKey, Timeline]:
        keys = [case.key for case in self._first_cases]
        with reading(self.store) as database:
            found = {key: line for key, line in timelines_up_to(database, self.summary, _DAYS) if key in keys}
        return {key: found[key] for key in keys if key in found}

    def _pictures(self, case: CaseSummary) -> list[str]:
        plots = {"Error by layer": layer_plot_png(self.store, self.summary.run_id, case.key)}
        if (line := self._lines.get(case.key)) and len(line) > 1:
            names = [*(each.code for each in case.failures if each.code), "float_sqnr_db"]
            if name := next((name for name in names if name in line.figures), None):
                plots["Over the nights"] = figure_plot_png(line, name)
        # An image artifact would print its whole URL.
        return [
            f"![{title}](data:image/png;base64,{base64.b64encode(png).decode()})"
            for title, png in plots.items()
            if png
        ]

    def _create(self, name: str, description: str, markdown: str, task_run_id: UUID | None = None) -> None:
        """Artifacts with one key are versions of each other, night after night."""
        key = re.sub(r"[^a-z0-9]+", "-", f"{self.summary.run.suite}-{name}".lower()).strip("-")
        MarkdownArtifact(
            markdown=markdown, key=key, description=description, task_run_id=task_run_id
        ).create()


def _not_run_tables(keys: Sequence[CaseKey]) -> Iterator[str]:
    """The cases that a stopped run did not get to, laid out as its matrix is."""
    for toolchain in dict.fromkeys(key.toolchain for key in keys):
        cells = {(key.model, key.target): "not run" for key in keys if key.toolchain == toolchain}
        models, targets = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
        rows = ([model, *(cells.get((model, target), "-") for target in targets)] for model in models)
        where = "" if toolchain == "current" else f" in {toolchain}"
        yield f"### Not run{where}\n\n{text_table(['model', *targets], rows)}\n"


def notifier(flow_run_id: str | UUID | None) -> Notifier:
    return Notifier(
        _send_to_block, url_for("flow-run", obj_id=flow_run_id) if flow_run_id and has_ui() else None
    )


def _send_to_block(name: str, notification: Notification) -> None:
    run_coro_as_sync(asyncio.wait_for(_send(name, notification), DELIVERY_SECONDS))


async def _send(name: str, notification: Notification) -> None:
    try:
        block: object = await Block.aload(name)
    except ValueError:
        raise DeliveryError("this Prefect server has no such block; make it under Blocks in the UI") from None
    if not isinstance(block, NotificationBlock):
        raise DeliveryError("it is not a notification block")
    with block.raise_on_failure():
        sent = block.notify(
            notification.text.removeprefix(notification.subject).strip(), notification.subject
        )
        if inspect.isawaitable(sent):
            await sent
