"""A suite file as it is written. An editor and the manual show the docstrings."""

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
    """When the suite should run."""

    shorthand = "cron"

    cron: Text
    """Five fields, as Debian's cron reads them, or a word such as `@daily`. `L`, `LW`, `5L` and `5#2` work
    too."""
    timezone: Text = "UTC"
    """An IANA name, such as `Europe/Oslo`."""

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
    """A Prefect notification block, such as `slack-webhook/nightly`."""
    webhook_env: Text | None = None
    """The environment variable that holds a webhook's URL, or one of Apprise's URLs."""
    webhook: Annotated[Text | None, Field(repr=False)] = None
    """A webhook's URL. Use `webhook_env` if the URL is a secret."""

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
    """Its name in history. By default, the last part of the source."""
    source: Text
    """Where the model comes from: `file.py:factory`, `package.module:factory`, `file.py`, `model.pt2`, or a
    name after `zoo:`, `timm:`, `torchvision:` or `hf:`."""
    options: Keywords = Field(default={})
    """Keyword arguments of the source. `${env:NAME}` in a value is read from the environment."""
    tags: Annotated[Many[Name], WORDS] = Field(default=[])
    """Names by which `--tag` selects the model."""
    targets: Globs | None = None
    """The names or globs of its targets, in place of all the suite's. It may also name a built-in target
    that the suite does not list."""
    inputs: Text | None = None
    """A file or folder of samples to test with."""
    calibration: Text | None = None
    """A file or folder of samples to quantize with."""
    preprocess: Text | None = None
    """A `file.py:function` that turns an input file into the model's arguments."""
    labels: Text | None = None
    """A file with the right answer for each input. Or the inputs' folder, if that has a folder for each
    class."""
    classes: Many[Text] = Field(default=[])
    """The names of the classes in the order of the scores, or a `.txt` file with one on each line."""
    metric: Text | None = None
    """A `file.py:function` that scores the outputs, in place of top-1 accuracy."""
    feedback: dict[Text, Text] = Field(default={})
    """For a streaming model: each input that holds state, and the output that it gets from the call
    before."""
    strict: bool = False
    """Exports with `strict=True`, which transformers' wrappers with a static cache need."""
    program: Text | None = None
    """A finished `.pte` file, which is tested against the source."""
    program_data: Text | None = None
    """That program's `.ptd` file. By default, the one of the same name beside it."""
    quantize: Text | None = None
    """A recipe or `none`, as on a target. It overrides the quantization of every target."""


class QuantizationEntry(Section):
    """Options of the backend's own quantizer."""

    activations: Annotated[Literal["int8", "int16"], one_of(["int8", "int16"])] = "int8"
    """`int8`, or `int16` on TOSA, Ethos-U and VGF."""
    dynamic: bool = case.Quantization.dynamic
    """Finds the ranges of activations at run time. Only XNNPACK can do that."""
    per_channel: bool = case.Quantization.per_channel
    """Gives each output channel's weights a scale of their own."""
    equalize: bool = case.Quantization.equalize
    """Rescales channels before quantizing, so that one scale fits them all."""
    correct_bias: bool = case.Quantization.correct_bias
    """Shifts each layer's bias, so that rounding does not move the means of its channels."""
    skip: Many[Text] = Field(default=[])
    """Layers that stay in float: module paths, or globs over them."""
    int16: Many[Text] = Field(default=[])
    """Layers that get 16-bit activations, on TOSA, Ethos-U and VGF."""
    group_size: Count | None = None
    """Quantizes linear layers as `export_llm` does, with one scale for this many weights. 0 gives one scale
    to each channel."""
    weights: Annotated[Literal["int8", "int4"], one_of(["int8", "int4"])] = "int8"
    """With `group_size`: `int8` or `int4`."""
    embeddings: Annotated[Literal["int8", "int4"], one_of(["int8", "int4"])] | None = None
    """With `group_size`: `int8` or `int4` quantizes the embedding tables too."""

    @property
    def has_int16(self) -> bool:
        return self.activations == "int16" or bool(self.int16)


