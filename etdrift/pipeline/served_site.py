"""The site that a served store keeps inside itself, and where people reach it."""

import asyncio
import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from etdrift.errors import MachineError
from etdrift.history.storage.rows import RunRow
from etdrift.history.storage.store import Store
from etdrift.report.links import SiteLinks

logger = logging.getLogger(__name__)

_POLL_SECONDS = 3


def site_links(store: Path, *, from_the_ui: bool = False) -> SiteLinks | None:
    """None unless the site is published or served. A link in the UI names no host, to work in a tunnel."""
    from etdrift.server.home import ServerHome  # most runs have nobody to tell
    from etdrift.server.process import SITE_PATH

    if published := SiteLinks.published():
        return published
    address = ServerHome(Store(store)).address()
    return SiteLinks(f"{'' if from_the_ui else address.url}{SITE_PATH}/") if address else None


def update_site(store: Store, run: RunRow) -> None:
    """Also writes the run as its suite's `latest.html`."""
    page = store.reports / run.suite / f"{run.run_id}.html"
    command = [*_site_command(store), f"--output={page}", run.run_id]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise MachineError(done.stderr.strip().rpartition("\n")[2])
    page.replace(page.with_name("latest.html"))  # unlike writing to it, this follows no link
    logger.info("Report: %s", (site_links(store.path) or SiteLinks(f"{store.reports}/")).run(run.run_id))


async def keep_site_current(store: Store) -> None:
    """Updates the site whenever history changes, as it also does by `accept`, `drop` or a run in a shell."""
    built = None
    while True:
        if (now := _modified(store)) != built:
            built = now
            builder = await asyncio.create_subprocess_exec(
                *_site_command(store), stderr=asyncio.subprocess.PIPE, start_new_session=True
            )
            try:
                _, said = await builder.communicate()
            finally:
                with suppress(ProcessLookupError):
                    builder.kill()
                await builder.wait()
            if builder.returncode:
                logger.warning("Could not update the site: %s", said.decode(errors="replace").strip())
        await asyncio.sleep(_POLL_SECONDS)


def _modified(store: Store) -> list[int]:
    folders = (store.tables / table for table in ("runs", "acceptances", "hunts"))
    return [folder.stat().st_mtime_ns for folder in folders if folder.exists()]


def _site_command(store: Store) -> list[str]:
    """The site is built in a process of its own, so that the memory is freed afterwards."""
    places = f"--site={store.reports}", f"--store={store.path}"
    return [sys.executable, "-P", "-m", "etdrift", "report", *places]
