"""The native runner on an Arm core, under QEMU's user mode."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from etdrift.registry.discovery import Conflict
from etdrift.registry.runners import Capability
from etdrift.runners.native import spec as native
from etdrift.suite.fields import WORDS, Many, Section, Text, one_of
from etdrift.support.cores import CORES, THIS_CPU


class Keys(Section):
    cpu: Annotated[Many[Annotated[Text, one_of([*CORES, THIS_CPU])]], WORDS] = Field(default=[])
    """Portable and XNNPACK: the Arm cores to emulate, such as `cortex-a76`, or `native` for this CPU. With
    several, each becomes a target `NAME@CORE`."""


def _rules(target: Any) -> Iterator[Conflict]:
    if len(set(target.cpu)) < len(target.cpu):
        yield "cpu", "names a core twice"


SPEC = replace(
    native.SPEC,
    name="qemu",
    keys=Keys,
    rules=_rules,
    key="cpu",
    capabilities={*native.SPEC.capabilities, Capability.EMULATED} - {Capability.LATENCY},
    headline="Arm cores under QEMU",
    tools="etdrift.runners.native.installer:emulators",
)
