from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.worker.models.project import Project, fresh_project


@pytest.fixture
def project(tmp_path: Path) -> Iterator[Project]:
    with fresh_project(tmp_path) as opened:
        yield opened
