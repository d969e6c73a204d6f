"""The built-in models of `etdrift.zoo`."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

import yaml

from etdrift.registry.sources import SourceSpec


@cache
def tags_of_models() -> Mapping[str, Sequence[str]]:
    """From a file, since the models themselves import torch."""
    groups = yaml.safe_load((files("etdrift.configs") / "zoo.yaml").read_text(encoding="utf-8"))
    return {name: (*tags, group) for group, models in groups.items() for name, tags in models.items()}


SPEC = SourceSpec(
    name="zoo",
    implementation="etdrift.sources.zoo.loading:load",
    script="etdrift.sources.zoo.loading:script",
    catalog="etdrift.sources.zoo.spec:tags_of_models",
)
