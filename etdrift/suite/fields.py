"""The building blocks of the schema (sections, names, counts, sizes), and its errors in the user's words."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from etdrift.errors import UserError
from etdrift.suite.document import Document, Location, Problem, Unquoted, map_values
from etdrift.support.suggestions import closest, suggestion

# Names become parts of file names, which have 255 bytes.
MAX_NAME_BYTES = 100
# One slip can cause an error in every entry; the first few are enough to mend it.
_MAX_REPORTED = 10
# A week: longer than any stage, and short enough for every system call that waits.
MAX_SECONDS = 7 * 24 * 3600
_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}

T = TypeVar("T")


def check_name(name: str) -> str:
    """No separator, space or quote, and no leading dot or dash: a name cannot steer a path or command."""
    name = unicodedata.normalize("NFC", name)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"a name has at most {MAX_NAME_BYTES} characters")
    if name != as_name(name):
        raise ValueError(
            f"{name!r} cannot be a name, which has letters, digits and _ . + - only; try {as_name(name)!r}"
        )
    return name


def as_name(text: str) -> str:
    name = re.sub(r"[^\w.+-]+|\.{2,}", "-", unicodedata.normalize("NFC", text)).lstrip(".+-").rstrip("-")
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "unnamed"


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """By glob, in any letter case."""
    # Names are in NFC, and macOS types an accent as a character of its own.
    folded = unicodedata.normalize("NFC", pattern).casefold()
    return [name for name in names if fnmatchcase(name.casefold(), folded)]


class EntryError(Exception):
    """A mistake at a place in the suite file. The loader adds the file and the line."""

    def __init__(self, location: Location, problem: str) -> None:
        super().__init__(problem)
        self.location = location


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    shorthand: ClassVar[str | None] = None  # the key that a lone value stands for
    shorthand_schema: ClassVar[dict[str, Any]] = {"type": "string"}  # of that value, for editors
    nullable: ClassVar[tuple[str, ...] | bool] = ()  # the keys that null switches off
    shared_keys: ClassVar[Collection[str]] = ()  # that other sections have too
    other_keys: ClassVar[str] = ""  # advice for a key that resembles none of the section's

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, data: Any, check_values: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return check_values({cls.shorthand: data} if cls.shorthand and data is not None else data)
        fields = cls.model_fields
        kept, wrong_keys = {}, []
        for key, value in data.items():
            if key not in fields:
                wrong_keys.append(cls._unknown_key(key))
            elif value is not None or cls.nullable is True or key in (cls.nullable or ()):
                kept[key] = value
            elif not isinstance(fields[key].default, list | dict | Section):
                wrong_keys.append(_key_error(key, "has no value; give it one, or remove the key"))
        if not wrong_keys:
            return check_values(kept)
        errors = [InitErrorDetails(type=error, loc=(), input=data) for error in wrong_keys]
        try:
            check_values(kept)
        except ValidationError as error:
            # A key that is missing here is likely one of the wrong ones.
            errors += [
                _again(each) for each in error.errors() if each["type"] != "missing" or each["loc"][1:]
            ]
        raise ValidationError.from_exception_data(cls.__name__, errors)

    @classmethod
    def _unknown_key(cls, key: str) -> PydanticCustomError:
        if ":" in key:
            # What follows the colon is a value, which may be a webhook's secret.
            return _key_error(key, "write `key: value`, with a space after the colon", key.partition(":")[0])
        # The settings that several sections share come last, where a long list is cut.
        keys = sorted(cls.model_fields, key=lambda name: name in cls.shared_keys)
        aside = f" ({cls.other_keys})" if cls.other_keys and not closest(key, keys) else ""
        return _key_error(key, f"unknown key{aside}; {suggestion(key, keys)}")


def _key_error(key: str, problem: str, shown: str | None = None) -> PydanticCustomError:
    return PydanticCustomError("key", "{problem}", {"problem": problem, "key": key, "shown": shown})


def _again(error: ErrorDetails) -> InitErrorDetails:
    kind = PydanticCustomError(error["type"], error["msg"], error.get("ctx"))
    return InitErrorDetails(type=kind, loc=error["loc"], input=error["input"])


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _one_word(value: Any) -> Any:
    """YAML reads `a, b` without brackets, and lines without a dash and a space, as one value."""
    if isinstance(value, str) and len(words := re.findall(r"[^\s,]+", value)) > 1:
        raise ValueError(f"write several as a list: [{', '.join(word.lstrip('-') for word in words)}]")
    return value


def _typed(value: Any) -> Any:
    return map_values(lambda each: each.typed() if isinstance(each, Unquoted) else each, value)


def _whole(value: Any) -> Any:
    """Lets a count be written as 12e6."""
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", value):
        digits = re.sub(r"\D", "", value)
        raise ValueError(f"{value} could be a fraction or thousands; write {digits}, or {int(digits):_}")
    return value.typed() if isinstance(value, Unquoted) and value[:1].isdigit() else value


def _size(value: Any) -> Any:
    if not (isinstance(value, str) and (match := re.fullmatch(r"([\d.,_]+)\s*([a-zA-Z]+)", value))):
        return value
    number, unit = match.groups()
    if unit == "KB" or unit.lower() not in _UNITS:
        raise ValueError(
            f"{unit!r} is no clear unit; write B, or KiB, MiB and GiB for 1024s, or kB, MB and GB for 1000s"
        )
    if not re.fullmatch(r"\d+(_\d+)*|\d+\.(\d{1,2}|\d{4,})|0\.\d+", number):
        raise ValueError(
            f"{number} could be a fraction or thousands; write it with no separator, or in a smaller unit"
        )
    return int(Decimal(number) * _UNITS[unit.lower()])


def _printable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


def one_of(choices: Iterable[str]) -> BeforeValidator:
    by_folded = {choice.casefold(): str(choice) for choice in choices}

    def choose(value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"must be one of {', '.join(by_folded.values())}")
        if value.casefold() not in by_folded:
            raise ValueError(f"unknown value {value!r}; {suggestion(value, by_folded.values())}")
        return by_folded[value.casefold()]

    return BeforeValidator(choose)


if TYPE_CHECKING:
    Many = list
else:

    class Many:
        """A list, or one value in its place."""

        def __class_getitem__(cls, item):
            return Annotated[list[item], BeforeValidator(listed, json_schema_input_type=list[item] | item)]


Text = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_printable)]
Name = Annotated[str, Field(min_length=1), AfterValidator(check_name)]
Count = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole)]
Positive = Annotated[int, Field(gt=0, lt=2**63), BeforeValidator(_whole)]
_WITH_UNIT = BeforeValidator(_size, json_schema_input_type=int | str)
Bytes = Annotated[Count, _WITH_UNIT]
PositiveBytes = Annotated[Positive, _WITH_UNIT]
Seconds = Annotated[int, Field(gt=0, le=MAX_SECONDS)]
Amount = Annotated[float, Field(ge=0)]
# For a `Many` whose entries hold no comma or space.
WORDS = BeforeValidator(_one_word)
Keywords = Annotated[dict[str, Any], BeforeValidator(_typed)]


def validate(shape: type[T], document: Document) -> T:
    try:
        return TypeAdapter(shape).validate_python(document.data)
    except ValidationError as error:
        raise UserError(report(schema_problems(document, error))) from None


def schema_problems(document: Document, error: ValidationError) -> list[Problem]:
    return [_describe(document, details) for details in error.errors()]


def report(problems: Iterable[Problem]) -> str:
    lines = list(dict.fromkeys(each.message for each in sorted(problems, key=lambda each: each.line)))
    if len(lines) > _MAX_REPORTED:
        lines[_MAX_REPORTED:] = [f"and {len(lines) - _MAX_REPORTED} more"]
    return "\n".join(lines)


def _describe(document: Document, error: ErrorDetails) -> Problem:
    location, value = error["loc"], error["input"]
    match error["type"]:
        case "key":
            context = error["ctx"]
            return document.describe((*location, context["key"]), context["problem"], context["shown"])
        case "missing":
            problem = f"the key {location[-1]!r} is missing"
        case "value_error":
            problem = str(error["ctx"]["error"])
        case _ if value is None:
            problem = "an entry is empty; fill it in, or remove it"
        case "model_type" | "dict_type":
            problem = "must be a mapping, written `key: value` with a space after the colon"
        case "string_type" if isinstance(value, list):
            problem = "takes one value, not a list; put quotes around text that starts with ["
        case "string_type":
            problem = "must be text; put quotes around a value that holds ': ', { } or [ ]"
        case "too_short" | "string_too_short":
            problem = "is empty"
        case _:
            # A value under `notify` may be a secret.
            shown = isinstance(value, str | int | float) and "notify" not in location
            problem = error["msg"].replace("Input should", "must").split(", unable to")[0]
            problem += f", not {str(value)[:60]!r}" if shown else ""
    return document.describe(location, problem)