@partial(with_keys_of, "TargetEntry", [BACKENDS, RUNNERS])
class TargetEntry(Settings):
    shorthand = "name"

    name: Name
    """Its name in history. With a built-in target's name, the entry adds options to that target."""
    extends: Name | None = None
    """The target to start from: one of this suite, or else a built-in one. Mappings are merged key by key,
    and lists are replaced."""
    backend: (
        Annotated[str, one_of(BACKENDS.names), Field(json_schema_extra={"enum": [*BACKENDS.names]})] | None
    ) = None
    """For a target that extends none: `portable`, `xnnpack`, `tosa`, `ethos-u`, `vgf`, `cortex-m`, or a
    plug-in's."""
    half: bool = False
    """Casts the model and its inputs to float16."""
    quantization: QuantizationEntry | None = None
    """Quantizes with the backend's own quantizer. `{}` takes its defaults."""
    quantize: Text | None = None
    """Your recipe, in place of that quantizer: a `file.py:function` from `(module, calibration)` to a
    module. `none` leaves the model in float."""
    io: Annotated[Literal["float", "int8"], one_of(["float", "int8"])] = "float"
    """`int8` makes the program take and return quantized tensors."""
    passes: Many[Text] = Field(default=[])
    """Your transform passes, each as `file.py:name`."""
    partitioner: Keywords = Field(default={})
    """Keyword arguments of the backend's partitioner."""
    lower: Text | None = None
    """Your lowering: a `file.py:function` from an exported program to an ExecuTorch program. It replaces
    `passes` and `partitioner`."""
    initialize_buffers: bool = False
    """Stores the initial values of mutated buffers in the program."""
    check_ir_validity: bool | None = None
    """ExecuTorch's `_check_ir_validity`. By default it is as the backend documents it: on for portable and
    XNNPACK, and off for Arm's backends."""
    runner: Annotated[Name, AfterValidator(str.lower)] | None = None
    """What executes the program, in place of the backend's default. The keys `cpu`, `fvp` and `command`
    choose their runner themselves."""


class ToolchainEntry(Section):
    """`current`, a release such as "1.2.0", or a Python of your own."""

    shorthand = "name"
    shorthand_schema: ClassVar = {"type": ["string", "number"]}

    name: Text | None = None
    """Its name in history."""
    release: Text | None = None
    """A release of ExecuTorch, such as `"1.2.0"`. etdrift builds an environment for it."""
    python: Text | None = None
    """The path of a Python that has ExecuTorch. Nothing is installed there."""
    requires: Many[Package] = Field(default=[])
    """For a release: packages to install, on top of the suite's."""


class ExpectedEntry(Section):
    """A known failure. It excuses one failure of each of its kinds, in each of its cases."""

    model: Globs | None = None
    """Names or globs. By default, every model."""
    target: Globs | None = None
    """Names or globs. By default, every target."""
    toolchain: Globs | None = None
    """Names or globs. By default, every toolchain."""
    kind: Annotated[Many[Annotated[Kind, one_of(Kind)]], Field(min_length=1), WORDS]
    """The finding's kind. A list excuses one failure of each kind."""
    stage: Annotated[Stage, one_of(Stage)] | None = None
    """The finding's stage. By default, any."""
    layer: Text | None = None
    """The finding's layer. By default, any. A glob excuses one failure in each layer that it matches."""
    code: Text | None = None
    """The finding's code: an error code, an exception's type or a figure's name. By default, any."""
    bound: Bound | None = None
    """The worst figure that is excused, with its unit, such as `77 dB`, `7 steps` or `300000 pte_bytes`."""
    reason: Text
    """Why the failure is accepted."""


class HuntEntry(Section):
    """`etdrift serve` hunts after each scheduled run of the suite."""

    shorthand = "minutes"
    shorthand_schema: ClassVar = {"type": "number"}

    minutes: Annotated[float, Field(gt=0, le=24 * 60)] = 10
    """The time for new models. Replaying the known faults comes on top."""
    targets: Globs | None = None
    """The targets to hunt on. By default, all of the suite's."""
    pieces: bool = True
    """Whether a third of the models are pieces of the suite's own. Every hunt then exports each of those
    once."""


class SuiteFile(Settings):
    """An etdrift suite. Paths are relative to this file."""

    nullable = ("retention_days", "schedule", "hunt", *CHECK_SECTIONS)
    other_keys = "one that only holds anchors starts with x-"

    name: Name | None = None
    """History is kept under this name. By default, the file's name without its suffix."""
    models: Annotated[Many[ModelEntry], Field(min_length=1)]
    """The models to test. A source alone is a whole entry."""
    targets: Annotated[Many[TargetEntry], WORDS] = Field(default=[])
    """The targets of each model that names none of its own."""
    toolchains: Many[ToolchainEntry] = Field(default=[])
    """The releases of ExecuTorch to test in. By default, `current`: the one beside etdrift."""
    requires: Many[Package] = Field(default=[])
    """Packages to install into the toolchains that are releases."""
    expected: Many[ExpectedEntry] = Field(default=[])
    """Known failures, which do not fail the run."""
    schedule: Schedule | None = None
    """When `etdrift serve` runs the suite. A scheduled run that did not take place is reported."""
    hunt: HuntEntry | None = None
    """Has `etdrift serve` hunt for faults after each scheduled run."""
    retention_days: Annotated[int, Field(ge=1, le=36_500)] | None = 30
    """How many days a run's programs and logs are kept. `null` keeps them for ever."""
    notify: Many[Destination] = Field(default=[])
    """Where news of a run goes."""

    @model_validator(mode="wrap")  # so that it comes before the check of keys
    @classmethod
    def _drop_anchors(cls, data: Any, check: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            raise ValueError("a suite is a mapping with `models` and `targets`; `etdrift init` writes one")
        return check({key: value for key, value in data.items() if not key.startswith(("x-", "."))})
