import pytest

from etdrift.history.storage.runs import list_runs, reading
from etdrift.history.storage.store import Store
from etdrift.report.html.page import write_report
from etdrift.report.links import run_page
from etdrift.report.site.building import write_site
from tests.browser import PHONE, opened_tab
from tests.report import planted


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path / "store")


@pytest.fixture(scope="session")
def sixty_nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    store = planted.plant(folder / "store")
    write_site(store, folder / "site")
    with reading(store) as database:
        runs = [run.run_id for run in list_runs(database)][::-1]
    for night in (planted.SKIPPED[0], planted.INTERRUPTED, 57, 59):
        write_report(store, runs[night], folder / f"night-{night}.html")
    (folder / "latest").write_text(run_page(runs[-1]))
    return folder


@pytest.fixture
def folder(sixty_nights):
    """Where `visit` looks for pages. A module that builds its own gives another."""
    return sixty_nights


def visitor(tab, folder):
    """Opens a page by a pattern of its name. No page may throw an error."""
    errors = []
    tab.on("pageerror", lambda error: errors.append(str(error)))

    def visit(address):
        path, _, place = address.partition("#")
        (file,) = folder.glob(path)
        tab.goto("about:blank")
        tab.goto(file.as_uri() + (f"#{place}" if place else ""))
        tab.wait_for_selector("body[data-state=drawn]")
        return tab

    yield visit
    assert errors == []


@pytest.fixture
def visit(folder, page):
    yield from visitor(page, folder)


@pytest.fixture
def visit_by_phone(folder, browser):
    with opened_tab(browser, **PHONE) as tab:
        yield from visitor(tab, folder)
