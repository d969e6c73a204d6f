"""Names a flow run after what it does: `nightly resnet18 on tosa-int, 2026-03-02 14:05 UTC`."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from coolname import data as coolname
from prefect import get_client
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etdrift.suite.loading import load_suite

_MOST_NAMES = 2
_WORD_LISTS: Mapping[str, Any] = coolname.config
# What the Custom run form suggests: one of its adjectives, and an animal of up to six letters.
_FORM_NAME = re.compile(
    "(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent|Licensed"
    "|Practical|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-[A-Z][a-zñ]{1,5}"
)
# How the first state's message starts if the run is from a schedule or Quick run, which take no name.
_NAMELESS = ("Flow run scheduled", "Run from the Prefect UI")


def run_name() -> str:
    options = flow_run.parameters["options"]
    return _describe(load_suite(options.suite).name, options.models, options.targets, options.toolchains)


def hunt_name() -> str:
    run = flow_run.parameters["options"].run
    return _describe(load_suite(run.suite).name if run.suite else "", (), run.targets, run.toolchains)


def served_run_name() -> str:
    """A name that someone gave stays."""
    with get_client(sync_client=True) as client:
        states = client.read_flow_run_states(UUID(flow_run.id))
    if not is_made_up(name := str(flow_run.name), min(states, key=lambda state: state.timestamp)):
        return name
    given = flow_run.parameters
    models, targets = (
        [given[field]] if field in given else given.get(f"{field}s") or () for field in ("model", "target")
    )
    return _describe(given["suite"], models, targets, given.get("toolchains") or ())


def is_made_up(name: str, first: State) -> bool:
    """Prefect does not record who chose a name, so this goes by its words and by where the run came from."""
    if first.message is not None and not first.message.startswith(_NAMELESS):
        # The form always sends a name and a message, so this is none of the server's names.
        return bool(_FORM_NAME.fullmatch(name))
    adjective, _, animal = name.partition("-")
    return _is_among(adjective, "adj_any") and _is_among(animal, "subj")


def _is_among(word: str, kind: str) -> bool:
    entry = _WORD_LISTS[kind]
    return word in entry.get("words", ()) or any(_is_among(word, each) for each in entry.get("lists", ()))


def _describe(suite: str, models: Sequence[str], targets: Sequence[str], toolchains: Sequence[str]) -> str:
    parts = [(models, "", "models"), (targets, "on ", "targets"), (toolchains, "in ", "toolchains")]
    chosen = " ".join(
        word + (", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} {plural}")
        for names, word, plural in parts
        if names
    )
    verb = "" if flow_run.flow_name == "regression" else flow_run.flow_name
    return " ".join(filter(None, (verb, suite, chosen))) + f", {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
