import pytest

from tests.report.stories import tell


@pytest.fixture(scope="session")
def stories(tmp_path_factory):
    return tell(tmp_path_factory.mktemp("stories"))
