"""Pages in the browsers on PATH. A test module takes the fixtures with

from tests.browser import browser, page  # noqa: F401

and runs in Firefox too with `pytestmark = IN_BOTH`.
"""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_NAMES = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "firefox": ("firefox-esr", "firefox"),
}
IN_BOTH = pytest.mark.parametrize("browser", _NAMES, indirect=True)
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
# Left to itself the browser calls its maker's hosts at every start. With these it reaches only loopback.
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
)
_FIREFOX_SETTINGS = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "browser.sessionhistory.max_total_viewers": 0,  # Back then loads the page again
}
# On a busy machine a large page takes far longer than Playwright's 30 seconds.
_PATIENCE_MS = 180_000


# Playwright keeps an event loop running in this thread, which must end before another module's tests.
@pytest.fixture(scope="module")
def browser(request):
    name = getattr(request, "param", "chromium")
    path = next(filter(None, map(shutil.which, _NAMES[name])), None)
    if path is None:
        pytest.skip(f"there is no {name} on PATH; .ci/install-browser gives one")
    with sync_playwright() as playwright:
        # That channel drives a stock Firefox, over WebDriver BiDi.
        own = {
            "chromium": {"args": _FLAGS},
            "firefox": {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_SETTINGS},
        }
        launched = getattr(playwright, name).launch(executable_path=path, timeout=_PATIENCE_MS, **own[name])
        yield launched
        launched.close()


@contextmanager
def opened_tab(browser, **device):
    with browser.new_context(**device) as context:
        context.set_default_timeout(_PATIENCE_MS)
        expect.set_options(timeout=_PATIENCE_MS)
        yield context.new_page()


@pytest.fixture
def page(browser):
    with opened_tab(browser, viewport={"width": 1280, "height": 900}) as tab:
        yield tab


def type_into(field, text):
    """Replaces what it holds by key presses. `fill` would work in a field that swallows them."""
    field.click()
    field.page.keyboard.press("Control+a")
    field.page.keyboard.press("Backspace")
    field.page.keyboard.type(text)


def on_screen(target):
    """Waits until its middle is in the window, with nothing drawn over it."""
    expect(target).to_be_in_viewport()
    target.page.wait_for_function(
        """each => {
            const { x, y, width, height } = each.getClientRects()[0];
            return each.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }""",
        arg=target.element_handle(),
    )
