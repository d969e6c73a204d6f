"""A factory's `calls`: several methods in turn on one loaded program, so that they share its buffers."""

from typing import NamedTuple

from etdrift.compare.measurements import Comparison
from etdrift.protocol import WorkerCall


class WrongCall(NamedTuple):
    comparison: Comparison  # the first that is wrong. Its sample is the call's position
    earlier: tuple[str, ...]  # the methods of the calls before it
    unshared: tuple[str, ...]  # the buffers of which the runtime seems to give each method its own copy


MATCH_CALLS = WorkerCall[[], WrongCall | None]("match_calls")
