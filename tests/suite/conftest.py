from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

import pytest

from etdrift.suite.loading import Suite, load_suite


@pytest.fixture
def project(tmp_path: Path) -> Path:
    """A folder with a space and an accent in its name, and every file that the tests' suites name."""
    folder = tmp_path / "my modèles"
    for name in "models.py passes.py recipe.py calibration.npz photos/a.png release/keywords.pte".split():  # noqa: SIM905
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.fixture
def load(project: Path) -> Callable[[str | bytes], Suite]:
    def load(text: str | bytes) -> Suite:
        content = dedent(text).lstrip("\n").encode() if isinstance(text, str) else text
        (project / "suite.yaml").write_bytes(content)
        return load_suite(project / "suite.yaml")

    return load
