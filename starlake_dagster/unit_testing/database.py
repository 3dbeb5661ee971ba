"""Puts a test's rows into its DuckDB database, and compares the result with the expected rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from starlake_dagster.errors import Problem, ProjectError, suggest
from starlake_dagster.sql.quoting import identifier, literal, qualified
from starlake_dagster.unit_testing.row_files import Cell, Row, RowFile
from starlake_dagster.unit_testing.values import ValueType, comparable, is_altered, text_sql


class RowDifference(NamedTuple):
    """How a result differs from a file of expected rows. A repeated row is listed each time."""

    file: str
    columns: tuple[str, ...]
    missing: list[Row]
    unexpected: list[Row]


def create_table(
    connection: DuckDBPyConnection,
    name: tuple[str, str],
    given: RowFile,
    declared: Mapping[str, str],
) -> None:
    """Make a table of a file's rows. `declared` has the columns whose DuckDB types are known."""
    types = dict(declared)
    for column in given.columns:
        if column.lower() not in map(str.lower, declared):
            types[column] = _undeclared_type(connection, given, column)
    if not types:
        raise ProjectError(Problem(given.file, "names no column", "Use a CSV file with a header."))
    kinds = {column: ValueType.of(connection, kind) for column, kind in types.items()}
    for row in _typed_rows(connection, given, kinds):
        for column, value in zip(kinds, row, strict=True):
            if isinstance(value, _Misfit):
                cause = f'has "{value}" in the column {column}, whose type is {types[column]}'
                raise ProjectError(Problem(given.file, cause, "Correct the value."))
    typed = (f"TRY_CAST(col{n} AS {kinds[c].sql}) AS {identifier(c)}" for n, c in enumerate(kinds))
    connection.execute(
        f"CREATE SCHEMA IF NOT EXISTS {identifier(name[0])}; "
        f"CREATE TABLE {qualified(*name)} AS {_select(typed, given, kinds)}"
    )


def compare(
    connection: DuckDBPyConnection, query: str, expected: RowFile, *, may_have_more: bool = False
) -> RowDifference | None:
    """Return how a query's rows differ from a file's, in any order, or None if they do not.

    With `may_have_more`, the file's columns that the query lacks are left out.
    """
    relation = connection.sql(query)
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))
    check_columns(expected, () if may_have_more else types)
    given = {name.lower() for name in expected.columns}
    if not expected.is_json and (absent := [name for name in types if name.lower() not in given]):
        query_file = expected.file.rpartition("/")[2].rpartition(".")[0] + ".sql"
        fix = f"Add it, or list the columns to compare in {query_file}."
        raise ProjectError(Problem(expected.file, f"lacks the column {absent[0]}", fix, 1))
    kinds = {column: ValueType.of(connection, kind) for column, kind in types.items()}
    # A value that its column's type cannot hold stays as it is written, and so matches nothing.
    wanted = Counter(_typed_rows(connection, expected, kinds))
    texts = ", ".join(f"CAST(#{n} AS {k.as_text})" for n, k in enumerate(kinds.values(), 1))
    rows = connection.execute(f"SELECT {texts} FROM ({query}\n)").fetchall()
    found = Counter(tuple(map(comparable, row, kinds.values())) for row in rows)
    if wanted == found:
        return None
    missing, unexpected = (list(rows.elements()) for rows in (wanted - found, found - wanted))
    return RowDifference(expected.file, tuple(types), missing, unexpected)


def check_columns(given: RowFile, known: Iterable[str]) -> None:
    """Raise ProjectError if a file has a column that is not among the known ones, if any."""
    names = {name.lower(): name for name in known}
    for column in given.columns if names else ():
        if column.lower() not in names:
            fix = suggest(column, names.values(), f"The columns are {', '.join(names.values())}.")
            cause = f"has the column {column}, which its table lacks"
            raise ProjectError(Problem(given.file, cause, fix))


class _Misfit(str):
    """A value, as it is written, that its column's type cannot hold."""


def _typed_rows(
    connection: DuckDBPyConnection, given: RowFile, kinds: Mapping[str, ValueType]
) -> Iterator[Row]:
    """Yield a file's rows as `comparable` gives them once they have these types."""
    items = (
        f"col{n}, CAST(TRY_CAST(col{n} AS {kind.sql}) AS {kind.as_text})"
        for n, kind in enumerate(kinds.values())
    )
    rows = connection.execute(_select(items, given, kinds)).fetchall()

    def typed(cell: Cell, written: Any, stored: Any, kind: ValueType) -> Cell:
        if (cell and cell != "null" and written is None) or is_altered(written, stored, kind):
            return _Misfit(cell)
        return comparable(stored, kind)

    for cells, row in zip(zip(*map(given.cells, kinds), strict=True), rows, strict=True):
        yield tuple(map(typed, cells, row[::2], row[1::2], kinds.values()))


def _select(items: Iterable[str], given: RowFile, kinds: Mapping[str, ValueType]) -> str:
    """Return a query over a file's rows, whose values are `col0`, `col1`... and end in text."""
    rows = list(zip(*map(given.cells, kinds), strict=True)) or [(None,) * len(kinds)]
    values = "), (".join(", ".join(map(text_sql, row, kinds.values())) for row in rows)
    return f"SELECT {', '.join(items)} FROM (VALUES ({values})) LIMIT {len(given.rows)}"


def _undeclared_type(connection: DuckDBPyConnection, given: RowFile, column: str) -> str:
    if (kind := given.likely_type(column)) != "JSON":
        return kind
    every_value = literal(f"[{','.join(filter(None, given.cells(column)))}]")
    structure = connection.sql(f"SELECT json_structure({every_value})").fetchall()[0][0]
    return str(connection.sql(f"SELECT from_json({every_value}, {literal(structure)})[1]").types[0])
