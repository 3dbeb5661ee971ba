"""The three tables of the journal, and the values in their rows. They are a stored format."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, TypeVar

from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval
from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.interface import Row, Warehouse

AUDIT_SCHEMA = "audit"
WRITES, DELIVERIES, INTERVALS = "dagster_writes", "dagster_deliveries", "dagster_intervals"
_ROWS_A_STATEMENT = 1000


@dataclass(frozen=True, kw_only=True)
class Write:
    """What one step did to a table. It is committed together with the rows."""

    # Counts the entries of the table, from 1. `id` is unique among all databases.
    write_number: int
    id: str
    written_at: datetime
    # The step: `load:<domain folder>.<table file>`, or `transform:<domain>.<task>`.
    writer: str
    # `looked` wrote no row, and `refused` was rolled back because a check failed.
    outcome: Literal["written", "looked", "refused"] = "written"
    run_id: str | None = None
    # Whether the table starts from nothing here, and whether those that read it must do so too.
    created: bool = False
    rebuilt: bool = False
    accepted: int = 0
    rejected: int = 0
    # The version of the step's code now, and when it first wrote the rows that it still has.
    code_version: str | None = None
    first_code_version: str | None = None
    # For each table that it read, the number of the latest write there.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    # If it only added rows, the lowest and the highest new value of each time column.
    added_times: Mapping[str, Sequence[float]] | None = None
    # The latest interval that the step has run for, and the start of the first that it was given.
    interval_start: datetime | None = None
    interval_end: datetime | None = None
    first_asked: datetime | None = None
    # The blocking expectations that failed, each with what it returned.
    failed_checks: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class BuiltInterval:
    """One interval whose rows an incremental transform has in its table."""

    interval_start: datetime
    interval_end: datetime
    # The key of a partition that is not a span of time.
    partition_key: str = ""
    code_version: str | None = None
    # For each filter of its SQL, a count and a hash of the input rows that it chose.
    input_rows: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # The late rows that it could not take in, because the table holds history.
    missed_rows: int = 0

    @property
    def interval(self) -> Interval:
        return Interval(self.interval_start, self.interval_end)


Entry = TypeVar("Entry", Write, Delivery, BuiltInterval)
_TABLE_OF = {Write: WRITES, Delivery: DELIVERIES, BuiltInterval: INTERVALS}
_KEYS = {
    WRITES: "write_number",
    DELIVERIES: "writer, number",
    INTERVALS: "writer, interval_start, interval_end, partition_key",
}
_JSON = {"inputs", "added_times", "failed_checks", "input_rows"}
_TIMES = {"written_at", "interval_start", "interval_end", "first_asked"}
_TYPES = {
    **dict.fromkeys(_TIMES, "TIMESTAMPTZ"),
    **dict.fromkeys(("created", "rebuilt", "is_correction"), "BOOLEAN"),
    **dict.fromkeys(("modified", "loaded_at"), "DOUBLE PRECISION"),
    **dict.fromkeys(("write_number", "number", "size", "missed_rows"), "BIGINT"),
    **dict.fromkeys(("accepted", "rejected", "ignored"), "BIGINT"),
}


def column_types(kind: type[Entry]) -> dict[str, str]:
    """Return the columns of the table that holds one kind of entry."""
    names = dict.fromkeys(["domain", "table_name", "writer", *(each.name for each in fields(kind))])
    return {name: _TYPES.get(name, "VARCHAR") for name in names}


def definitions(dialect: str) -> dict[str, str]:
    """Return the column list of each table, as CREATE TABLE takes it."""
    found = {}
    for kind, table in _TABLE_OF.items():
        found[table] = ", ".join(f'"{name}" {type}' for name, type in column_types(kind).items())
        # DuckDB scans fast enough without an index, and would pay for one at every write.
        if dialect != "duckdb":
            found[table] += f", {primary_key(table)}"
    return found


def primary_key(table: str) -> str:
    """Return the clause that declares a table's key."""
    return f"PRIMARY KEY (domain, table_name, {_KEYS[table]})"


def selected(kind: type[Entry]) -> str:
    """Return the select list that `from_row` reads."""
    names = (each.name for each in fields(kind))
    return ", ".join(f"extract(epoch FROM {n})" if n in _TIMES else f'"{n}"' for n in names)


def from_row(kind: type[Entry], row: Row) -> Entry:
    """Return the entry that a row holds. A NULL stands for the field's default."""
    values: dict[str, Any] = {}
    for each, value in zip(fields(kind), row, strict=True):
        if value is not None:
            value = json.loads(value) if each.name in _JSON else value
            values[each.name] = moment_of(value) if each.name in _TIMES else value
    return kind(**values)


def insert(
    warehouse: Warehouse, schema: str, owner: Mapping[str, str], entries: Sequence[Entry]
) -> None:
    """Add entries of one kind. `owner` gives their `domain`, `table_name` and `writer`."""
    for start in range(0, len(entries), _ROWS_A_STATEMENT):
        kind = type(entries[0])
        names = list(column_types(kind))
        rows = (
            ", ".join(value_sql(owner[n] if n in owner else getattr(each, n)) for n in names)
            for each in entries[start : start + _ROWS_A_STATEMENT]
        )
        table, listed = warehouse.name(schema, _TABLE_OF[kind]), '", "'.join(names)
        warehouse.execute(f'INSERT INTO {table} ("{listed}") VALUES ({"), (".join(rows)})')


def value_sql(value: object) -> str:
    """Return a field's value as a SQL literal."""
    if value is None:
        return "NULL"
    if isinstance(value, Mapping):
        return literal(json.dumps(value))
    if isinstance(value, datetime):
        return f"TIMESTAMPTZ '{value.astimezone(timezone.utc)}'"
    if isinstance(value, float):
        return f"CAST('{value!r}' AS DOUBLE PRECISION)"
    return literal(value.replace("\0", "")) if isinstance(value, str) else str(value)


def tuples_sql(rows: Iterable[Iterable[object]]) -> str:
    """Return rows of values as the list that follows IN."""
    return ", ".join(f"({', '.join(map(value_sql, row))})" for row in rows)


def moment_of(seconds: Any) -> datetime:
    """Return the moment for a number of seconds since 1970, as a database gives it."""
    return BEGINNING + timedelta(microseconds=round(seconds * 1_000_000))
