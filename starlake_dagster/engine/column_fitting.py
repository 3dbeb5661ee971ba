"""Gives a table's columns types that hold both their stored values and the new ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from starlake_dagster.engine.job import Target
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import identifier
from starlake_dagster.sql.type_changes import (
    NULL_TYPE,
    common_decimal,
    holds_all,
    is_parsed_from_text,
    is_refinement,
    is_same_kind,
    is_text,
)
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Warehouse
from starlake_dagster.warehouse.table_editor import TableEditor

# The type that a column gets from a bare NULL.
_PLACEHOLDERS = {"duckdb": "INTEGER", "postgres": "text"}


@dataclass(frozen=True)
class IncomingRows:
    """Rows to write: a relation in the warehouse, with the names and types of its columns."""

    relation: str
    columns: Mapping[str, str]
    # A further column of the relation, by which the later of two otherwise equal rows wins.
    arrival: str | None = None
    # Whether the project declares these types. If not, they are whatever a query happened to give.
    declared: bool = False
    # In lower case, the columns of a query to which its task's `attributes` give a type.
    typed: Collection[str] = ()


@dataclass(frozen=True)
class ColumnFitter:
    """Changes the types of a table's columns where it must, and keeps `columns` up to date."""

    warehouse: Warehouse
    target: Target
    log: Log
    editor: TableEditor
    columns: dict[str, str]

    def value_for(self, column: str, rows: IncomingRows, source: str) -> str:
        """Make `column` fit for the values of `source`, and return the SQL that converts them."""
        old, new = self.columns[column], rows.columns[source]
        if old != new and (kind := self._best_type(column, rows, source)) != old:
            cast = f"CAST({identifier(column)} AS {kind})"
            value = cast if self._has_values(self.editor.name, column) else f"CAST(NULL AS {kind})"
            self.editor.retype_column(column, kind, value)
            self.columns[column] = kind
            self.log.info(f"{self.target.label}.{column} changes from {old} to {kind}.")
        kind, value = self.columns[column], identifier(source)
        return value if kind == new else f"CAST({value} AS {kind})"

    def _best_type(self, column: str, rows: IncomingRows, source: str) -> str:
        old, new = self.columns[column], rows.columns[source]
        if self._is_placeholder(column, rows, source):
            return new
        if holds_all(old, new) or (is_text(new) and is_parsed_from_text(old) and rows.declared):
            return old
        # A type that somebody chose for the column stays for as long as the values fit it.
        prefers_new = rows.declared and not (is_same_kind(old, new) or is_refinement(old, new))
        wider = [common_decimal(old, new) or new, new]
        if rows.declared and is_refinement(old, new) and is_text(new) and not is_text(old):
            return self._owners_type(column, rows, source)
        for kind in dict.fromkeys([*wider, old] if prefers_new else [old, *wider]):
            if kind != NULL_TYPE and self._holds(kind, rows.relation, source, new):
                if self._holds(kind, self.editor.name, column, old):
                    break
        else:
            cause = (
                f"the column {column} of {self.target.label} is {old} and its new values are "
                f"{new}, and neither type holds all the values"
            )
            fix = f"Keep to {old}, or make the table anew with full_refresh."
            raise ProjectError(Problem(self.target.declared_in, cause, fix))
        if kind == old and prefers_new and is_text(old):
            cause = (
                f"the column {column} of {self.target.label} is text, and its stored values are "
                f"not written as {new}, so it would hold two spellings"
            )
            fix = "Use full_refresh, to read every delivery with the declared type."
            raise ProjectError(Problem(self.target.declared_in, cause, fix))
        return kind

    def _owners_type(self, column: str, rows: IncomingRows, source: str) -> str:
        """Return the column's own type, such as an enum, unless that would cut a value."""
        old, value = self.columns[column], identifier(source)
        # A value that the type cannot take at all fails here, in the database's own words.
        cut = f"length(CAST(CAST({value} AS {old}) AS TEXT)) < length({value})"
        if self.warehouse.has_rows(rows.relation, cut):
            raise QueryError(f"a value of {column} would be cut by its type {old}", "data")
        return old

    def _is_placeholder(self, column: str, rows: IncomingRows, source: str) -> bool:
        """Tell whether a column has only been a bare NULL so far, and now gets values."""
        return (
            not rows.declared
            and self.columns[column] == _PLACEHOLDERS[self.warehouse.dialect]
            and column.lower() not in rows.typed
            and not self._has_values(self.editor.name, column)
            and self._has_values(rows.relation, source)
            and column not in self.editor.owners_columns().relied_on
        )

    def _has_values(self, relation: str, column: str) -> bool:
        return self.warehouse.has_rows(relation, f"{identifier(column)} IS NOT NULL")

    def _holds(self, kind: str, relation: str, column: str, present: str) -> bool:
        survive = self.warehouse.values_survive
        return holds_all(kind, present) or survive(relation, column, present, kind)
