"""The built-in models of `etdrift.zoo`."""

from etdrift.registry.sources import SourceSpec

SPEC = SourceSpec(
    name="zoo", implementation="etdrift.sources.zoo.loading:load", script="etdrift.sources.zoo.loading:script"
)
