"""Names flow runs after what they do: `nightly resnet18 on tosa-int, 2026-03-02 14:05 UTC`."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from coolname import data as coolname
from prefect.runtime import flow_run

from etdrift.suite.loading import load_suite

_MOST_NAMES = 2
_WORD_LISTS: Mapping[str, Any] = coolname.config
_ANIMALS = {
    word for kind in ("animal", "animal_breed", "animal_legendary") for word in _WORD_LISTS[kind]["words"]
}


def run_name() -> str:
    """For a flow that a command starts, and that so takes `options`."""
    options = flow_run.parameters["options"]
    return _describe(load_suite(options.suite).name, options.models, options.targets, options.toolchains)


def served_run_name() -> str:
    """For a flow that a deployment starts. A name that someone typed into the form stays."""
    if not _is_generated(typed := str(flow_run.name)):
        return typed
    given = flow_run.parameters
    models, targets = (
        [given[field]] if field in given else given.get(f"{field}s") or () for field in ("model", "target")
    )
    return _describe(given["suite"], models, targets, given.get("toolchains") or ())


def _is_generated(name: str) -> bool:
    """Prefect gives a run that nobody named an adjective and an animal."""
    return bool(re.fullmatch(r"[a-z]+-[a-z]+", name)) and name.rpartition("-")[2] in _ANIMALS


def _describe(suite: str, models: Sequence[str], targets: Sequence[str], toolchains: Sequence[str]) -> str:
    parts = [(models, "", "models"), (targets, "on ", "targets"), (toolchains, "in ", "toolchains")]
    chosen = " ".join(
        word + (", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} {plural}")
        for names, word, plural in parts
        if names
    )
    verb = "" if flow_run.flow_name == "regression" else flow_run.flow_name
    return f"{verb} {suite} {chosen}".strip() + f", {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
