"""Reads a Snowflake account."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlake_dagster.model.deadlines import within
from starlake_dagster.sql.quoting import qualified
from starlake_dagster.warehouse.interface import QueryError, RelationKind, Row
from starlake_dagster.warehouse.read_only import DatabaseOf, ReadOnlyWarehouse, as_text
from starlake_dagster.warehouse.snowflake.connection import connect

# Snowflake's numbers for "does not exist or not authorized".
_NOT_FOUND = (2003, 2043)
# How long a look at the catalogue may take. With the login, it fits a sensor's 60 seconds.
_LOOKUP_SECONDS = 20


class _NotFound(QueryError):
    """The object does not exist, or the role may not see it. Snowflake does not say which."""


class ReadOnlySnowflake(ReadOnlyWarehouse):
    """Snowflake has no read-only session, so only the role's privileges add to our own guard."""

    dialect = "snowflake"

    def __init__(self, options: Mapping[str, str], root: Path, database_of: DatabaseOf) -> None:
        self._connection = connect(options, root)
        self._database_of = database_of

    def close(self) -> None:
        self._connection.close(retry=False)

    def name(self, schema: str, table: str) -> str:
        return qualified(self._database_of(schema, table), schema, table, engine="snowflake")

    def relation_kind(self, schema: str, table: str) -> RelationKind | None:
        # SHOW, unlike the information schema, needs no running virtual warehouse.
        place = qualified(self._database_of(schema, table), schema, engine="snowflake")
        try:
            show = f"SHOW TERSE OBJECTS LIKE {self.literal(table)} IN SCHEMA {place}"
            rows = within(_LOOKUP_SECONDS, "Snowflake", lambda: self._fetch(show))
        except TimeoutError as error:
            raise QueryError(f"{error}.", "machine") from None
        except _NotFound:
            return None
        wanted = qualified(table, engine="snowflake")
        kinds = [kind for _, name, kind, *_ in rows if self.quoted(name) == wanted]
        return ("view" if "VIEW" in kinds[0] else "table") if kinds else None

    def columns(self, schema: str, table: str) -> dict[str, str]:
        rows = self._fetch(f"DESCRIBE TABLE {self.name(schema, table)}")
        return {name: kind for name, kind, *_ in rows}

    def preview(self, schema: str, table: str, rows: int) -> list[tuple[str | None, ...]]:
        found = self._fetch(f"SELECT * FROM {self.name(schema, table)} LIMIT {rows}")
        return [as_text(row) for row in found]

    def _fetch(self, sql: str) -> list[Row]:
        with self._cursor() as cursor:
            if schema := self._default_schema:
                place = qualified(self._database_of(schema, ""), schema, engine="snowflake")
                cursor.execute(f"USE SCHEMA {place}")
            return list(cursor.execute(sql).fetchall())

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        """Open a cursor, and turn the connector's errors into QueryError."""
        from snowflake.connector import errors

        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except errors.Error as error:
            message = " ".join(str(error.raw_msg or error).split())
            if error.errno in _NOT_FOUND:
                raise _NotFound(message) from None
            is_about_sql = isinstance(error, errors.ProgrammingError)
            raise QueryError(message, "other" if is_about_sql else "machine") from None
