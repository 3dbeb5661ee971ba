"""The journal: the one record of what the built-in engine has written, kept in the database.

An entry is committed with its rows, so the journal says what a table holds even when the process
that wrote it was killed.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timezone
from typing import Any

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.journal import tables
from starlake_dagster.engine.journal.tables import (
    AUDIT_SCHEMA,
    DELIVERIES,
    INTERVALS,
    WRITES,
    BuiltInterval,
    Write,
)
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.interface import Warehouse

__all__ = ["AUDIT_SCHEMA", "BuiltInterval", "Journal", "LatestWrites", "Write", "latest_writes"]


class LatestWrites:
    """The entries of one table that matter now: the latest of each kind, by each step."""

    def __init__(self, entries: Iterable[Write] = ()) -> None:
        self.entries = sorted(entries, key=lambda each: each.write_number, reverse=True)

    def latest(self, *outcomes: str, **values: object) -> Write | None:
        """Return the latest entry with one of these outcomes, or any, and with these values."""
        fitting = (each for each in self.entries if not outcomes or each.outcome in outcomes)
        return next(
            (e for e in fitting if all(getattr(e, k) == v for k, v in values.items())), None
        )

    def number(self, **values: object) -> int:
        """Return the number of the latest entry that wrote rows and has these values, or 0."""
        found = self.latest("written", **values)
        return found.write_number if found else 0

    @property
    def state_id(self) -> str | None:
        """An id that changes whenever the results of the table's checks may have."""
        found = self.latest("written", "refused")
        return found.id if found else None


def latest_writes(
    warehouse: Warehouse, schema: str, names: Collection[tuple[str, str]]
) -> dict[tuple[str, str], LatestWrites]:
    """Read the journal in `schema` for some tables, by their lower-case domains and names."""
    found = defaultdict(list)
    kinds = "PARTITION BY domain, table_name, writer, outcome, created, rebuilt"
    for domain, table, *row in warehouse.query(
        f"SELECT domain, table_name, {tables.selected(Write)} FROM ("
        f"SELECT *, row_number() OVER ({kinds} ORDER BY write_number DESC) AS sl_place "
        f"FROM {warehouse.name(schema, WRITES)} "
        f"WHERE (domain, table_name) IN ({tables.tuples_sql(names)})) AS entries WHERE sl_place = 1"
    ):
        found[domain, table].append(tables.from_row(Write, tuple(row)))
    return {name: LatestWrites(found[name]) for name in names}


class Journal:
    """One step's part of the journal. Whoever adds to it must hold the table's lock."""

    def __init__(self, job: Job, target: Target, warehouse: Warehouse) -> None:
        self.schema = job.schema_for(AUDIT_SCHEMA)
        self.table = (target.domain.lower(), target.table.lower())
        self._warehouse = warehouse
        self._writer = target.writer
        self._owner = {"domain": self.table[0], "table_name": self.table[1], "writer": self._writer}
        self._own = " AND ".join(f"{name} = {literal(text)}" for name, text in self._owner.items())

    def writes(self) -> LatestWrites:
        """Return the latest entries of the table."""
        return latest_writes(self._warehouse, self.schema, [self.table])[self.table]

    def writes_after(self, table: tuple[str, str], number: int) -> list[Write]:
        """Return the entries that wrote rows to a table after the entry of that number."""
        rows = self._warehouse.query(
            f"SELECT {tables.selected(Write)} FROM {self._name(WRITES)} "
            f"WHERE (domain, table_name) IN ({tables.tuples_sql([table])}) "
            f"AND write_number > {number} AND outcome = 'written'"
        )
        return [tables.from_row(Write, row) for row in rows]

    def add_write(self, known: LatestWrites, **values: Any) -> LatestWrites:
        """Add an entry after those that are `known`, and return them with the new one."""
        last, now = known.latest(), datetime.now(timezone.utc)
        number = last.write_number + 1 if last else 1
        entry = Write(
            write_number=number, id=uuid.uuid4().hex, written_at=now, writer=self._writer, **values
        )
        tables.insert(self._warehouse, self.schema, self._owner, [entry])
        return LatestWrites([entry, *known.entries])

    def deliveries(self, fate: str | None = None) -> list[Delivery]:
        """Return the load's deliveries, or those of one fate, in the order of their loading."""
        rows = self._warehouse.query(
            f"SELECT {tables.selected(Delivery)} FROM {self._name(DELIVERIES)} WHERE {self._own} "
            f"{f'AND fate = {literal(fate)}' if fate else ''} ORDER BY loaded_at, number"
        )
        return [tables.from_row(Delivery, row) for row in rows]

    def save_deliveries(self, entries: Sequence[Delivery], replacing: Collection[int]) -> None:
        """Add deliveries, in place of those with the numbers in `replacing`."""
        if replacing:
            self._delete(DELIVERIES, f"number IN ({', '.join(map(str, replacing))})")
        tables.insert(self._warehouse, self.schema, self._owner, entries)

    def intervals(self) -> list[BuiltInterval]:
        """Return the intervals that the transform has built, oldest first."""
        rows = self._warehouse.query(
            f"SELECT {tables.selected(BuiltInterval)} FROM {self._name(INTERVALS)} "
            f"WHERE {self._own} ORDER BY interval_start, interval_end"
        )
        return [tables.from_row(BuiltInterval, row) for row in rows]

    def save_intervals(self, old: Sequence[BuiltInterval], new: Sequence[BuiltInterval]) -> None:
        """Change the transform's intervals from the `old` ones, as they were read, to the `new`."""

        def by_key(entries: Sequence[BuiltInterval]) -> dict[tuple[object, ...], BuiltInterval]:
            return {(*each.interval, each.partition_key): each for each in entries}

        before, after = by_key(old), by_key(new)
        stale = [key for key, each in before.items() if after.get(key) != each]
        if stale and len(stale) == len(before):
            self._delete(INTERVALS, "true")
        elif stale:
            keys = "(interval_start, interval_end, partition_key)"
            self._delete(INTERVALS, f"{keys} IN (VALUES {tables.tuples_sql(stale)})")
        fresh = [each for key, each in after.items() if before.get(key) != each]
        tables.insert(self._warehouse, self.schema, self._owner, fresh)

    def _delete(self, table: str, condition: str) -> None:
        self._warehouse.execute(
            f"DELETE FROM {self._name(table)} WHERE {self._own} AND {condition}"
        )

    def _name(self, table: str) -> str:
        return self._warehouse.name(self.schema, table)
