"""Finds the intervals whose input rows have changed since a transform built them.

Each interval keeps a count and a sum of hashes of the rows that each filter chose. They are taken
again only for an input that was written, and only where the journal says that times were added.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.journal import BuiltInterval, Write
from starlake_dagster.engine.journal.tables import moment_of, value_sql
from starlake_dagster.engine.transforms.conditions import IntervalSql, is_time
from starlake_dagster.model.plan import LoadStep, dotted
from starlake_dagster.planning.outcomes.increments import (
    FilteredInput,
    IncrementPlanner,
    Increments,
)
from starlake_dagster.planning.outcomes.requests import Change
from starlake_dagster.planning.outcomes.step_traits import clock_columns, written_table
from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.sql.quoting import identifier

# A table that no journal covers is looked at in this many of the latest intervals.
LATEST_INTERVALS = 3
_INTERVALS_A_QUERY = 60
# A filter on days, or in another time zone, may choose rows that lie this far outside its interval.
_MARGIN = timedelta(hours=26)
# Each row sets one bit in each of these masks, so a new bit proves that a row is new.
_MASKS = 4

# The count of rows, a name for the way of hashing, the sum of the hashes, and any masks.
Fingerprint = Sequence[Any]


class InputRows:
    """The tables that an incremental transform filters by its interval."""

    def __init__(
        self, held: HeldTable, planner: IncrementPlanner, increments: Increments, sql: IntervalSql
    ) -> None:
        self._held, self._planner, self._increments = held, planner, increments
        self._inputs = [_Input(held, planner, increments, sql, each) for each in increments.inputs]
        # A table that copies a load's stamps may lag behind it, and so get them late.
        self._watched = [e for e in self._inputs if not (increments.misses_nothing and e.is_load)]

    def fingerprints(self, intervals: Sequence[Interval]) -> dict[Interval, dict[str, Fingerprint]]:
        """Return what the inputs hold now in each of these intervals."""
        found: dict[Interval, dict[str, Fingerprint]] = {each: {} for each in intervals}
        for source in self._watched:
            for interval, fingerprint in source.fingerprints(intervals):
                found[interval][source.key] = fingerprint
        return found

    def review(
        self, built: Sequence[BuiltInterval], seen: Mapping[str, Any], *, can_redo: bool
    ) -> tuple[list[BuiltInterval], list[Change]]:
        """Return the built intervals with what their inputs hold now, and the changes among them.

        `seen` has the number of each input's latest write at the transform's last run.
        """
        reviewed = {each.interval: each for each in built if not each.partition_key}
        changes = []
        for source in self._watched:
            suspects, additions = self._suspects(source, list(reviewed), seen)
            unknown = [span for span, each in reviewed.items() if source.key not in each.input_rows]
            for interval, now in source.fingerprints(sorted({*suspects, *unknown})):
                entry = reviewed[interval]
                before = entry.input_rows.get(source.key)
                entry = replace(entry, input_rows={**entry.input_rows, source.key: now})
                if before is None:
                    # Nothing was recorded, so only a write that is known to lie there counts.
                    is_changed = bool(additions) and can_redo and interval in suspects
                elif self._increments.misses_nothing:
                    is_changed = now[0] > before[0]
                else:
                    is_changed = _differ(before, now)
                more = now[0] - before[0] if before else 0
                if self._increments.history:
                    missed = max(more, 1) if before and is_changed and _is_new(before, now) else 0
                    entry = replace(entry, missed_rows=entry.missed_rows + missed)
                elif is_changed:
                    changes.append(Change(interval, dotted(source.table), more, bool(additions)))
                reviewed[interval] = entry
        return [*reviewed.values(), *(each for each in built if each.partition_key)], changes

    def oldest_row(self) -> datetime | None:
        """Return the earliest time in the filtered columns."""
        return min((at for each in self._inputs for at in each.extremes("min")), default=None)

    def newest_stamp(self, since: datetime) -> datetime | None:
        """Return the latest time that a load has stamped on an input's rows, if it is that late."""
        stamped = (each for each in self._inputs if each.is_stamped)
        return max((at for each in stamped for at in each.extremes("max", since)), default=None)

    def type_of(self, name: Sequence[str], column: str) -> str | None:
        """Return the type of a column of an input, which is named as the SQL names it."""
        inputs = (each for each in self._inputs if each.filter.table == tuple(name))
        return next((each.columns.get(column, ("", None))[1] for each in inputs), None)

    def _suspects(
        self, source: "_Input", built: list[Interval], seen: Mapping[str, Any]
    ) -> tuple[set[Interval], list[Write]]:
        """Return the intervals that may have changed, and the writes if they only added rows."""
        tables, journals = self._planner.tables_behind([source.table]), self._held.input_writes
        if any(table not in journals or not self._is_journaled(table) for table in tables):
            return set(built[-LATEST_INTERVALS:] if self._increments.history else built), []
        if all(journals[table].number() == seen.get(dotted(table)) for table in tables):
            return set(), []
        table, number = (source.table[0], source.table[1]), seen.get(dotted(source.table), 0)
        writes = self._held.journal.writes_after(table, number) if len(tables) == 1 else []
        if not writes or any(each.added_times is None for each in writes):
            return set(built), []
        ranges = [(each.added_times or {}).get(c) for each in writes for c in source.filter.columns]
        if None in ranges:
            return set(built), writes
        spans = [(moment_of(low), moment_of(high)) for low, high in filter(None, ranges)]
        return {each for each in built if any(source.may_choose(each, *s) for s in spans)}, writes

    def _is_journaled(self, table: Sequence[str]) -> bool:
        writers = self._planner.writers_of(tuple(table))
        return all(each.dag.capabilities.in_process for each in writers)


