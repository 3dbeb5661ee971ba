"""Lends a DuckDB file to one command at a time, and may keep it open for the next."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from starlake_dagster.model.command import Log
from starlake_dagster.model.table_state import DatabaseBusy
from starlake_dagster.warehouse.duckdb.database import Database, connect
from starlake_dagster.warehouse.duckdb.locks import is_awaited, write_lock

_IDLE_SECONDS = 5.0
_POLL_SECONDS = 0.2
_TURN_SECONDS = 2.0


@dataclass
class _OpenFile:
    file: Path
    connection: duckdb.DuckDBPyConnection
    catalog: str
    since: float
    closer: ExitStack

    def must_give_way(self) -> bool:
        """Tell whether a turn has ended while another step waits. If none does, another starts."""
        if time.monotonic() - self.since < _TURN_SECONDS:
            return False
        self.since = time.monotonic()
        return is_awaited(self.file)


class DuckDBSession:
    """Gives each command a connection of its own, under the write lock of the file.

    Opening and closing a file costs more than a small step does. So with `keep`, the file and its
    lock are held after a command. They are given up when another of our processes waits for them,
    and after a few idle seconds, since other programs have no way to ask.
    """

    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self._open: _OpenFile | None = None
        self._timer: threading.Timer | None = None
        self._guard = threading.RLock()

    @contextmanager
    def database(self, file: Path, log: Log, *, wait: bool = True) -> Iterator[Database]:
        """Connect to the file, which is created if need be. Without `wait`, raise DatabaseBusy."""
        if not self._guard.acquire(blocking=wait):
            raise DatabaseBusy(f"Another step is using {file}.")
        with ExitStack() as stack:
            stack.callback(self._guard.release)
            reusable = False
            try:
                opened = self._reach(file, log, wait)
                with closing(
                    Database(file, opened.connection.cursor(), opened.catalog)
                ) as database:
                    yield database
                reusable = self._keep and not database.customised
            finally:
                if reusable:
                    self._watch(time.monotonic() + _IDLE_SECONDS)
                else:
                    self._release()

    def close(self) -> None:
        with self._guard:
            self._keep = False
            self._stop_timer()
            self._release()

    def _reach(self, file: Path, log: Log, wait: bool) -> _OpenFile:
        self._stop_timer()
        held = self._open
        if held and held.file == file and file.exists() and not held.must_give_way():
            return held
        self._release()
        with ExitStack() as stack:
            stack.enter_context(write_lock(file, log, wait=wait))
            connection = stack.enter_context(connect(file, log, wait=wait))
            catalog = connection.execute("SELECT current_database()").fetchall()[0][0]
            self._open = _OpenFile(file, connection, catalog, time.monotonic(), stack.pop_all())
        return self._open

    def _watch(self, deadline: float) -> None:
        """Look now and then whether the idle file must be given up."""

        def look() -> None:
            with self._guard:
                if self._timer is not timer or self._open is None:
                    return
                if time.monotonic() >= deadline or is_awaited(self._open.file):
                    self._release()
                else:
                    self._watch(deadline)

        timer = self._timer = threading.Timer(_POLL_SECONDS, look)
        timer.start()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _release(self) -> None:
        with self._guard:
            held, self._open = self._open, None
            if held:
                held.closer.close()
