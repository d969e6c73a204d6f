"""Runs the README's commands, and follows the manual's links."""

import re

import pytest

from tests.support import ROOT, run_documented, shell_commands, sql

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """In a folder that stands for a clone after its install."""
    folder = tmp_path_factory.mktemp("readme")
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".venv"):
        (folder / name).symlink_to(ROOT / name)
    # An install from here would point the venv at this folder.
    prefix = "export MAKEFLAGS=INSTALLED=; "
    commands = [line.partition("#")[0].strip() for line in shell_commands(ROOT / "README.md")]
    commands.remove("make test")  # which is what runs this
    return folder, {command: run_documented(prefix + command, folder) for command in commands}


@pytest.mark.journeys
def test_every_command_works(followed):
    folder, results = followed
    assert {command: done.stdout + done.stderr for command, done in results.items() if done.returncode} == {}
    assert all("classifier" in (folder / page).read_text() for page in ("report.html", "site/index.html"))


@pytest.mark.journeys
def test_the_smoke_suite_passes_through_prefect_with_its_layers_matched(followed):
    folder, results = followed
    query = "FROM cases c JOIN runs r USING (run_id) WHERE r.suite = 'smoke' AND flow_run_id IS NOT NULL"
    cases = sql(folder / ".etdrift", query)
    assert len(cases) == 12 and all(case["layers_matched"] >= 3 for case in cases)
    assert {case["runner"] for case in cases if "ethos" in case["target"]} == {"ethos-u-sim"}
    assert sql(folder / ".etdrift", "FROM findings") == []
    assert "[12/12]" in results["make run"].stderr and "etdrift sql" in results["make run"].stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
