"""What a release offered stays.

surface.txt lists all of it, and lines are only ever added there. format-1.txt and release-0.2.txt say what
the stores of those releases had.
"""

import subprocess
import sys

from etdrift.history.storage.store import Store
from etdrift.pte.program import TensorSpec
from tests.release.surface import LISTING, surface


def test_all_that_was_released_is_still_there_and_all_that_is_new_is_listed(tmp_path):
    listed, offered = set(LISTING.read_text().splitlines()), set(surface(Store.create(tmp_path)))
    for name in ("format-1.txt", "release-0.2.txt"):
        assert set(LISTING.with_name(name).read_text().splitlines()) <= listed
    assert sorted(listed - offered) == []
    assert sorted(offered - listed) == [], "run: python -m tests.release.surface"


def test_a_planned_tensor_is_spelled_as_in_stored_digests():
    spelled = "TensorSpec(dtype='float32', item_bytes=4, sizes=(2, 3), dim_order=(0, 1), dynamic=False)"
    assert str(TensorSpec("float32", 4, (2, 3), (0, 1))) == spelled


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, etdrift; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "etdrift" in imported
    assert not {"torch", "prefect", "numpy", "pydantic", "duckdb", "pyarrow", "yaml"} & set(imported)
