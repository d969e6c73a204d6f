"""ExecuTorch's C++ libraries, in a program of our own that guards its memory."""

from typing import Annotated

from pydantic import AfterValidator

from etdrift.errors import UserError
from etdrift.registry.runners import NATIVE, Capability, RunnerSpec
from etdrift.runners.host import spec as host
from etdrift.suite.fields import Section, Text
from etdrift.toolchains.releases import parse_runtime


def _check_runtime(text: str) -> str:
    try:
        return parse_runtime(text)
    except UserError as error:
        raise ValueError(str(error)) from None


class Keys(Section):
    runtime: Annotated[Text, AfterValidator(_check_runtime)] | None = None
    """Portable and XNNPACK: a release such as `"1.5.1"`, whose C++ libraries execute the program."""


SPEC = RunnerSpec(
    name=NATIVE,
    implementation="etdrift.runners.native.runner:NativeRunner",
    keys=Keys,
    outside_series=("runtime",),
    backends=host.SPEC.backends,
    capabilities=(*host.SPEC.capabilities, Capability.GUARDED_MEMORY),
    launch="etdrift.runners.native.installer:prepare_launch",
    tools="etdrift.runners.native.installer:compilers",
)
