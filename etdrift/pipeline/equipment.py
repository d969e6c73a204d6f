"""What this machine must provide before a worker can start a target's runner."""

from collections.abc import Mapping
from pkgutil import resolve_name

from etdrift.case import Launch, Target
from etdrift.registry.runners import runner_of
from etdrift.results import ToolchainFacts


def launch_for(toolchain: ToolchainFacts, target: Target) -> Launch | None:
    hook = runner_of(target).launch
    return resolve_name(hook)(toolchain, target) if hook else None


def variables_for(toolchain: ToolchainFacts, target: Target) -> Mapping[str, str]:
    hook = runner_of(target).environment
    return resolve_name(hook)(toolchain) if hook else {}
