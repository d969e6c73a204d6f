"""The site that a served store keeps inside itself, and where people reach it."""

import subprocess
import sys
from pathlib import Path

from etdrift.errors import MachineError
from etdrift.history.storage.rows import RunRow
from etdrift.history.storage.store import Store
from etdrift.report.links import SiteLinks


def site_links(store: Path, *, from_the_ui: bool = False) -> SiteLinks | None:
    """A link in the UI names no host, so that it works through any tunnel."""
    from etdrift.server.home import ServerHome  # most runs have nobody to tell
    from etdrift.server.process import SITE_PATH

    if published := SiteLinks.published():
        return published
    address = ServerHome(Store(store)).address()
    return SiteLinks(f"{'' if from_the_ui else address.url}{SITE_PATH}/") if address else None


def site_command(store: Store) -> list[str]:
    """A process of its own, which gives its memory back."""
    return [
        sys.executable,
        "-P",
        "-m",
        "etdrift",
        "report",
        f"--site={store.reports}",
        f"--store={store.path}",
    ]


def update_site(store: Store, run: RunRow) -> None:
    """Also writes the run as its suite's `latest.html`."""
    latest = store.reports / run.suite / "latest.html"
    if latest.is_symlink():  # as 0.1 left it
        latest.unlink()
    done = subprocess.run(
        [*site_command(store), f"--output={latest}", run.run_id],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise MachineError(done.stderr.strip().rpartition("\n")[2])
