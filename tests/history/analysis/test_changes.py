import pytest

from etdrift.history.analysis.changes import _package_changes

BEFORE = dict.fromkeys(["torch", "anyio", "httpx", "idna", "six"], "1")


@pytest.mark.parametrize(
    ("moved", "causes"),
    [
        (["six", "torch"], ["torch 1 -> 2", "six 1 -> 2"]),
        (list(BEFORE), ["torch 1 -> 2", "4 other packages"]),
        (list(BEFORE)[1:], ["4 packages other than torch and ExecuTorch"]),
    ],
)
def test_an_upgrade_names_the_packages_that_compute_and_counts_the_rest(moved, causes):
    assert _package_changes(BEFORE, BEFORE | dict.fromkeys(moved, "2")) == causes