class _Input:
    """One filter on one table."""

    def __init__(
        self,
        held: HeldTable,
        planner: IncrementPlanner,
        increments: Increments,
        sql: IntervalSql,
        source: FilteredInput,
    ) -> None:
        self.table, self.filter, self.is_stamped = source.table, source.filter, source.is_stamped
        self.key = _digest(dotted(source.table), source.filter.condition, source.filter.columns)
        self._held, self._increments, self._sql = held, increments, sql
        self._writers = planner.writers_of(source.table)
        self.is_load = all(isinstance(each, LoadStep) for each in self._writers)
        self._warehouse = held.warehouse

    @cached_property
    def columns(self) -> dict[str, tuple[str, str]]:
        """The name and the type of each column, by its name in lower case."""
        found = self._warehouse.columns_of(self._name) if self._name else {}
        return {name.lower(): (name, kind) for name, kind in found.items()}

    def may_choose(self, interval: Interval, low: datetime, high: datetime) -> bool:
        """Tell whether the filter may choose a row whose time lies between `low` and `high`."""
        not_too_old = self.filter.reaches_back or interval.start - _MARGIN <= high
        return not_too_old and (self.filter.reaches_forward or low < interval.end + _MARGIN)

    def fingerprints(self, intervals: Sequence[Interval]) -> Iterator[tuple[Interval, Fingerprint]]:
        if not intervals or not self.columns.keys() >= set(self.filter.columns):
            return
        conditions = {each: text for each in intervals if (text := self._condition(each))}
        hashed, method = self._hashing
        totals = ["count(*)", "sum(sl_hash)"]
        for mask in range(_MASKS if self._increments.history else 0):
            bit = f"CAST(((sl_hash >> {8 * mask}) & 255) % 62 AS INTEGER)"
            totals.append(f"bit_or(CAST(1 AS BIGINT) << {bit})")
        chosen = ", ".join(identifier(self.columns[name][0]) for name in self.filter.columns)
        listed = list(conditions)
        for start in range(0, len(listed), _INTERVALS_A_QUERY):
            part = listed[start : start + _INTERVALS_A_QUERY]
            sums = (
                f"{total} FILTER (WHERE {conditions[each]})" for each in part for total in totals
            )
            any_of_them = " OR ".join(f"({conditions[each]})" for each in part)
            (row,) = self._warehouse.query(
                f"SELECT {', '.join(sums)} FROM (SELECT {chosen}, {hashed} AS sl_hash FROM "
                f"{self._name} WHERE {any_of_them}) AS sl_rows"
            )
            for index, interval in enumerate(part):
                count, *rest = (
                    int(each or 0) for each in row[index * len(totals) :][: len(totals)]
                )
                yield interval, [count, method, *rest]

    def extremes(self, function: str, since: datetime | None = None) -> Iterator[datetime]:
        """Yield the `min` or the `max` of each filtered column that holds times."""
        for name, kind in filter(None, map(self.columns.get, self.filter.columns)):
            column = identifier(name)
            if is_time(kind):
                later = f" WHERE {column} >= {value_sql(since)}" if since else ""
                value = f"extract(epoch FROM CAST({function}({column}) AS TIMESTAMPTZ))"
                ((seconds,),) = self._warehouse.query(f"SELECT {value} FROM {self._name}{later}")
                if seconds is not None and 0 <= seconds < 10**11:
                    yield moment_of(seconds)
            elif not since:
                ((text,),) = self._warehouse.query(f"SELECT {function}({column}) FROM {self._name}")
                yield from filter(None, [self._sql.day_in(str(text))])

    def _condition(self, interval: Interval) -> str | None:
        """Return the filter for one interval, or else plain bounds on the columns that it uses."""
        template = self.filter.condition
        if template and (text := self._sql.fill(template, interval)):
            if not self.filter.is_open_ended:
                return text
            following = Interval(interval.end, interval.end + (interval.end - interval.start))
            return f"{text} AND NOT ({self._sql.fill(template, following)})"
        columns = map(self.columns.__getitem__, self.filter.columns)
        bounds = (self._sql.bounds(identifier(name), kind, interval) for name, kind in columns)
        return " OR ".join(f"({each})" for each in bounds if each) or None

    @cached_property
    def _hashing(self) -> tuple[str, str]:
        """The hash of the columns that the transform may use, and a name for how it is taken."""
        used = self._increments.columns_used
        names = {name for name in self.columns if used is None or name in used}
        if self._increments.history:  # A source that is loaded again stamps all its rows anew.
            loads = (each for each in self._writers if isinstance(each, LoadStep))
            names -= {name for load in loads for name in clock_columns(load)}
        columns = [self.columns[name] for name in sorted({*names, *self.filter.columns})]
        listed = ", ".join(identifier(name) for name, _ in columns)
        if self._warehouse.dialect == "postgres":
            return f"hashtextextended(CAST(ROW({listed}) AS TEXT), 0)", _digest(columns)
        import duckdb

        return f"hash({listed})", _digest(columns, duckdb.__version__)

    @cached_property
    def _name(self) -> str | None:
        """The table's name in SQL, or None if it is not in this database."""
        domain, table = written_table(self._writers[0]) if self._writers else self.table[-2:]
        if self._writers and not self._held.job.branch:
            if self.table in self._held.input_writes:
                return self._warehouse.name(domain, table)
        schemas = list(dict.fromkeys((self._held.job.schema_for(domain), domain)))
        found = self._warehouse.which_exist([(schema, table) for schema in schemas])
        return self._warehouse.name(schemas[found.index(True)], table) if any(found) else None


def _differ(before: Fingerprint, now: Fingerprint) -> bool:
    """Compare two fingerprints. Hashes that were taken in different ways prove nothing."""
    return bool(before[0] != now[0] or (before[1] == now[1] and before[2] != now[2]))


def _is_new(before: Fingerprint, now: Fingerprint) -> bool:
    """Tell whether a change is more than rows that have vanished."""
    masks = zip(before[3:], now[3:], strict=False) if before[1] == now[1] else ()
    return bool(now[0] >= before[0] or any(new & ~old for old, new in masks))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]
