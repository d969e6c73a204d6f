"""When a suite runs, and who hears of it."""

import re
from datetime import UTC, datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from etdrift.suite.fields import Section, Text
from etdrift.support.suggestions import suggestion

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
