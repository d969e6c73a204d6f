"""The user's own factory, module or model file."""

from etdrift.registry.sources import SourceSpec

SPEC = SourceSpec(
    name="code",
    implementation="etdrift.worker.models.factories:users_factory",
    suffix=".py",
    is_users_code=True,
)
