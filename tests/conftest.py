import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def apart_from_the_user(tmp_path_factory):
    """No test reads the user's store or Prefect server, or leaves a password among their files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in ("ETDRIFT_STORE", "PREFECT_API_URL"):
            patch.delenv(name, raising=False)
        yield
