"""A PostgreSQL database as the destination of loads and transforms."""

import hashlib
import selectors
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.warehouse.duckdb.database import Database, temporary_database
from starlake_dagster.warehouse.interface import QueryError, Warehouse, column_list
from starlake_dagster.warehouse.postgres.bulk_copy import postgres_type, stream_as_csv
from starlake_dagster.warehouse.postgres.connection import try_on_new_connection
from starlake_dagster.warehouse.postgres.reader import PostgresReader, stored_name

if TYPE_CHECKING:
    import psycopg

# Rows are only passing through, so DuckDB spills them to disk long before it would by itself.
_LOCAL_MEMORY_LIMIT = "512MB"
# The views that read a relation, directly or not, each after those that it reads.
_DEPENDENT_VIEWS = """
    WITH RECURSIVE reader (oid, depth) AS (
        SELECT {relation}::regclass::oid, 0
        UNION
        SELECT ev_class, depth + 1 FROM reader
        JOIN pg_depend ON refobjid = reader.oid AND classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite ON pg_rewrite.oid = objid AND ev_class <> reader.oid
        JOIN pg_class ON pg_class.oid = ev_class AND relkind = 'v'
        WHERE depth < 100
    )
    SELECT format('%I.%I', nspname, relname), pg_get_viewdef(pg_class.oid),
        array_to_string(reloptions, ', '), relowner::regrole::text
    FROM (SELECT oid, max(depth) AS depth FROM reader WHERE depth > 0 GROUP BY oid) AS found
    JOIN pg_class USING (oid) JOIN pg_namespace ON pg_namespace.oid = relnamespace
    ORDER BY depth"""
_GRANTS = """
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN 'WITH GRANT OPTION' ELSE '' END
    FROM pg_class, aclexplode(relacl) WHERE oid = {relation}::regclass AND grantee <> relowner"""


