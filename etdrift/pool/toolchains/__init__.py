"""Toolchains: Python environments with one ExecuTorch in each."""

from etdrift.case import ToolchainSpec
from etdrift.pool.toolchains.cache import release_python
from etdrift.pool.toolchains.facts import current_facts, facts_of
from etdrift.releases import parse_release, releases_between
from etdrift.results import ToolchainFacts

__all__ = ["prepare", "releases_between"]


def prepare(spec: ToolchainSpec) -> ToolchainFacts:
    """Builds a release's environment if it is not in the cache yet, and says what the toolchain holds."""
    if spec.release:
        return facts_of(spec.name, release_python(parse_release(spec.release), spec.requires))
    if spec.python:
        return facts_of(spec.name, spec.python)
    return current_facts(spec.name)
