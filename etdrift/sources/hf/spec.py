"""Models of the transformers library, from the hub or from a folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from etdrift.case import Generate
from etdrift.registry.discovery import Conflict, Locate
from etdrift.registry.sources import SourceSpec
from etdrift.suite import references
from etdrift.suite.fields import Many, Positive, Section


class GenerateEntry(Section):
    """Exports an hf: decoder with a static KV cache, and generates greedily."""

    prompts: Annotated[Many[Annotated[str, Field(min_length=1)]], Field(max_length=1000)] = Field(default=[])
    """Up to 1,000 texts, or a `.txt` file with one on each line. By default, two built-in ones."""
    tokens: Annotated[Positive, Field(le=4096)] = Generate.tokens
    """How many tokens to generate for each prompt, up to 4,096."""


class Keys(Section):
    generate: GenerateEntry | None = None
    """For an `hf:` language model: has it generate text with a KV cache."""


def _rules(model: Any) -> Iterator[Conflict]:
    if model.generate and references.prefix_of(model.source) != SPEC.name:
        yield "generate", "is for an hf: decoder; a factory gives its steps as a `sequence`"
    for key in ("inputs", "calibration", "labels"):
        if model.generate and getattr(model, key):
            yield key, "cannot go with `generate`, whose `prompts` make the samples"


def _resolve(values: dict[str, Any], folder: Path, at: Locate) -> dict[str, Any]:
    if not values["generate"]:
        return {}
    prompts, tokens = tuple(values["generate"]["prompts"]), values["generate"]["tokens"]
    if len(prompts) == 1 and prompts[0].lower().endswith(".txt"):
        file = references.existing(folder, prompts[0], (*at("generate"), "prompts"))
        return {"generate": Generate(file, tokens)}
    return {"generate": Generate(prompts, tokens)}


SPEC = SourceSpec(
    name="hf",
    implementation="etdrift.sources.hf.loading:load",
    keys=Keys,
    rules=_rules,
    resolve=_resolve,
    takes_folders=True,
    takes_model_spec=True,
    hub_package="transformers",
)
