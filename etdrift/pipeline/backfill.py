"""Runs a suite in past toolchains, each compared with the one before."""

import logging
from collections.abc import Callable
from dataclasses import replace

from packaging.version import Version

from etdrift.errors import EtdriftError, UserError
from etdrift.history.analysis.baselines import Predecessor
from etdrift.history.queries.summary import RunSummary
from etdrift.history.queries.sweeps import Backfill, BackfillStep
from etdrift.pipeline.suite_run import RunOptions, run_suite
from etdrift.toolchains.releases import known_releases
from etdrift.vocabulary import Trigger

logger = logging.getLogger(__name__)


def backfill(options: RunOptions, run_suite: Callable[[RunOptions], RunSummary] = run_suite) -> Backfill:
    """One run per toolchain. One that cannot be set up is left out, and so is not compared with."""
    toolchains = plan_backfill(options)
    steps: list[BackfillStep] = []
    errors = []
    previous: Predecessor | None = None
    for name, text in toolchains.items():
        logger.info("Toolchain %s (%d of %d)", name, len(steps) + 1, len(toolchains))
        predecessors = {name: previous} if previous else {}
        try:
            summary = run_suite(
                replace(options, toolchains=(text,), trigger=Trigger.BACKFILL, predecessors=predecessors)
            )
        except EtdriftError as error:
            logger.warning("%s is left out: %s", name, error)
            errors.append(error)
            steps.append(BackfillStep(name, None, str(error)))
        else:
            steps.append(BackfillStep(name, summary))
            previous = Predecessor(summary.run_id, name)
    if previous is None:
        raise errors[0]
    return Backfill(tuple(steps))


def plan_backfill(options: RunOptions) -> dict[str, str]:
    """Maps each toolchain's name to the user's text for it. Releases go oldest first, others as given."""
    suite, _ = options.select()
    if not options.toolchains and len(suite.toolchains) < 2:
        first, *_, last = known_releases()
        raise UserError(
            f"name the toolchains to run {suite.name} in, such as --toolchain {first} --toolchain {last}; "
            f"the tested releases are {', '.join(known_releases())}"
        )
    texts = {suite.toolchain(text): text for text in options.toolchains or suite.toolchain_names}
    specs = list(texts)
    if all(spec.release for spec in specs):
        specs.sort(key=lambda spec: Version(str(spec.release)))
    return {spec.name: texts[spec] for spec in specs}
