"""A PostgreSQL database as the destination of loads and transforms."""

import logging
import re
import selectors
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from starlake_dagster.model.access import Grant, RowPolicy
from starlake_dagster.model.command import Log
from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.warehouse.duckdb.database import Database, temporary_database
from starlake_dagster.warehouse.interface import QueryError, RelationKind, Warehouse, column_list
from starlake_dagster.warehouse.postgres.access import GRANTS, TableAccess
from starlake_dagster.warehouse.postgres.bulk_copy import (
    postgres_type,
    stream_as_binary,
    stream_as_csv,
    suits_binary,
)
from starlake_dagster.warehouse.postgres.editor import PostgresEditor
from starlake_dagster.warehouse.postgres.settings import transaction_settings
from starlake_dagster.warehouse.postgres.writer import PostgresWriter, lock_key
from starlake_dagster.warehouse.table_editor import IsProjectView, TableEditor

if TYPE_CHECKING:
    import psycopg

# Rows are only passing through, so DuckDB spills them to disk long before it would by itself.
_LOCAL_MEMORY_LIMIT = "512MB"
# Even a dropped table holds locks until the commit, and the server has room for only a few
# thousand. So after this many writes, a step goes to the trouble of using one table again.
_FRESH_RESULT_TABLES = 100
# The first words of the statements that may lock a table against its readers.
_LOCKS_OUT_READERS = re.compile(
    r"(?i)(ALTER|DROP|TRUNCATE|LOCK|REFRESH|CLUSTER|REINDEX"
    r"|CREATE\s+(OR\s+REPLACE|POLICY|RULE|TRIGGER))\b"
)
_MAY_REWRITE = re.compile(r"(?is)TRUNCATE\b|(DROP|ALTER)\s+TABLE\b")
_SETTING = re.compile(r"(?i)(SET|RESET|LOAD|SELECT\s+(pg_catalog\.)?set_config)\b")


