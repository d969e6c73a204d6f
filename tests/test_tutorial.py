"""Follows the tutorial, and holds the manual's lists to the code."""

import re
import runpy

import pytest

from etdrift.findings import Kind
from tests.support import ROOT, run_documented


def without_figures(text):
    """Digests, dates and the last dB differ from machine to machine."""
    return " ".join(re.sub(r"\b[0-9a-f]{8}\b|[0-9][0-9a-f.:-]*", "N", text).split())


def follow(page, folder, outputs, section=""):
    """Saves the page's files and runs its commands, up to that many outputs. Returns the exit statuses."""
    text, results = (ROOT / "docs" / page).read_text(), []
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", text[text.index(section) :], re.S | re.M):
        if kind == "sh":
            results += [run_documented(command, folder) for command in block.splitlines()]
        elif kind == "text":
            assert without_figures(block) in without_figures(results[-1].stdout)
            if not (outputs := outputs - 1):
                break
        else:
            (folder / block.split()[1]).write_text(block)
    return [done.returncode for done in results]


@pytest.mark.journeys
def test_the_tutorial_and_the_guides_that_go_on_from_it_print_what_they_show(tmp_path):
    assert follow("tutorial.md", tmp_path, outputs=-1) == [0, 1, 0, 0]
    assert follow("gate.md", tmp_path, outputs=1) == [1]
    assert follow("exporting.md", tmp_path, outputs=1) == [0]
    assert follow("investigating.md", tmp_path, outputs=2) == [1, 0, 0]
    assert follow("shipping.md", tmp_path, outputs=1, section="## Budgets") == [1]


def test_every_kind_of_finding_is_explained():
    first_cells = " ".join(re.findall(r"^\|([^|]+)\|", (ROOT / "docs/findings.md").read_text(), re.M))
    assert [name for name in Kind if f"`{name}`" not in first_cells] == []


def test_the_generated_parts_of_the_manual_are_current():
    current = runpy.run_path(str(ROOT / "docs/generate.py"))["current"]
    pages = [page for page in ROOT.glob("docs/*.md") if "<!-- generated" in page.read_text()]
    assert pages and [page.name for page in pages if current(page) != page.read_text()] == [], (
        "run: make docs"
    )
