"""Reads a PostgreSQL database."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.sql.quoting import identifier, literal, qualified
from starlake_dagster.warehouse.interface import QueryError, RelationKind, Row, WarehouseReader

if TYPE_CHECKING:
    import psycopg

# Beginnings of SQLSTATE codes: the connection, a deadlock, resources, locks, a shutdown, the
# disk, a standby server, and privileges. None of them is the fault of the rows being written.
_MACHINE_STATES = ("08", "40", "53", "55P03", "57", "58", "XX", "25006", "42501")
_DATA_STATES = ("22", "23")


class PostgresReader(WarehouseReader):
    """Reads through a connection that `connect` opened. The caller closes it."""

    dialect = "postgres"

    def __init__(self, connection: "psycopg.Connection[Any]") -> None:
        self._connection = connection

    def name(self, schema: str, table: str) -> str:
        return qualified(stored_name(schema), stored_name(table))

    def query(self, sql: str, *, limit: int | None = None) -> list[Row]:
        with self._errors(sql):
            if limit is None:
                cursor = self._connection.execute(sql)
                return cursor.fetchall() if cursor.description else []
        # A cursor on the server sends no more rows than are asked for.
        with self._transaction(rollback=True):
            self.query(f"DECLARE sl_cursor CURSOR FOR {sql}")
            return self.query(f"FETCH {limit} FROM sl_cursor")

    def relation_kind(self, schema: str, table: str) -> RelationKind | None:
        rows = self.query(
            "SELECT relkind FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            f"WHERE nspname = {literal(stored_name(schema))} "
            f"AND relname = {literal(stored_name(table))}"
        )
        return ("view" if rows[0][0] in "vm" else "table") if rows else None

    def columns(self, schema: str, table: str) -> dict[str, str]:
        return self.columns_of(self.name(schema, table))

    def columns_of(self, relation: str) -> dict[str, str]:
        return dict(
            self.query(
                "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
                f"WHERE attrelid = {literal(relation)}::regclass "
                "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            )
        )

    def preview(self, schema: str, table: str, rows: int) -> list[tuple[str | None, ...]]:
        texts = (f"CAST({identifier(name)} AS TEXT)" for name in self.columns(schema, table))
        return self.query(f"SELECT {', '.join(texts)} FROM {self.name(schema, table)} LIMIT {rows}")

    @contextmanager
    def reading_in(self, schema: str) -> Iterator[None]:
        with self._transaction(rollback=True):
            self.query("SET TRANSACTION READ ONLY")
            self.use_schema(schema)
            yield

    def use_schema(self, schema: str) -> None:
        # The rest of the path stays, for the functions and types of extensions.
        first = literal(f"{identifier(stored_name(schema))}, ")
        rest = "coalesce(nullif(current_setting('search_path'), ''), 'pg_catalog')"
        self.query(
            f"SELECT set_config('search_path', {first} || {rest}, true) "
            f"WHERE NOT starts_with(current_setting('search_path'), {first})"
        )

    @contextmanager
    def _transaction(self, *, rollback: bool = False) -> Iterator[None]:
        """Open a transaction, or a savepoint within one."""
        with self._errors(), self._connection.transaction(force_rollback=rollback):
            yield

    @contextmanager
    def _errors(self, sql: str = "") -> Iterator[None]:
        """Turn the driver's errors into QueryError, and cancel a query that is interrupted."""
        import psycopg

        connection = self._connection
        try:
            yield
        except psycopg.Error as error:
            raise _query_error(error, sql) from None
        except BaseException:
            if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=5)
                connection.close()
            raise


def _query_error(error: "psycopg.Error", sql: str) -> QueryError:
    report, state = error.diag, error.sqlstate or "08"
    parts = (report.message_primary or str(error), report.message_detail, report.message_hint)
    message = ". ".join(" ".join(part.split()).rstrip(".") for part in parts if part)
    if state.startswith(_MACHINE_STATES):
        return QueryError(message, "machine", code=state)
    position = report.statement_position
    line = sql.count("\n", 0, int(position) - 1) + 1 if position else None
    if state.startswith(_DATA_STATES):
        return QueryError(message, "data", line, state)
    return QueryError(message, "syntax" if state == "42601" else "other", line, state)
