"""Follows the tutorial, and holds the manual's lists to the code."""

import re
import runpy

import pytest

from etdrift.findings import Kind
from tests.support import ROOT, run_documented


def without_figures(text):
    """Digests, dates and the last dB differ from machine to machine."""
    return " ".join(re.sub(r"\b[0-9a-f]{8}\b|[0-9][0-9a-f.:-]*", "N", text).split())


@pytest.mark.journeys
def test_the_tutorial_prints_what_it_shows(tmp_path):
    results, shown = [], 0
    for kind, block in re.findall(
        r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M
    ):
        if kind == "sh":
            results += [run_documented(command, tmp_path) for command in block.splitlines()]
        elif kind == "text":
            assert without_figures(block) in without_figures(results[-1].stdout)
            shown += 1
        else:
            (tmp_path / block.split()[1]).write_text(block)
    assert ([done.returncode for done in results], shown) == ([0, 1, 0, 0], 2)


def test_every_kind_of_finding_is_explained():
    first_cells = " ".join(re.findall(r"^\|([^|]+)\|", (ROOT / "docs/findings.md").read_text(), re.M))
    assert [name for name in Kind if f"`{name}`" not in first_cells] == []


def test_the_generated_parts_of_the_manual_are_current():
    current = runpy.run_path(str(ROOT / "docs/generate.py"))["current"]
    pages = [page for page in ROOT.glob("docs/*.md") if "<!-- generated" in page.read_text()]
    assert pages and [page.name for page in pages if current(page) != page.read_text()] == [], (
        "run: make docs"
    )
