"""A suite file as it is written. The docstrings are what an editor shows."""

import re
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, field_validator, model_validator

from etdrift import case
from etdrift.findings import Kind
from etdrift.registry.backends import BACKENDS
from etdrift.registry.runners import RUNNERS
from etdrift.registry.sources import SOURCES
from etdrift.suite.fields import WORDS, Count, Keywords, Many, Name, Section, Text, one_of
from etdrift.suite.settings import CHECK_SECTIONS, Bound, Settings, with_keys_of
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import Stage

_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


class Schedule(Section):
    """When the suite should run. `etdrift serve` starts it then, and a turn with no run is reported."""

    shorthand = "cron"

    cron: Text
    """Minute, hour, day of the month, month and day of the week."""
    timezone: Text = "UTC"
    """An IANA name, such as Europe/Oslo."""

    def turns(self, after: datetime) -> CronSim:
        return CronSim(
            self.cron, after.astimezone(UTC if self.timezone == "UTC" else ZoneInfo(self.timezone))
        )

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        cron = _CRON_WORDS.get(cron.lower(), " ".join(cron.split()))
        hint = 'give minute, hour, day, month and weekday, such as "0 2 * * *"'
        if len(cron.split()) != 5:
            raise ValueError(f"{cron!r} does not have five fields; {hint}")
        try:
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, ValueError, StopIteration) as error:
            raise ValueError(f"{cron!r}: {str(error).lower() or 'that day never comes'}; {hint}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str) -> str:
        if timezone == "UTC":
            return timezone
        zones = {zone.casefold(): zone for zone in sorted(available_timezones())}
        if timezone.casefold() not in zones:
            raise ValueError(f"unknown time zone {timezone!r}; {suggestion(timezone, zones.values())}")
        return zones[timezone.casefold()]


class Destination(Section):
    """Where news of a run goes. Exactly one key is set."""

    block: Text | None = None
    """A Prefect notification block, such as slack-webhook/nightly."""
    webhook_env: Text | None = None
    """The environment variable that holds a webhook's URL, or one of Apprise's."""
    webhook: Annotated[Text | None, Field(repr=False)] = None
    """A webhook's URL. Prefer webhook_env if it is a secret."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        # No message repeats the value, which may be a secret under the wrong key.
        if len(self.model_fields_set) != 1:
            raise ValueError("each entry has exactly one of block, webhook_env and webhook")
        if self.block and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", self.block):
            raise ValueError("a block is written type/name in lower case, such as slack-webhook/nightly")
        if self.webhook_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.webhook_env):
            raise ValueError("webhook_env is the name of a variable, without $, such as SLACK_WEBHOOK")
        if self.webhook and not re.fullmatch(r"https?://[^\s/]\S*", self.webhook):
            raise ValueError("a webhook is a URL that starts with https:// or http://")
        return self


def _check_requirement(text: str) -> str:
    try:
        url = Requirement(text).url
    except InvalidRequirement:
        raise ValueError("each entry is one package, such as timm or transformers>=5") from None
    # History keeps a case's requirements.
    if url and url.startswith(("http", "git+http")) and urlsplit(url).username:
        raise ValueError("a URL here must not hold credentials; put them in ~/.netrc")
    return text


Package = Annotated[Text, AfterValidator(_check_requirement)]
Globs = Annotated[Many[Text], Field(min_length=1), WORDS]


@partial(with_keys_of, "ModelEntry", [SOURCES])
class ModelEntry(Settings):
    shorthand = "source"
    other_keys = "each model is an entry of a list: `- {name: ..., source: ...}`"

    name: Name | None = None
    """By default, the last part of the source."""
    source: Text
    """file.py:factory, file.py, package.module:factory, model.pt2, zoo:, timm:, torchvision: or hf:."""
    options: Keywords = Field(default={})
    """Keyword arguments of the source. ${env:NAME} in a value is read from the environment."""
    tags: Annotated[Many[Name], WORDS] = Field(default=[])
    targets: Globs | None = None
    """In place of all the suite's targets: names, globs, or other built-in targets."""
    inputs: Text | None = None
    """A file or folder of samples to test with."""
    calibration: Text | None = None
    """A file or folder of samples to quantize with."""
    preprocess: Text | None = None
    """file.py:function that turns the input files into arguments."""
    labels: Text | None = None
    """A file with the right answer for each input, or the inputs' folder, with a folder for each class."""
    classes: Many[Text] = Field(default=[])
    """The names of the classes in the order of the scores, or a .txt file with one on each line."""
    metric: Text | None = None
    """file.py:function in place of top-1 accuracy."""
    feedback: dict[Text, Text] = Field(default={})
    """For a streaming model: each input of the state, with the output that it gets from the call before."""
    strict: bool = False
    """Exports with strict=True, as transformers' wrappers with a static cache need."""
    program: Text | None = None
    """A finished .pte file to test against the source."""
    program_data: Text | None = None
    """The program's .ptd file; by default, the one of the same name beside it."""
    quantize: Text | None = None
    """file.py:function or none. Overrides the quantization of every target."""


class QuantizationEntry(Section):
    """Options of the backend's own quantizer."""

    activations: Annotated[Literal["int8", "int16"], one_of(["int8", "int16"])] = "int8"
    dynamic: bool = case.Quantization.dynamic
    per_channel: bool = case.Quantization.per_channel
    equalize: bool = case.Quantization.equalize
    """Rescales channels before quantizing, so that one scale fits them all."""
    skip: Many[Text] = Field(default=[])
    """Layers that stay in float: module paths, or globs over them."""
    int16: Many[Text] = Field(default=[])
    """Layers with 16-bit activations, on TOSA, Ethos-U and VGF."""
    group_size: Count | None = None
    """Quantizes linear layers as export_llm does, with a scale for so many weights; 0 for each channel."""
    weights: Annotated[Literal["int8", "int4"], one_of(["int8", "int4"])] = "int8"
    """With `group_size`."""
    embeddings: Annotated[Literal["int8", "int4"], one_of(["int8", "int4"])] | None = None
    """With `group_size`: quantizes the embedding tables too."""

    @property
    def has_int16(self) -> bool:
        return self.activations == "int16" or bool(self.int16)


@partial(with_keys_of, "TargetEntry", [BACKENDS, RUNNERS])
class TargetEntry(Settings):
    shorthand = "name"

    name: Name
    extends: Name | None = None
    """A target of this suite, or a built-in one."""
    backend: (
        Annotated[str, one_of(BACKENDS.names), Field(json_schema_extra={"enum": [*BACKENDS.names]})] | None
    ) = None
    half: bool = False
    """Casts the model and its inputs to float16."""
    quantization: QuantizationEntry | None = None
    quantize: Text | None = None
    """file.py:function, from (module, calibration) to a module; or none."""
    io: Annotated[Literal["float", "int8"], one_of(["float", "int8"])] = "float"
    """int8 leaves the program's inputs and outputs quantized."""
    passes: Many[Text] = Field(default=[])
    """Each is file.py:name, handed to ExecuTorch as a transform pass."""
    partitioner: Keywords = Field(default={})
    """Keyword arguments of the backend's partitioner."""
    lower: Text | None = None
    """file.py:function, from an exported program to an ExecuTorch program."""
    initialize_buffers: bool = False
    """Stores the initial values of mutated buffers in the program."""
    check_ir_validity: bool | None = None
    """ExecuTorch's `_check_ir_validity`. By default, as the backend documents it."""
    runner: Annotated[Name, AfterValidator(str.lower)] | None = None
    """What executes the program, in place of the backend's default. A runner's own key may imply it."""


class ToolchainEntry(Section):
    """`current`, a release such as "1.2.0", or a Python of your own."""

    shorthand = "name"
    shorthand_schema: ClassVar = {"type": ["string", "number"]}

    name: Text | None = None
    release: Text | None = None
    """Such as "1.2.0". etdrift builds its environment."""
    python: Text | None = None
    """A Python that has ExecuTorch. Nothing is installed there."""
    requires: Many[Package] = Field(default=[])
    """Added to the suite's, for a release."""


class ExpectedEntry(Section):
    """A known failure. It excuses one failure of each of its kinds, in each of its cases."""

    model: Globs | None = None
    target: Globs | None = None
    toolchain: Globs | None = None
    kind: Annotated[Many[Annotated[Kind, one_of(Kind)]], Field(min_length=1), WORDS]
    stage: Annotated[Stage, one_of(Stage)] | None = None
    layer: Text | None = None
    """A module's path. A glob excuses a failure in each layer that it matches."""
    code: Text | None = None
    """The finding's code: an error code, an exception's type or a figure's name."""
    bound: Bound | None = None
    """The worst figure that is excused, with its unit, such as `77 dB`. By default, history decides."""
    reason: Text


class HuntEntry(Section):
    """`etdrift serve` hunts after each scheduled run of the suite."""

    shorthand = "minutes"
    shorthand_schema: ClassVar = {"type": "number"}

    minutes: Annotated[float, Field(gt=0, le=24 * 60)] = 10
    """For new models. Replaying the known faults comes on top."""
    targets: Globs | None = None
    """By default, all of the suite's."""
    pieces: bool = True
    """A third of the models are pieces of the suite's own. A hunt then exports each of those once."""


class SuiteFile(Settings):
    """An etdrift suite. Paths are relative to this file."""

    nullable = ("retention_days", "schedule", "hunt", *CHECK_SECTIONS)
    other_keys = "one that only holds anchors starts with x-"

    name: Name | None = None
    """By default, the file's stem."""
    models: Annotated[Many[ModelEntry], Field(min_length=1)]
    targets: Annotated[Many[TargetEntry], WORDS] = Field(default=[])
    """For each model that does not name its own."""
    toolchains: Many[ToolchainEntry] = Field(default=[])
    """By default, current."""
    requires: Many[Package] = Field(default=[])
    """Packages to install into the toolchains that are releases."""
    expected: Many[ExpectedEntry] = Field(default=[])
    schedule: Schedule | None = None
    hunt: HuntEntry | None = None
    retention_days: Annotated[int, Field(ge=1, le=36_500)] | None = 30
    """Days that a run's artifacts are kept; null keeps them for ever."""
    notify: Many[Destination] = Field(default=[])

    @model_validator(mode="wrap")  # so that it comes before the check of keys
    @classmethod
    def _drop_anchors(cls, data: Any, check: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            raise ValueError("a suite is a mapping with `models` and `targets`; `etdrift init` writes one")
        return check({key: value for key, value in data.items() if not key.startswith(("x-", "."))})
