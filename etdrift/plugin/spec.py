"""What a plug-in's spec.py may import. None of it imports torch."""

from etdrift.registry.backends import BackendSpec, Feature
from etdrift.registry.checks import CheckSpec, Failure
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.registry.sources import SourceSpec
from etdrift.suite.fields import Section as Options

__all__ = [
    "BackendSpec",
    "Capability",
    "CheckSpec",
    "Failure",
    "Feature",
    "Options",
    "RunnerSpec",
    "SourceSpec",
]
