"""A line of `etdrift doctor`."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    OK = "ok"
    ABSENT = "absent"  # and nothing needs it
    FAIL = "FAIL"


@dataclass(frozen=True)
class Part:
    name: str
    health: Health
    detail: str

    def __str__(self) -> str:
        return f"  {self.health:<7}{self.name:<13} {self.detail}"
