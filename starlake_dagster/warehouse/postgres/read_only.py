"""Reads PostgreSQL and Redshift in read-only transactions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlake_dagster.warehouse.interface import RelationKind, Row
from starlake_dagster.warehouse.postgres.connection import connect, jdbc_properties
from starlake_dagster.warehouse.postgres.reader import PostgresReader
from starlake_dagster.warehouse.read_only import ReadOnlyWarehouse, as_text

if TYPE_CHECKING:
    import psycopg

# The other names that Redshift's JDBC driver has for two options.
_REDSHIFT_ALIASES = {"uid": "user", "pwd": "password"}


class ReadOnlyPostgres(ReadOnlyWarehouse, PostgresReader):
    """Runs each query in a read-only transaction of its own.

    The session itself is given no setting, since a connection pooler may hand it to a writer.
    """

    def __init__(self, options: Mapping[str, str], root: Path) -> None:
        PostgresReader.__init__(self, connect(options, root))
        self._connection.read_only = True
        self._search_path = jdbc_properties(options).get("currentschema")
        self._settings: list[str] = []

    def close(self) -> None:
        self._connection.close()

    def _fetch(self, sql: str) -> list[Row]:
        with self._cursor(sql) as cursor:
            return cursor.fetchall()

    def _set_up_session(self, statement: str) -> None:
        self._settings.append(statement)
        self._fetch("SELECT 1")

    @contextmanager
    def _cursor(self, sql: str) -> Iterator["psycopg.Cursor[Any]"]:
        with self._transaction(rollback=True), self._errors(sql):
            if self._search_path:
                self._connection.execute(self._search_path_statement("", self._search_path))
            for setting in self._settings:
                self._connection.execute(setting)
            if self._default_schema:
                self.use_schema(self._default_schema)
            yield self._connection.execute(sql)

    def use_schema(self, schema: str) -> None:
        ((path,),) = self._connection.execute("SHOW search_path").fetchall()
        first = self.name(schema, "")
        self._connection.execute(self._search_path_statement(first, path))

    def _search_path_statement(self, first: str, rest: str) -> str:
        # The rest of the path stays, for the functions and types of extensions.
        path = ", ".join(filter(None, (first, rest)))
        return f"SELECT set_config('search_path', {self.literal(path)}, true)"


class ReadOnlyRedshift(ReadOnlyPostgres):
    """Redshift speaks PostgreSQL's protocol, but has its own catalog and fewer casts."""

    dialect = "redshift"

    def __init__(self, options: Mapping[str, str], root: Path) -> None:
        super().__init__({_REDSHIFT_ALIASES.get(k.lower(), k): v for k, v in options.items()}, root)

    def name(self, schema: str, table: str) -> str:
        return ".".join(self.quoted(part.lower()) for part in (schema, table) if part)

    def relation_kind(self, schema: str, table: str) -> RelationKind | None:
        rows = self.query(
            "SELECT c.relkind FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace "
            f"WHERE n.nspname = {self.literal(schema.lower())} "
            f"AND c.relname = {self.literal(table.lower())}"
        )
        return ("view" if rows[0][0] == "v" else "table") if rows else None

    def columns(self, schema: str, table: str) -> dict[str, str]:
        # The catalog has no columns for a late-binding view.
        with self._cursor(f"SELECT * FROM {self.name(schema, table)} LIMIT 0") as cursor:
            return {column.name: column.type_display for column in cursor.description or ()}

    def preview(self, schema: str, table: str, rows: int) -> list[tuple[str | None, ...]]:
        # Redshift cannot cast a boolean to text.
        found = self.query(f"SELECT * FROM {self.name(schema, table)} LIMIT {rows}")
        return [as_text(row) for row in found]

    def _search_path_statement(self, first: str, rest: str) -> str:
        # Redshift shows `$user` with no quotes, and takes it only with them.
        names = (name.strip().strip('"') for name in rest.split(","))
        path = ", ".join(filter(None, [first, *(self.literal(name) for name in names if name)]))
        return f"SET LOCAL search_path TO {path}"
