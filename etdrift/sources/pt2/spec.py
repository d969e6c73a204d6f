"""A file that `torch.export.save` wrote."""

from collections.abc import Iterator
from typing import Any

from etdrift.registry.discovery import Conflict
from etdrift.registry.sources import SourceSpec


def _rules(model: Any) -> Iterator[Conflict]:
    if model.options:
        yield "options", "a .pt2 file is already exported, and takes no options"


SPEC = SourceSpec(
    name="pt2",
    implementation="etdrift.sources.pt2.loading:load",
    script="etdrift.sources.pt2.loading:script",
    suffix=".pt2",
    rules=_rules,
)
