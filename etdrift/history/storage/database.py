"""A connection to a store's views that can write nothing and reach nothing outside the store."""

import glob
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from etdrift.errors import MachineError
from etdrift.history.storage import views
from etdrift.history.storage.quarantine import quarantine_damaged
from etdrift.history.storage.store import Store
from etdrift.history.storage.views import bind, hide_progress, literal, named, queries
from etdrift.support.scratch import scratch_folder

if TYPE_CHECKING:
    import pyarrow

Result = TypeVar("Result")

# These say that the statement is wrong, whatever the files hold.
STATEMENT_ERRORS = (
    duckdb.ParserException,
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ConversionException,
    duckdb.PermissionException,
)
# A run shares the machine with its workers. Past this DuckDB spills to the disk.
RUN_MEMORY = "128MB"


class Database:
    def __init__(self, store: Store, *, frugal: bool = False) -> None:
        self.store = store
        self._frugal = frugal
        self._spill = ""  # DuckDB then does without, as `prune` must on a full disk
        with ExitStack() as stack:
            with suppress(OSError):
                self._spill = str(stack.enter_context(scratch_folder()))
            self._connection = self._connect(thorough=False)
            self._folders = stack.pop_all()

    def close(self) -> None:
        self._connection.close()
        self._folders.close()

    def rows(self, query: str, table: str = "", /, **values: object) -> list[dict[str, Any]]:
        """Runs one of the named queries in sql/."""
        statement = bind(queries()[query].replace("{table}", table), values)

        def fetch(connection: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
            names = [column[0] for column in connection.execute(statement).description]
            return [dict(zip(names, row, strict=True)) for row in connection.fetchall()]

        return self._read(fetch)

    def arrow(self, query: str, table: str = "", /, **values: object) -> "pyarrow.Table":
        statement = bind(queries()[query].replace("{table}", table), values)
        return self._read(lambda connection: connection.sql(statement).to_arrow_table())

    def _read(self, fetch: Callable[[duckdb.DuckDBPyConnection], Result]) -> Result:
        try:
            return self.attempt(fetch)
        except duckdb.Error as error:
            raise MachineError(f"cannot read the store {self.store.path}: {error}") from error

    def attempt(self, read: Callable[[duckdb.DuckDBPyConnection], Result]) -> Result:
        """Reads again if a file was replaced or merged away meanwhile, or turns out to be damaged."""
        for thorough in (False, True):
            try:
                return read(self._connection)
            except STATEMENT_ERRORS:
                raise
            except duckdb.Error as error:
                if isinstance(error, duckdb.InvalidInputException) and ".parquet" not in str(error):
                    raise
                self._connection.close()
                self._connection = self._connect(thorough)
        return read(self._connection)

    def _connect(self, thorough: bool) -> duckdb.DuckDBPyConnection:
        try:
            return self._open(thorough)
        except (duckdb.Error, OSError) as error:
            if not thorough:
                return self._connect(thorough=True)
            raise MachineError(f"cannot read the store {self.store.path}: {error}") from error

    def _open(self, thorough: bool) -> duckdb.DuckDBPyConnection:
        left_out = quarantine_damaged(self.store, thorough=thorough)
        connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,
                "temp_directory": self._spill,
                **({"memory_limit": RUN_MEMORY, "threads": 1} if self._frugal else {}),
            }
        )
        if left_out or not (self._attach(connection) or (self._rebuild() and self._attach(connection))):
            connection.execute(views.definitions(self.store, left_out))
        hide_progress(connection)
        # A pattern is checked as it is written, and then each file that it matches.
        allowed = f"{literal(self.store.path)}, {literal(glob.escape(str(self.store.path)))}"
        connection.execute(
            f"SET TimeZone = 'UTC'; SET allowed_directories = [{allowed}];"
            "SET enable_external_access = false; SET lock_configuration = true;"
        )
        return connection

    def _attach(self, connection: duckdb.DuckDBPyConnection) -> bool:
        with suppress(duckdb.Error):
            connection.execute(f"ATTACH {literal(self.store.database)} AS history (READ_ONLY, TYPE duckdb)")
            if connection.execute(named("queries")["stamp"]).fetchall() == [(views.stamp(self.store),)]:
                connection.execute("USE history; SET VARIABLE stamp_checked = true")
                return True
        connection.execute("DETACH DATABASE IF EXISTS history")
        return False

    def _rebuild(self) -> bool:
        if self.store.read_only:
            return False
        try:
            views.write_database(self.store)
        except (OSError, duckdb.Error):
            return False  # a full disk still answers questions
        return True
