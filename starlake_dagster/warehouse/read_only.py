"""What the readers that check a warehouse share: each runs single queries, and nothing else."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlglot import exp

from starlake_dagster.sql.parsing import SqlError
from starlake_dagster.sql.scripts import split_statements
from starlake_dagster.warehouse.interface import QueryError, Row, WarehouseReader

# Given a schema and a table, returns the database that the project names for it, if any.
DatabaseOf = Callable[[str, str], str | None]

_QUERY_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "(")
_SESSION_SETTING = re.compile(r"(?:SET|USE|ALTER\s+SESSION)\s", re.IGNORECASE)


class ReadOnlyWarehouse(WarehouseReader):
    """A connection through which Dagster checks tables that another program writes."""

    # The schema that bare table names mean, within `reading_in`.
    _default_schema: str | None = None

    @abstractmethod
    def close(self) -> None:
        """End the connection."""

    @abstractmethod
    def _fetch(self, sql: str) -> list[Row]:
        """Run one statement with `_default_schema` in force, and return all its rows."""

    def query(self, sql: str, *, limit: int | None = None) -> list[Row]:
        """Return the rows of a query. With `limit`, the query may be one that the project wrote.

        It is then run as a subquery, where no database accepts a statement that writes.
        """
        if limit is None:
            return self._fetch(sql)
        query = _sole_query(sql, self.dialect)
        return self._fetch(f"SELECT * FROM (\n{query}\n) AS sl_result LIMIT {limit}")

    @contextmanager
    def reading_in(self, schema: str) -> Iterator[None]:
        self._default_schema = schema
        try:
            yield
        finally:
            self._default_schema = None

    def apply_session_settings(self, pre_actions: str) -> None:
        """Run those of a connection's `preActions` that only set up the session."""
        for statement in _statements(pre_actions, self.dialect):
            if _SESSION_SETTING.match(statement):
                self._set_up_session(statement)

    def _set_up_session(self, statement: str) -> None:
        self._fetch(statement)

    def can_preview(self, schema: str, table: str) -> bool:
        """Return whether a few rows of a table that exists can be had at little cost."""
        return True

    def quoted(self, name: str) -> str:
        """Return a name, spelt as the database stores it, in this database's quotes."""
        return exp.to_identifier(name, quoted=True).sql(self.dialect)

    def literal(self, text: str) -> str:
        """Return text as a string constant of this database."""
        return exp.Literal.string(text).sql(self.dialect)


def as_text(row: Row) -> tuple[str | None, ...]:
    """Return the values that a driver gave as the text of a preview."""
    return tuple(None if value is None else _text_of(value) for value in row)


def _text_of(value: object) -> str:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes | bytearray) else str(value)


def _sole_query(sql: str, dialect: str) -> str:
    statements = _statements(sql, dialect)
    if len(statements) != 1 or not statements[0].upper().startswith(_QUERY_STARTS):
        message = "It was not run, because a check in the warehouse must be a single SELECT."
        raise QueryError(message, "syntax")
    return statements[0]


def _statements(script: str, dialect: str) -> list[str]:
    try:
        return [statement.sql for statement in split_statements(script, dialect)]
    except SqlError:
        raise QueryError("The SQL leaves a quote or a comment open.", "syntax") from None
