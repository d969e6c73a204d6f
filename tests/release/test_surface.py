"""What a release offered stays.

surface.txt has the first release's, and release-0.2.txt the latest's. Lines are only ever added
to added.txt.
"""

import subprocess
import sys
from pathlib import Path

from etdrift.history.storage.store import Store
from etdrift.pte.program import TensorSpec
from tests.release.surface import surface


def test_all_that_was_released_is_still_there(tmp_path):
    files = (Path(__file__).with_name(name) for name in ("surface.txt", "release-0.2.txt", "added.txt"))
    released = {line for file in files for line in file.read_text().splitlines()}
    assert len(released) > 900
    assert sorted(released - set(surface(Store.create(tmp_path)))) == []


def test_a_planned_tensor_is_spelled_as_in_stored_digests():
    spelled = "TensorSpec(dtype='float32', item_bytes=4, sizes=(2, 3), dim_order=(0, 1), dynamic=False)"
    assert str(TensorSpec("float32", 4, (2, 3), (0, 1))) == spelled


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, etdrift; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "etdrift" in imported
    assert not {"torch", "prefect", "numpy", "pydantic", "duckdb", "pyarrow", "yaml"} & set(imported)
