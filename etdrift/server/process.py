"""Starts and stops a Prefect server."""

import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import httpx

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.files import written_aside
from etdrift.history.storage.redaction import redact
from etdrift.support.scratch import scratch_folder
from etdrift.support.user_cache import user_cache

_DATABASE = "prefect.db"
LOOPBACK = "127.0.0.1"
SITE_PATH = "/reports"
SITE_FOLDER = "ETDRIFT_SERVED_SITE"  # the variable that tells the server's process
# The first start migrates the database, perhaps on a busy machine with a cold disk.
_START_SECONDS = 600
_LOG = "server.log"

NO_ANALYTICS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
# Nobody can look at an embedded server, so it stores no task and runs no service.
_EMBEDDED = {
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
}
# Written one by one, a large suite's tasks queue up faster than SQLite takes them.
_BATCHED = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "100",
}


@dataclass(frozen=True)
class Address:
    port: int
    password: str = field(repr=False)  # user:password, as Prefect's login page and its clients take it

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def ui_url(self) -> str:
        """What links to a run start with. Without the suffix they open Prefect's older UI."""
        return f"{self.url}/v2"

    @property
    def api_url(self) -> str:
        return f"{self.url}/api"


@dataclass(frozen=True)
class Server:
    address: Address
    home: Path
    process: subprocess.Popen[bytes]

    def failure(self, what: str) -> MachineError:
        log = self.home / _LOG
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        reason = next((line for line in reversed(lines) if "Error" in line), "it gave no reason")
        return MachineError(
            f"the Prefect server {what}: {redact(reason.strip())}. `etdrift run --direct` needs no server"
        )


def new_password() -> str:
    return f"etdrift:{secrets.token_urlsafe(24)}"


@contextmanager
def embedded_server() -> Iterator[Server]:
    """For one command. It has a database of its own, so any number can run at once."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= _EMBEDDED
    with scratch_folder() as home:
        if migrated := _copy_empty_database(home):
            environment["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
        with _started(home, 0, new_password(), environment, throwaway=True) as server:
            if not migrated:
                _cache_empty_database(home)
            yield server


def lasting_server(home: Path, port: int, password: str, site: Path) -> AbstractContextManager[Server]:
    """With the UI, the site and the scheduler. The user's PREFECT_SERVER_ variables apply."""
    _copy_empty_database(home)
    return _started(home, port, password, {**_BATCHED, **os.environ, SITE_FOLDER: str(site)}, throwaway=False)


@contextmanager
def _started(
    home: Path, port: int, password: str, environment: Mapping[str, str], throwaway: bool
) -> Iterator[Server]:
    with _listen(port) as listener, (home / _LOG).open("wb") as log:
        address = Address(listener.getsockname()[1], password)
        command = [sys.executable, "-P", "-m", "etdrift.server.boot", str(listener.fileno())]
        process = subprocess.Popen(
            [*command, str(home)] if throwaway else command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            cwd=home,  # Prefect reads settings from files in the working folder
            env={**environment, **NO_ANALYTICS, **_settings(home, address)},
            start_new_session=True,  # after Ctrl-C it still has to take the run's last state
        )
    with process:  # closes its stdin, and waits
        server = Server(address, home, process)
        try:
            # The socket already listens, so one request waits out the start, or fails if the process ends.
            httpx.get(f"{address.api_url}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            raise server.failure("did not start") from None
        yield server


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise UserError(f"cannot listen on port {port}: {reason}; choose another with --port") from None


def _settings(home: Path, address: Address) -> dict[str, str]:
    return {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "PREFECT_SERVER_API_AUTH_STRING": address.password,
        "PREFECT_API_AUTH_STRING": address.password,  # its automations call its own API
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address.url,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),  # else it writes into site-packages
        "PREFECT_UI_URL": address.ui_url,
    }


def _empty_database() -> Path:
    """A migrated, empty database in the user's cache. Migrating takes half of a server's start."""
    return user_cache() / f"prefect-{version('prefect')}.db"


def _copy_empty_database(home: Path) -> bool:
    """False when the home has a database already, or the cache has no sound one."""
    if (home / _DATABASE).exists():
        return False
    with suppress(OSError, sqlite3.Error), written_aside(home / _DATABASE) as copy:
        shutil.copyfile(_empty_database(), copy)
        with closing(sqlite3.connect(copy)) as database:
            database.execute("SELECT * FROM alembic_version")  # raises if the file was cut
    return (home / _DATABASE).exists()


def _cache_empty_database(home: Path) -> None:
    """Takes the database of a server that has started, and has had no client yet."""
    with (
        suppress(OSError, sqlite3.Error),
        written_aside(_empty_database()) as aside,
        closing(sqlite3.connect(home / _DATABASE)) as database,
        closing(sqlite3.connect(aside)) as copy,
    ):
        database.backup(copy)
