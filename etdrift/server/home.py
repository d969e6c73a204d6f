"""A served store's private folder: Prefect's database, the password, and the port while it is served.

It is outside the store, since a store gets copied, cached and shared.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from platformdirs import user_state_path

from etdrift.errors import MachineError, UserError
from etdrift.history.storage.files import locked, write_text
from etdrift.history.storage.store import Store
from etdrift.server.process import Address, new_password
from etdrift.support.digests import digest


class ServerHome:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.path = user_state_path("etdrift") / "servers" / digest(str(store.path.resolve()))[:16]
        self.password_file = self.path / "password"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes the folder, and locks it, so that only one `etdrift serve` has the store."""
        with self._writing():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
        with locked(self.path / "serve.lock", wait=False) as ours:
            if not ours:
                address = self.address()
                where = f" at {address.url}" if address else ""
                raise UserError(
                    f"{self.store.path} is already being served{where}; "
                    "stop that `etdrift serve`, and give all the suites to one"
                )
            yield

    def password(self) -> str:
        """Made on first use. Its owner may write another into the file."""
        with self._writing():
            self.password_file.touch(mode=0o600)
            self.password_file.chmod(0o600)
            if not self._written_password():
                self.password_file.write_text(new_password() + "\n")
            password = self._written_password()
        if not (password.isascii() and password.isprintable()):
            raise UserError(
                f"Prefect's password must be one line of ASCII, unlike that in {self.password_file}; "
                "write another into it, or delete it to have one made"
            )
        return password

    def _written_password(self) -> str:
        return self.password_file.read_text(encoding="utf-8-sig", errors="replace").strip()

    @contextmanager
    def announced(self, address: Address) -> Iterator[None]:
        """Tells other commands the port. They believe it only while this process holds the lock."""
        with self._writing():
            write_text(self.path / "port", f"{address.port}\n")
        with locked(self.path / "port.lock"):
            yield

    def address(self) -> Address | None:
        """None unless the store is being served, by this user."""
        with suppress(OSError, ValueError):
            port, password = int((self.path / "port").read_text()), self._written_password()
            with (self.path / "port.lock").open() as lock:
                try:
                    # Shared, so that two who ask at once do not take each other for the server.
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Address(port, password)
        return None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MachineError(
                f"cannot write to {self.path} ({error.strerror}): set XDG_STATE_HOME to a folder of yours"
            ) from None
