"""Names flow runs after what they do: `nightly resnet18 on tosa-int, 2026-03-02 14:05 UTC`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from prefect.runtime import flow_run

from etdrift.suite.loading import load_suite

_MOST_NAMES = 2


def run_name(verb: str = "") -> str:
    """For a flow that takes `options`."""
    options = flow_run.parameters["options"]
    suite = f"{verb} {load_suite(options.suite).name}"
    return describe(suite, options.models, options.targets, options.toolchains)


def describe(suite: str, models: Sequence[str], targets: Sequence[str], toolchains: Sequence[str]) -> str:
    parts = [(models, "", "models"), (targets, "on ", "targets"), (toolchains, "in ", "toolchains")]
    chosen = " ".join(
        word + (", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} {plural}")
        for names, word, plural in parts
        if names
    )
    return f"{suite} {chosen}".strip() + f", {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
