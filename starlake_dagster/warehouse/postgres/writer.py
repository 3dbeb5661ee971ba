"""The transactions of a step on PostgreSQL, which leave nothing behind on their connection.

A pooler may hand the connection to another client after each transaction. So every setting, lock
and temporary table lasts for one transaction only.
"""

import hashlib
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from starlake_dagster.errors import RunError
from starlake_dagster.model.command import Log
from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Row
from starlake_dagster.warehouse.patience import wait_seconds
from starlake_dagster.warehouse.postgres.connection import try_on_new_connection
from starlake_dagster.warehouse.postgres.reader import PostgresReader

if TYPE_CHECKING:
    import psycopg

WAIT_SETTING = "SL_DAGSTER_POSTGRES_WAIT_SECONDS"
# New readers queue behind a waiting change for this long at most.
_LOCK_TIMEOUT = "500ms"
# A lock that was not had in time, and a deadlock.
_LOCK_CODES = ("55P03", "40P01")
_RESET = (
    "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; DISCARD TEMP; SET SESSION AUTHORIZATION DEFAULT;"
    "RESET ROLE; RESET ALL; DEALLOCATE ALL"
)
# Other sessions with a lock on a relation, or on a view that reads it, the oldest first.
_HOLDERS = """
    WITH RECURSIVE wanted (oid) AS (
        SELECT to_regclass({relation})::oid
        UNION
        SELECT ev_class FROM wanted
        JOIN pg_depend ON refobjid = wanted.oid AND classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite ON pg_rewrite.oid = objid
    )
    SELECT concat_ws(', ', 'process ' || pid, 'user ' || usename,
        'program ' || nullif(application_name, ''), state)
    FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND pid IN (SELECT pid FROM pg_locks WHERE granted AND relation IN (TABLE wanted))
    ORDER BY xact_start, pid LIMIT 3"""
# A backup takes its snapshot first and its locks afterwards. This finds one between the two.
_STARTING_BACKUP = """
    SELECT pid FROM pg_stat_activity AS backup
    WHERE datname = current_database() AND application_name = 'pg_dump' AND (
        SELECT coalesce(bool_or(NOT granted), true) FROM pg_locks
        WHERE pid = backup.pid AND relation >= 16384)"""


