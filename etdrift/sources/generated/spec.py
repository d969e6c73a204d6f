"""The models of a hunt. Their code is in the case itself, so that a Dask worker needs no file."""

from etdrift.registry.sources import SourceSpec

SPEC = SourceSpec(name="generated", implementation="etdrift.sources.generated.loading:load")
