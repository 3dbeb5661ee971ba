"""Opens a DuckDB file, and runs SQL on it so that it can be interrupted."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from starlake_dagster.errors import RunError, refusal
from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.duckdb.locks import attempts
from starlake_dagster.warehouse.errors import QueryError

# What Starlake's own driver creates, so that every release of it can open our files.
STORAGE_VERSION = "v1.0.0"
_POLL_SECONDS = 0.1
_TYPE_NAMES: dict[str, str] = {}
_HELD = re.compile(r"(?i)conflicting lock|set lock|another process|already open|different config")
_MACHINE_FAULTS = (duckdb.OutOfMemoryException, duckdb.IOException, duckdb.FatalException)
# A commit that fails for one of these is reported as a fault of the transaction.
_MACHINE_WORDS = re.compile(r"Failed to commit: .*(IO Error|Could not|[Ff]ailed to allocate)")
# DuckDB 1.5 reports a Parquet file that is cut short as a fault of the disk.
_SHORT_FILE = re.compile(r"attempted to read \d+ bytes from location")


def connect(file: Path, log: Log, *, wait: bool = True) -> duckdb.DuckDBPyConnection:
    """Open the file, creating it if need be. The caller must hold its write lock."""
    # DuckDB takes a backslash for a separator, and a question mark for the start of a URL's query.
    if sign := re.search(r"[\\?]", file.resolve().as_posix()):
        raise refusal(
            f"DuckDB cannot keep a database in {file}, because that path holds `{sign[0]}`. "
            "Rename the folder, or name a file elsewhere in the connection's url (or duckdbPath)."
        )
    try:
        if not file.exists():
            _create(file)
        for _ in attempts(file, log, wait=wait):
            try:
                connection = duckdb.connect(file)
                break
            except (duckdb.IOException, duckdb.ConnectionException) as error:
                if not _HELD.search(str(error)):
                    raise
    except duckdb.Error as error:
        raise RunError(f"Cannot open {file}: {query_error(error)}", retryable=False) from None
    connection.execute("SET autoinstall_known_extensions = false")
    return connection


def _create(file: Path) -> None:
    """A process that is killed here must not leave half a header under the real name."""
    draft = Path(f"{file}.new")
    draft.unlink(missing_ok=True)
    duckdb.connect(draft, config={"storage_compatibility_version": STORAGE_VERSION}).close()
    os.replace(draft, file.resolve())


@contextmanager
def temporary_database() -> Iterator["Database"]:
    """Lend a database in memory, which spills to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="starlake-") as folder:
        config = {"temp_directory": folder, "autoinstall_known_extensions": "false"}
        connection = duckdb.connect(config=dict(config))
        with closing(Database(Path(folder, "local"), connection, "memory")) as database:
            yield database


def query_error(error: duckdb.Error) -> QueryError:
    """Return DuckDB's error as ours, without its excerpt of SQL, which may cut a secret in two."""
    text, *excerpt = re.split(r"\n+LINE (\d+):", str(error))
    message, line = " ".join(text.split()), int(excerpt[0]) if excerpt else None
    if _SHORT_FILE.search(message):
        return QueryError(message, "data")
    if isinstance(error, _MACHINE_FAULTS) or _MACHINE_WORDS.search(message):
        return QueryError(message, "machine")
    if isinstance(error, duckdb.DataError | duckdb.InvalidInputException):
        return QueryError(message, "data", line)
    is_syntax = isinstance(error, duckdb.ParserException)
    return QueryError(message, "syntax" if is_syntax else "other", line)


@contextmanager
def query_errors() -> Iterator[None]:
    """Turn DuckDB's errors within the block into QueryError."""
    try:
        yield
    except duckdb.Error as error:
        raise query_error(error) from None


class Database:
    """One command's connection to DuckDB. Its settings and temporary tables end with it."""

    def __init__(self, file: Path, connection: duckdb.DuckDBPyConnection, catalog: str) -> None:
        self.file = file
        self.catalog = catalog
        # Set once the project's own statements have run, which may attach or configure anything.
        self.customised = False
        self._connection = connection
        self._worker = ThreadPoolExecutor(1, "duckdb")

    def configure(self, timezone: str, memory_limit: str | None) -> None:
        self.run_brief(f"SET TimeZone = {literal(timezone)}; SET enable_progress_bar = false")
        if memory_limit:
            self.run_brief(f"SET memory_limit = {literal(memory_limit)}")

    def type_name(self, written: str) -> str:
        """Return DuckDB's own spelling of a type, such as INTEGER for INT."""
        if written not in _TYPE_NAMES:
            with query_errors():
                _TYPE_NAMES[written] = self.columns(f"SELECT CAST(NULL AS {written}) AS c")["c"]
        return _TYPE_NAMES[written]

    def run(self, sql: str, *, limit: int | None = None) -> list[tuple[Any, ...]]:
        """Return a statement's rows. An interrupt stops it, and is raised once it has stopped."""
        # DuckDB may not look at signals until a query ends, so this thread only waits.
        running = self._worker.submit(self._fetch, sql, limit)
        try:
            while not wait([running], _POLL_SECONDS).done:
                pass
        except BaseException:
            while not running.done():
                self._connection.interrupt()
                wait([running], _POLL_SECONDS)
            raise
        return running.result()

    def run_brief(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement that reads no rows, and so is not worth a change of thread."""
        try:
            return self._fetch(sql, None)
        except RuntimeError as error:
            # DuckDB wraps what a signal handler raised, and callers look for that very error.
            raise error.__cause__ or error from None

    def result_columns(self) -> list[str]:
        """Return the names of the columns that the latest statement gave."""
        return [column[0] for column in self._connection.description or ()]

    def arrow_batches(self, sql: str, rows: int) -> Any:
        """Return a pyarrow reader of a query's result. No other statement may run until it ends."""
        return self._connection.sql(sql).to_arrow_reader(rows)

    def execute(self, sql: str) -> None:
        """Run a statement whose result is of no use, whatever its size."""
        self.run(sql, limit=0)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """Lend an empty folder. Its name is fixed, so what a killed process left goes with it."""
        folder = Path(f"{self.file}.scratch")
        folder.mkdir(mode=0o700, exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def columns(self, relation: str) -> dict[str, str]:
        """Return the names and types of the columns of a table, a view or a query."""
        return {row[0]: row[1] for row in self.run_brief(f"DESCRIBE {relation}")}

    @contextmanager
    def transaction(self, *, commit: bool = True, read_only: bool = False) -> Iterator[None]:
        self.run_brief("BEGIN TRANSACTION READ ONLY" if read_only else "BEGIN")
        try:
            yield
            self.run_brief("COMMIT" if commit else "ROLLBACK")
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.execute("ROLLBACK")
            raise

    def close(self) -> None:
        self._worker.shutdown()
        self._connection.close()

    def _fetch(self, sql: str, limit: int | None) -> list[tuple[Any, ...]]:
        result = self._connection.execute(sql)
        return result.fetchall() if limit is None else result.fetchmany(limit)