class PostgresWriter(PostgresReader):
    """Runs statements. One that comes outside any transaction is given one of its own."""

    def __init__(self, connection: "psycopg.Connection[Any]", settings: Sequence[str]) -> None:
        super().__init__(connection)
        self._opening = list(settings)
        self._needs_reset = False
        self._has_rewritten = False
        self._unfilled_views: list[str] = []
        self._is_patient = False

    def query(self, sql: str, *, limit: int | None = None) -> list[Row]:
        if self._in_transaction:
            return super().query(sql, limit=limit)
        with self._transaction():
            return super().query(sql, limit=limit)

    def execute(self, sql: str) -> None:
        if not self._in_transaction:
            with self._transaction():
                return self.execute(sql)
        with self._errors(sql):
            self._connection.execute(sql)
        return None

    def transaction(self) -> AbstractContextManager[None]:
        return self._transaction()

    def trial(self) -> AbstractContextManager[None]:
        """Undo what the block does, and free the locks that it takes."""
        return self._transaction(rollback=True)

    def patiently(self, change: Callable[[], None], relation: str, log: Log) -> None:
        """Make a change that locks readers out, without making them queue behind it for long.

        If a lock is not free at once, the change is undone and tried again, for a bounded time.

        Args:
            change: Runs the statements. It may be called several times.
            relation: The quoted name of what it changes, to find who is in the way.
            log: Where to say that the step is waiting.
        """
        if self._is_patient:
            return change()
        seconds, pause = wait_seconds(WAIT_SETTING), 0.0
        deadline, label = time.monotonic() + seconds, relation.replace('"', "") or "A table"
        while not self._tries(change):
            self.execute("SELECT pg_stat_clear_snapshot()")
            holders = self.query(
                _HOLDERS.format(relation=literal(relation) if relation else "NULL")
            )
            who = "; ".join(holder for (holder,) in holders) or "another session"
            if time.monotonic() >= deadline:
                raise RunError(
                    f"{label} must be altered, and is still in use after {seconds:g} s by {who}. "
                    f"Nothing was changed. End that transaction, or raise {WAIT_SETTING}."
                )
            if not pause:
                log.warning(f"{label} must be altered, and is in use by {who}. Waiting.")
            pause = min(pause + 0.5, 3)
            time.sleep(pause * random.uniform(0.5, 1))
        return None

    def create_missing(self, schema: str, tables: Mapping[str, str]) -> None:
        """Create what is missing, as `Warehouse.create_missing` describes."""
        creation = self._creation_of_missing(schema, tables)
        if creation and self._in_transaction:
            ((role,),) = self.query("SELECT current_user")
            try_on_new_connection(
                self._connection, f"SET LOCAL ROLE {identifier(role)}; {creation}"
            )
            creation = self._creation_of_missing(schema, tables)
        if creation:
            self.execute(creation)

    def _creation_of_missing(self, schema: str, tables: Mapping[str, str]) -> str:
        """Return the SQL that creates what does not exist yet, which may be nothing."""
        # IF NOT EXISTS needs the right to create even what exists, and is not safe in parallel.
        stored = stored_name(schema)
        wanted = ", ".join(literal(stored_name(table)) for table in tables) or "NULL"
        found = self.query(
            "SELECT relname FROM pg_namespace LEFT JOIN pg_class "
            f"ON relnamespace = pg_namespace.oid AND relname IN ({wanted}) "
            f"WHERE nspname = {literal(stored)}"
        )
        statements = [] if found else [f"CREATE SCHEMA IF NOT EXISTS {identifier(stored)}"]
        for table, columns in tables.items():
            if (stored_name(table),) not in found:
                name = self.name(schema, table)
                statements.append(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
                if "PRIMARY KEY" not in columns:
                    # Or a publication of all tables would forbid deleting from it.
                    statements.append(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
        lock = f"SELECT pg_advisory_xact_lock({lock_key(identifier(stored))})"
        return ";".join([lock, *statements]) if statements else ""

    def lock_name(self, name: str) -> None:
        """Wait for any other step that holds a quoted name, and hold it until the commit."""
        self.execute(f"SELECT pg_advisory_xact_lock({lock_key(name)})")

    def note_rewrite(self, is_rewrite: bool) -> None:
        """Note that a table's old rows will look empty to a snapshot from before the commit."""
        self._has_rewritten |= is_rewrite

    def fill_before_commit(self, view: str) -> None:
        """Refresh a materialized view at the end, when the tables that it reads are written."""
        self._unfilled_views = [*(each for each in self._unfilled_views if each != view), view]

    @property
    def _in_transaction(self) -> bool:
        return self._connection.info.transaction_status.name != "IDLE"

    @contextmanager
    def _transaction(self, *, rollback: bool = False) -> Iterator[None]:
        is_outermost = not self._in_transaction
        with super()._transaction(rollback=rollback):
            if is_outermost:
                self._has_rewritten, self._unfilled_views = False, []
                self.execute("\n;".join(self._opening))
            yield
            if is_outermost and not rollback:
                self._finish()

    def _finish(self) -> None:
        for view in self._unfilled_views:
            # One that cannot be filled yet says so to its readers, until its own step has run.
            with suppress(QueryError), self._transaction():
                unfilled = f"oid = to_regclass({literal(view)}) AND NOT relispopulated"
                if self.query(f"SELECT 1 FROM pg_class WHERE {unfilled}"):
                    self.execute(f"REFRESH MATERIALIZED VIEW {view}")
        if self._has_rewritten:
            self.execute("SELECT pg_stat_clear_snapshot()")
            for (process,) in self.query(_STARTING_BACKUP):
                raise RunError(
                    f"A backup (pg_dump, process {process}) began while the columns of a table "
                    "were being changed, and would have found it empty. Nothing was changed. "
                    "Run this step again when the backup has ended."
                )
        if self._needs_reset:
            self.execute(f"{_RESET}; SELECT pg_advisory_unlock_all()")

    def _tries(self, change: Callable[[], None]) -> bool:
        """Make a change, or return false if it was undone for want of a lock."""
        self._is_patient = True
        try:
            with self._transaction():
                ((usual,),) = self.query("SHOW lock_timeout")
                self.execute(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
                change()
                self.execute(f"SET LOCAL lock_timeout = {literal(usual)}")
        except QueryError as error:
            if error.code not in _LOCK_CODES:
                raise
            return False
        finally:
            self._is_patient = False
        return True


def lock_key(name: str) -> int:
    """Return the number of the advisory lock for a name. It is the same on every machine."""
    return int.from_bytes(hashlib.sha256(f"dagster-starlake {name}".encode()).digest()[:7], "big")