class PostgresWarehouse(PostgresWriter, Warehouse):
    """One command's connection. Files are read on a temporary DuckDB, and copied in from it."""

    dialect = "postgres"

    def __init__(
        self,
        connection: "psycopg.Connection[Any]",
        options: Mapping[str, str],
        timezone: str,
        memory_limit: str | None,
    ) -> None:
        super().__init__(connection, transaction_settings(connection, options, timezone))
        self._cleanup = ExitStack()
        self._timezone = timezone
        self._memory_limit = memory_limit or _LOCAL_MEMORY_LIMIT
        self._log: Log = logging.getLogger(__name__)
        self._written = ""
        self._results_stored: Counter[str] = Counter()
        self._has_no_grants = False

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

    def execute_project_sql(self, sql: str) -> None:
        self._needs_reset = True
        if _LOCKS_OUT_READERS.match(sql):

            def run() -> None:
                self.execute(sql)
                self.note_rewrite(bool(_MAY_REWRITE.match(sql)))

            self.patiently(run, self._written, self._log)
        else:
            self.execute(sql)

    def keep_setting(self, sql: str) -> None:
        if _SETTING.match(sql) and sql not in self._opening:
            self._opening.append(sql)

    @contextmanager
    def writing(
        self, schema: str, table: str, log: Log, *, after: Sequence[tuple[str, str]] = ()
    ) -> Iterator[None]:
        self._log, self._written = log, self.name(schema, table)
        modes = {lock_key(self.name(*read)): (read, "_shared") for read in after}
        modes[lock_key(self._written)] = ((schema, table), "")
        # Every step takes its locks in the same order, so that no two wait for each other.
        locks = [
            (name, f"advisory_xact_lock{mode}({key})")
            for key, (name, mode) in sorted(modes.items())
        ]
        with self._transaction():
            while locks:
                tries = (f"WHEN NOT pg_try_{lock} THEN {n}" for n, (_, lock) in enumerate(locks))
                ((refused,),) = self.query(f"SELECT CASE {' '.join(tries)} END")
                if refused is None:
                    break
                (name, lock), *locks = locks[refused:]
                log.info(f"Waiting for another run to finish with {'.'.join(name)}.")
                self.execute(f"SELECT pg_{lock}")
            yield

    def is_lost(self) -> bool:
        return self._connection.broken

    def describe_table(self, schema: str, table: str) -> tuple[RelationKind | None, dict[str, str]]:
        rows = self.query(
            "SELECT relkind, attname, format_type(atttypid, atttypmod) FROM pg_class "
            "JOIN pg_namespace ON pg_namespace.oid = relnamespace LEFT JOIN pg_attribute "
            "ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped "
            f"WHERE nspname = {literal(stored_name(schema))} "
            f"AND relname = {literal(stored_name(table))} ORDER BY attnum"
        )
        if not rows or rows[0][0] in "vm":
            return "view" if rows else None, {}
        return "table", {name: kind for _, name, kind in rows if name}

    def store_result(self, table: str, query: str) -> str:
        name = f"pg_temp.{table}"
        earlier = self._results_stored[table]
        self._results_stored[table] += 1
        if earlier >= _FRESH_RESULT_TABLES and self._has_columns_of(name, query):
            self.execute(f"TRUNCATE {name}; INSERT INTO {name} {query}\n; ANALYZE {name}")
            return name
        dropping = f"DROP TABLE IF EXISTS {name}; " if earlier else ""
        # Nothing else gathers statistics on a temporary table, and joins are planned from them.
        self.execute(
            f"{dropping}CREATE TEMP TABLE {table} ON COMMIT DROP AS {query}\n; ANALYZE {name}"
        )
        return name

    def columns_of_query(self, query: str) -> dict[str, str]:
        with self.trial():
            self.execute(f"CREATE TEMP VIEW sl_probe AS {query}")
            return self.columns_of("pg_temp.sl_probe")

    def _has_columns_of(self, table: str, query: str) -> bool:
        try:
            with self.trial():
                return list(self.columns_of(table).items()) == [
                    *self.columns_of_query(query).items()
                ]
        except QueryError as error:
            if error.kind == "machine":
                raise
            return False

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

    def editor(
        self, schema: str, table: str, log: Log, is_project_view: IsProjectView
    ) -> TableEditor:
        self._log, self._written = log, self.name(schema, table)
        return PostgresEditor(self, schema, table, log, is_project_view)

    def apply_access(
        self,
        schema: str,
        table: str,
        acl: Sequence[Grant],
        rls: Sequence[RowPolicy],
        audit_schema: str,
        log: Log,
    ) -> None:
        if not (acl or rls):
            # Only the step that holds a table adds to its grants, so one look is enough.
            self._has_no_grants = self._has_no_grants or not self.relation_kind(
                audit_schema, GRANTS
            )
        if acl or rls or not self._has_no_grants:
            TableAccess(self, schema, table, audit_schema, log).apply(acl, rls)

    def apply_access_to_views(
        self, schema: str, table: str, audit_schema: str, log: Log, is_project_view: IsProjectView
    ) -> None:
        TableAccess(self, schema, table, audit_schema, log).apply_to_views(is_project_view)

    def stored_name(self, name: str) -> str:
        return stored_name(name)

    def local_database(self) -> Database:
        return self._local

    def stored_column(self, name: str, local_type: str) -> tuple[str, str]:
        return stored_name(name), postgres_type(self._local.type_name(local_type))

    def copy_in(
        self, local_rows: str, columns: Mapping[str, str], table: str, names: Sequence[str]
    ) -> int:
        columns = {name: self._local.type_name(kind) for name, kind in columns.items()}
        is_binary = suits_binary(self._local, local_rows, columns)
        form, stream = ("binary", stream_as_binary) if is_binary else ("csv", stream_as_csv)
        statement = f"COPY {table} ({', '.join(map(identifier, names))}) FROM STDIN (FORMAT {form})"
        with self._errors(), self._connection.cursor() as cursor:
            with cursor.copy(statement) as copy:

                def send(chunk: bytes) -> None:
                    copy.write(chunk)
                    self._flush()

                stream(self._local, local_rows, columns, send)
            return cursor.rowcount

    def receive(self, local_rows: str, columns: Mapping[str, str]) -> str:
        stored = dict(map(self.stored_column, columns, columns.values()))
        listed = column_list(stored)
        table = f"pg_temp.sl_received_{lock_key(listed)}"
        self.execute(
            f"CREATE TEMP TABLE IF NOT EXISTS {table} ({listed}) ON COMMIT DROP; TRUNCATE {table}"
        )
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
