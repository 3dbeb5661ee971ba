"""Writes the SQL conditions that choose the rows of one interval, in an input or in the table."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta, timezone
from functools import cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.journal.tables import value_sql
from starlake_dagster.engine.requests import EngineRequest
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.errors import Problem, ProjectError, suggest
from starlake_dagster.model.plan import TransformStep
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.step_traits import reads_days
from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.sql.interval_filters import COLUMN, TimeColumn
from starlake_dagster.sql.quoting import identifier
from starlake_dagster.sql.time_reads import stand_ins_for, with_values

_TEXT = re.compile(r"(?i)varchar|text|character")
# The shortest day has 23 hours.
_A_DAY = timedelta(hours=23)
_VALUES_A_QUERY = 500


def is_time(kind: str) -> bool:
    """Tell whether a column's type is a date or a timestamp."""
    return re.fullmatch(r"(?i)date|timestamp[\w ()]*", kind) is not None


class IntervalSql:
    """Fills in the conditions that `interval_filters` found, for the database that runs them."""

    def __init__(self, step: TransformStep, request: EngineRequest, held: HeldTable) -> None:
        self._request = request
        self._sql = ProjectSql(held.job, held.target, held.warehouse)
        self._is_translated = held.target.dialect != held.warehouse.dialect
        self._stand_ins = stand_ins_for(request.varying_options)
        # Starlake's variables are in UTC. The days and the partition's key are in the dag's zone.
        self._zone = ZoneInfo(request.calendar.zone) if reads_days(step) else timezone.utc
        self._translations: dict[str, str] = {}

    def fill(self, template: str, work: Work | Interval) -> str | None:
        """Return a condition or a value for one interval, or None if it cannot be written."""
        if self._is_translated and template not in self._translations:
            translated = self._sql.split(f"SELECT {template}")[-1].sql
            self._translations[template] = translated.strip()[len("SELECT") :]
        values = self._request.variables(work if isinstance(work, Work) else Work(work))
        return with_values(self._translations.get(template, template), self._stand_ins, values)

    def bounds(self, column: str, kind: str, interval: Interval) -> str | None:
        """Return the condition that a column's time lies in an interval, if its type can tell."""
        start, end = (moment.astimezone(self._zone) for moment in interval)
        if re.search(r"(?i)with time zone|tz", kind):
            low, high = value_sql(start), value_sql(end)
        elif kind.lower().startswith("timestamp"):
            low, high = (f"'{moment:%Y-%m-%d %H:%M:%S}'" for moment in (start, end))
        elif (is_time(kind) or _TEXT.match(kind)) and interval.end - interval.start >= _A_DAY:
            low, high = f"'{start.date()}'", f"'{end.date()}'"
        else:
            return None
        return f"{column} >= {low} AND {column} < {high}"

    def day_in(self, text: str) -> datetime | None:
        """Return the start of the day with which a text begins, if it begins with one."""
        try:
            return datetime.combine(datetime.fromisoformat(text[:10]), time(), self._zone)
        except ValueError:
            return None


class OwnRows:
    """Finds the rows that each interval wrote, by the table's time column."""

    def __init__(
        self,
        column: TimeColumn,
        step: TransformStep,
        held: HeldTable,
        sql: IntervalSql,
        type_of: Callable[[Sequence[str], str], str | None],
    ) -> None:
        self._column, self._step, self._held, self._sql = column, step, held, sql
        self._rounded_type = column.cast_to or (type_of(*column.rounds) if column.rounds else None)
        self._warehouse = held.warehouse
        self._table = held.warehouse.name(held.target.schema, held.target.table)

    @property
    def is_declared(self) -> bool:
        """Whether the column is only said to tell the time, and the SQL does not prove it."""
        return not (self._column.condition or self._column.rounds)

    def can_tell(
        self, work: Sequence[Work], neighbours: Sequence[Interval], *, has_table: bool
    ) -> bool:
        """Tell whether the column sets the rows of this work apart from those of its neighbours."""
        column = self._column
        if has_table and not all(map(self.condition, work)):
            return False
        tests: list[str | None] = []
        if column.label:
            pieces = sorted(
                {*(each._replace(again=False, reason="") for each in work), *map(Work, neighbours)}
            )
            labels = [self._sql.fill(column.label, each) for each in pieces]
            tests = [one and other and f"({one}) <> ({other})" for one, other in pairwise(labels)]
        elif column.rounds:
            # An interval that begins within a day shares that day's rows with another.
            ends = [
                (self._bound(b, each), self._rounded(b, each))
                for each in work
                for _, b in column.bounds
            ]
            tests = [one and other and f"{one} = {other}" for one, other in ends]
        return None not in tests and all(
            all(
                self._warehouse.query(
                    f"SELECT {', '.join(map(str, tests[at:][:_VALUES_A_QUERY]))}"
                )[0]
            )
            for at in range(0, len(tests), _VALUES_A_QUERY)
        )

    def condition(self, work: Work) -> str | None:
        """Return the condition on the table, which must exist, that picks one interval's rows."""
        if self._stored is None:
            return None
        column, (name, kind) = self._column, self._stored
        if column.rounds:
            bounds = [(sign, self._rounded(bound, work)) for sign, bound in column.bounds]
            parts = [f"{name} {sign} {value}" for sign, value in bounds if value]
            return " AND ".join(parts) if len(parts) == len(bounds) else None
        if self.is_declared:
            return self._sql.bounds(name, kind, work.interval)
        text = self._sql.fill(column.condition, work)
        return text and text.replace(COLUMN, name)

    def count_others(self, condition: str) -> int:
        """Count the rows that a condition does not pick."""
        others = f"SELECT count(*) FROM {self._table} WHERE ({condition}) IS NOT TRUE"
        return int(self._warehouse.query(others)[0][0])

    def misplaced_rows(self, work: Work, zone: str) -> ProjectError:
        """Return the error for an interval that gives rows whose declared time lies outside it."""
        cause = (
            f"the run for {work._replace(again=False, reason='').describe(zone)} gives rows whose "
            f"{self._column.name} lies outside that interval, so they could not be found again"
        )
        fix = "Name another column as sink.options.time_column, or filter on this one."
        return ProjectError(Problem(self._step.task.file, cause, fix))

    def _bound(self, bound: str, work: Work) -> str | None:
        value = self._sql.fill(bound, work)
        return value and self._rounded_type and f"CAST({value} AS {self._rounded_type})"

    def _rounded(self, bound: str, work: Work) -> str | None:
        value, rounding = self._bound(bound, work), self._sql.fill(self._column.rounding, work)
        return value and rounding and f"({rounding.replace(COLUMN, value)})"

    @cached_property
    def _stored(self) -> tuple[str, str] | None:
        """The column's quoted name and its type, if the table has it."""
        columns = self._warehouse.columns_of(self._table)
        for name, kind in columns.items():
            if name.lower() == self._column.name:
                return identifier(name), kind
        if self.is_declared:
            cause = f"its time_column is {self._column.name}, which the table does not have"
            fix = suggest(self._column.name, columns, "Add it, and use full_refresh.")
            raise ProjectError(Problem(self._step.task.file, cause, fix))
        return None
