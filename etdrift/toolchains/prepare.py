"""From a toolchain's spec to what it holds."""

from etdrift.case import ToolchainSpec
from etdrift.results import ToolchainFacts
from etdrift.toolchains.cache import release_python
from etdrift.toolchains.facts import current_facts, facts_of
from etdrift.toolchains.releases import parse_release


def prepare(spec: ToolchainSpec) -> ToolchainFacts:
    """Builds a release's environment if it is not in the cache yet, and says what the toolchain holds."""
    if spec.release:
        return facts_of(spec.name, release_python(parse_release(spec.release), spec.requires))
    if spec.python:
        return facts_of(spec.name, spec.python)
    return current_facts(spec.name)
