"""What a person does in Prefect's UI, by clicks and keys.

The UI hides and redraws parts of a page as its data arrives. So never read it just once: use
`expect` or `shows`.
"""

import re
from contextlib import contextmanager, suppress

from playwright.sync_api import TimeoutError as NoAnswerError
from playwright.sync_api import expect

from tests.flows.harness import until

_PATIENCE_MS = 180_000


@contextmanager
def logged_in(browser, served):
    login = dict(zip(("username", "password"), served.password.split(":"), strict=True))
    with browser.new_context(viewport={"width": 1280, "height": 900}, http_credentials=login) as context:
        context.set_default_timeout(_PATIENCE_MS)
        expect.set_options(timeout=_PATIENCE_MS)
        page = context.new_page()
        page.goto(served.url)
        page.locator("input[type=password]").fill(served.password)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield PrefectUi(page, served)


class PrefectUi:
    def __init__(self, page, served):
        self.page, self.served = page, served

    def open_form(self, deployment):
        self.page.goto(
            f"{self.served.url}/v2/deployments/deployment/{self.served.deployment(deployment)}/run"
        )
        self.page.get_by_label("Run Name").wait_for()

    def submit(self, deployment, clicks=1):
        """Gives the runs that the open form made."""
        before = {run["id"] for run in self.served.runs(deployment)}
        self._press(self.page.get_by_role("button", name="Submit"), "**/create_flow_run", clicks)
        self.leave()
        return [run for run in self.served.runs(deployment) if run["id"] not in before]

    def open_run(self, run):
        self.page.goto(f"{self.served.url}/v2/runs/flow-run/{run['id']}")
        self.page.get_by_role("tab", name="Logs").wait_for()

    def shows(self, run, pattern):
        """Waits until the run's page matches, and gives the text that did."""

        def loaded():  # the page follows only the log of a run that is running
            self.open_run(run)
            for _ in range(20):
                text = " ".join(self.page.get_by_role("main").inner_text().split())
                if re.search(pattern, text):
                    return text
                self.page.wait_for_timeout(500)
            print("Not yet:", text)
            return None

        return self.served.until(loaded)

    def pause(self, run, seconds):
        dialog = self._dialog(run, "Pause")
        dialog.get_by_label("Timeout (seconds)").click(click_count=3)
        self.page.keyboard.type(str(seconds))
        self._confirm(dialog, "Pause", "set_state")

    def resume(self, run):
        self._confirm(self._dialog(run, "Resume"), "Resume", "resume")

    def cancel(self, run):
        self._confirm(self._dialog(run, "Cancel"), "Cancel Flow Run", "set_state")

    def leave(self):
        self.page.goto("about:blank")  # an open page keeps the server busy

    def _dialog(self, run, action):
        self.open_run(run)
        self.page.get_by_role("button", name="Open menu").click()
        self.page.get_by_role("menuitem", name=action, exact=True).click()
        return self.page.get_by_role("dialog").or_(self.page.get_by_role("alertdialog"))

    def _confirm(self, dialog, button, request):
        self._press(dialog.get_by_role("button", name=button), f"**/{request}")
        self.leave()

    def _press(self, button, request, clicks=1):
        """Waits until the server has taken the request, which is sent again if it was too busy."""
        answers = []

        def deliver(route):
            answer = until(lambda: (each := route.fetch(timeout=_PATIENCE_MS)).status != 503 and each)
            route.fulfill(response=answer)
            answers.append(answer.ok)

        def answered():
            self.page.wait_for_timeout(100)  # Playwright calls `deliver` only during a call of its own
            return answers

        self.page.route(request, deliver)
        for _ in range(5):  # as a person would, it presses again if nothing was sent
            with suppress(NoAnswerError):
                with self.page.expect_request(request, timeout=60_000):
                    button.click(click_count=clicks, timeout=30_000)
                break
        until(answered)
        self.page.unroute(request)
        assert all(answers), self.page.locator("body").inner_text()