class PostgresWarehouse(PostgresReader, Warehouse):
    """One command's connection. Files are read on a temporary DuckDB, and copied in from it."""

    dialect = "postgres"

    def __init__(
        self, connection: "psycopg.Connection[Any]", timezone: str, memory_limit: str | None
    ) -> None:
        super().__init__(connection)
        self._cleanup = ExitStack()
        self._timezone = timezone
        self._memory_limit = memory_limit or _LOCAL_MEMORY_LIMIT

    def configure(self) -> None:
        """Make the settings that our own SQL relies on."""
        self.execute("SET standard_conforming_strings = on")
        self.execute(f"SET TimeZone = {literal(self._timezone)}")
        # From version 14, the server stops the query of a killed client and frees its locks.
        with suppress(QueryError):
            self.execute("SET client_connection_check_interval = 1000")

    def close(self) -> None:
        self._cleanup.close()

    def result(self, sql: str, limit: int | None) -> tuple[list[str], list[tuple[Any, ...]]]:
        # A cursor on the server takes one query only, and sends no more rows than are asked for.
        with self._transaction(), self._errors(sql), self._connection.cursor("sl_result") as cursor:
            cursor.execute(sql)
            rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
            return [column.name for column in cursor.description or ()], rows

    def which_exist(self, tables: Sequence[tuple[str, str]]) -> list[bool]:
        names = [(stored_name(schema), stored_name(table)) for schema, table in tables]
        found = self.query(
            "SELECT nspname, relname FROM pg_class "
            "JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            f"WHERE relname IN ({', '.join(literal(table) for _, table in names)})"
        )
        return [name in found for name in names]

    def execute(self, sql: str) -> None:
        with self._errors(sql):
            self._connection.execute(sql)

    @contextmanager
    def writing(
        self, schema: str, table: str, log: Log, *, after: Sequence[tuple[str, str]] = ()
    ) -> Iterator[None]:
        locks = {_lock_key(self.name(*read)): (read, "_shared") for read in after}
        locks[_lock_key(self.name(schema, table))] = ((schema, table), "")
        with self._transaction():
            # Under a stricter level, the step would not see the writes that it has waited for.
            self.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
                "SET LOCAL standard_conforming_strings = on;"
                f"SET LOCAL TimeZone = {literal(self._timezone)}"
            )
            # Every step takes its locks in the same order, so that no two wait for each other.
            for key, (name, mode) in sorted(locks.items()):
                if not self.query(f"SELECT pg_try_advisory_xact_lock{mode}({key})")[0][0]:
                    log.info(f"Waiting for another run to finish with {'.'.join(name)}.")
                    self.execute(f"SELECT pg_advisory_xact_lock{mode}({key})")
            yield

    def transaction(self) -> AbstractContextManager[None]:
        return self._transaction()

    def lock_table(self, schema: str, table: str, log: Log) -> None:
        key = _lock_key(self.name(schema, table))
        if not self.query(f"SELECT pg_try_advisory_lock({key})")[0][0]:
            log.info(f"Waiting for another run to finish with {schema}.{table}.")
            self.execute(f"SELECT pg_advisory_lock({key})")

    def wait_for_table(self, schema: str, table: str, log: Log) -> None:
        self.lock_table(schema, table, log)
        self.execute(f"SELECT pg_advisory_unlock({_lock_key(self.name(schema, table))})")

    def create_missing(self, schema: str, tables: Mapping[str, str]) -> None:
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
        statements += [
            f"CREATE TABLE IF NOT EXISTS {self.name(schema, table)} ({columns})"
            for table, columns in tables.items()
            if (stored_name(table),) not in found
        ]
        lock = f"SELECT pg_advisory_xact_lock({_lock_key(identifier(stored))})"
        return ";".join([lock, *statements]) if statements else ""

    @property
    def _in_transaction(self) -> bool:
        return self._connection.info.transaction_status.name != "IDLE"

    def temporary_name(self, table: str) -> str:
        return f"pg_temp.{table}"

    def values_survive(self, relation: str, column: str, old_type: str, new_type: str) -> bool:
        value = identifier(column)
        changed = f"CAST(CAST({value} AS {new_type}) AS {old_type}) IS DISTINCT FROM {value}"
        try:
            with self._transaction():
                return not self.has_rows(relation, changed)
        except QueryError as error:
            if error.kind == "machine":
                raise
            return False

    @contextmanager
    def restructuring(self, schema: str, table: str) -> Iterator[None]:
        """Drop the views that read the table, and restore them and all grants after the block."""
        name = self.name(schema, table)
        views = self.query(_DEPENDENT_VIEWS.format(relation=literal(name)))
        grants = [
            f"GRANT {privilege} ON {relation} TO {grantee} {option}"
            for relation in (name, *(view[0] for view in views))
            for privilege, grantee, option in self.query(_GRANTS.format(relation=literal(relation)))
        ]
        if views:
            self.execute(f"DROP VIEW {', '.join(view[0] for view in views)}")
        yield
        for view, definition, options, owner in views:
            try:
                self.execute(
                    f"CREATE VIEW {view} {f'WITH ({options})' if options else ''} AS {definition}"
                )
            except QueryError as error:
                raise QueryError(
                    f"the view {view} does not fit the new columns of {schema}.{table}: {error}. "
                    "Drop that view, run this step again, and then make the view again",
                    error.kind,
                ) from None
            self.execute(f"ALTER VIEW {view} OWNER TO {owner}")
        if grants:
            self.execute(";".join(grants))

    def local_database(self) -> Database:
        return self._local

    def stored_column(self, name: str, local_type: str) -> tuple[str, str]:
        return stored_name(name), postgres_type(self._local.type_name(local_type))

    def copy_in(
        self, local_rows: str, columns: Mapping[str, str], table: str, names: Sequence[str]
    ) -> None:
        statement = f"COPY {table} ({', '.join(map(identifier, names))}) FROM STDIN (FORMAT csv)"
        columns = {name: self._local.type_name(kind) for name, kind in columns.items()}
        with self._errors(), self._connection.cursor() as cursor, cursor.copy(statement) as copy:

            def send(chunk: bytes) -> None:
                copy.write(chunk)
                self._flush()

            stream_as_csv(self._local, local_rows, columns, send)

    def receive(self, local_rows: str, columns: Mapping[str, str]) -> str:
        table = self.temporary_name("sl_received")
        stored = dict(map(self.stored_column, columns, columns.values()))
        self.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({column_list(stored)})")
        self.copy_in(local_rows, columns, table, list(stored))
        # Nothing else gathers statistics on a temporary table, and joins are planned from them.
        self.execute(f"ANALYZE {table}")
        return table

    def _flush(self) -> None:
        """Wait until all is sent. The driver would keep in memory what the server has not taken."""
        driver = self._connection.pgconn
        with selectors.DefaultSelector() as selector:
            selector.register(driver.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while driver.flush():
                selector.select()
                driver.consume_input()

    @cached_property
    def _local(self) -> Database:
        database = self._cleanup.enter_context(temporary_database())
        database.configure(self._timezone, self._memory_limit)
        return database


def _lock_key(name: str) -> int:
    """Return the number of the advisory lock for a name. It is the same on every machine."""
    return int.from_bytes(hashlib.sha256(f"dagster-starlake {name}".encode()).digest()[:7], "big")
