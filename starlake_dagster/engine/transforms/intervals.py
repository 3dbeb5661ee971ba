"""Keeps an incremental transform's record of its intervals in step with its table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.journal import BuiltInterval
from starlake_dagster.engine.requests import EngineRequest
from starlake_dagster.engine.tables import WritableTable
from starlake_dagster.engine.transforming import TransformWriter
from starlake_dagster.engine.transforms.conditions import IntervalSql, OwnRows
from starlake_dagster.engine.transforms.late_rows import InputRows
from starlake_dagster.model.plan import TransformStep
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.decision import Run
from starlake_dagster.planning.outcomes.increments import IncrementPlanner, Increments, Redo
from starlake_dagster.planning.outcomes.requests import (
    Change,
    IntervalSource,
    TableCondition,
    TableFacts,
)
from starlake_dagster.planning.triggers.crons import next_tick, period_seconds
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval


class IntervalRecord:
    """The intervals that a transform has built, for one attempt that holds its table."""

    def __init__(
        self,
        step: TransformStep,
        request: EngineRequest,
        held: HeldTable,
        planner: IncrementPlanner,
        increments: Increments,
    ) -> None:
        self._request, self._held, self._increments = request, held, increments
        sql = IntervalSql(step, request, held)
        self._inputs = InputRows(held, planner, increments, sql)
        column = None if request.truncate else increments.time_column
        self.own_rows = OwnRows(column, step, held, sql, self._inputs.type_of) if column else None
        # As the journal has them, and with what their inputs hold now.
        self.saved = held.journal.intervals()
        self.reviewed = self.saved

    @property
    def has_news(self) -> bool:
        """Whether the review found anything that the journal lacks."""
        return self.reviewed != self.saved

    def review(
        self, facts: TableFacts, seen: Mapping[str, Any], *, adopt: Sequence[Interval]
    ) -> TableFacts:
        """Add the built intervals and their changes to the facts.

        `adopt` is the time that was built before the transform had entries in the journal.
        """
        request, increments = self._request, self._increments
        redo = Redo.OWN_ROWS if self.own_rows else increments.redo
        built = self.saved or [BuiltInterval(interval_start=s, interval_end=e) for s, e in adopt]
        if self._held.job.branch or request.truncate:
            built = []
        if facts.missing_inputs or (request.failed_checks and not request.ignore_failed_checks):
            return facts
        may_rebuild = request.full_refresh or facts.condition is not TableCondition.AS_RECORDED
        is_rebuilt = (may_rebuild or facts.rebuilt_inputs) and not increments.history
        is_unbounded = any(each.interval_start == BEGINNING for each in built)
        needs_oldest = request.calendar.cron and (may_rebuild or is_unbounded or not built)
        facts = replace(facts, oldest_row=self._inputs.oldest_row() if needs_oldest else None)
        self.reviewed, changes = self._on_the_calendar(built, facts), list[Change]()
        if not is_rebuilt or facts.earlier_writers or facts.unordered_writers:
            can_redo = redo is not Redo.IMPOSSIBLE
            self.reviewed, changes = self._inputs.review(self.reviewed, seen, can_redo=can_redo)
        is_open = request.source is not IntervalSource.CHOSEN and not request.is_partitioned
        return replace(
            facts,
            redo=redo,
            built=tuple(sorted(each.interval for each in self.reviewed if not each.partition_key)),
            built_partitions=tuple(e.partition_key for e in self.reviewed if e.partition_key),
            changes=tuple(changes),
            newest_stamp=self._inputs.newest_stamp(request.interval.end) if is_open else None,
        )

    def can_find_rows_of(self, decision: Run) -> bool:
        """Tell whether the time column sets the rows of each piece of work apart."""
        assert self.own_rows
        calendar, spans = self._request.calendar, {each.interval for each in decision.work}
        edges = {moment for span in spans for moment in span}
        kept = () if decision.from_scratch else self.reviewed
        neighbours = [each.interval for each in kept if not edges.isdisjoint(each.interval)]
        if calendar.cron:
            end = max(edges)
            neighbours.append(Interval(end, next_tick(calendar.cron, calendar.zone, end)))
        neighbours = [] if self._request.partitions else neighbours
        return self.own_rows.can_tell(
            decision.work, neighbours, has_table=self._has_table(decision)
        )

    def after(self, decision: Run, version: str) -> list[BuiltInterval]:
        """Return the intervals that the table will have once the work is done."""
        kept = () if decision.from_scratch else self.reviewed
        entries = {(each.interval, each.partition_key): each for each in kept}
        rows = self._inputs.fingerprints([w.interval for w in decision.work if not w.partition])
        for interval, again, _, partition in decision.work:
            if partition:
                entries = {key: each for key, each in entries.items() if key[1] != partition}
            # A part of a longer interval that is redone leaves the record of the whole as it is.
            is_part = again and not partition and (interval, "") not in entries
            if not is_part and (partition or interval.start < interval.end):
                entries[interval, partition] = BuiltInterval(
                    interval_start=interval.start,
                    interval_end=interval.end,
                    partition_key=partition,
                    code_version=version,
                    input_rows=rows.get(interval, {}),
                )
        return [entries[key] for key in sorted(entries)]

    def save(self, intervals: list[BuiltInterval]) -> None:
        """Make these the intervals in the journal."""
        self._held.journal.save_intervals(self.saved, intervals)
        self.saved = intervals

    def write(self, writer: TransformWriter, work: Work, *, anew: bool, is_new_table: bool) -> bool:
        """Write one interval in place of its own rows. Return whether the table was created."""
        own = self.own_rows
        assert own
        condition = None if is_new_table else own.condition(work)
        others = own.count_others(condition) if condition and own.is_declared else 0
        # What a table with history has there may be all that is left of those rows.
        replaces = work.again or not self._increments.history
        created = writer.write(
            anew=anew,
            replacing=condition if replaces else None,
            shows_values=self._request.preview_rows > 0,
        )
        if own.is_declared and (condition := own.condition(work)):
            if own.count_others(condition) > others:
                raise own.misplaced_rows(work, self._request.calendar.zone)
        return created

    def delete_rows_of(self, work: Sequence[Work]) -> None:
        """Delete the rows of these intervals, so that no earlier one reads them meanwhile."""
        assert self.own_rows
        held = self._held
        for condition in filter(None, map(self.own_rows.condition, work)):
            WritableTable(held.warehouse, held.target, held.job).delete_rows(condition)

    def _has_table(self, decision: Run) -> bool:
        return self._held.exists and not decision.remake

    def _on_the_calendar(
        self, built: Sequence[BuiltInterval], facts: TableFacts
    ) -> list[BuiltInterval]:
        """Cut at the cron's ticks the long spans that were built under no cron, or by the CLI."""
        calendar, cut = self._request.calendar, []
        if not calendar.cron:
            return list(built)
        usual = period_seconds(calendar.cron) if len(built) else 0
        for each in built:
            start, end = each.interval
            if start == BEGINNING and facts.oldest_row:
                start = calendar.floor(min(facts.oldest_row, end))
            is_long = (each.interval_end - each.interval_start).total_seconds() > 1.5 * usual
            pieces = calendar.split(Interval(start, end)) if is_long and start != BEGINNING else []
            if (len(pieces) < 2 and start == each.interval_start) or each.partition_key:
                cut.append(each)
            else:
                cut += (
                    BuiltInterval(interval_start=s, interval_end=e, code_version=each.code_version)
                    for s, e in pieces
                )
        return cut
