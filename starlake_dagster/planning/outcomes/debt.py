"""The intervals that an incremental transform owes: those never built, and those out of date."""

from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from starlake_dagster.planning.outcomes.increments import Redo
from starlake_dagster.planning.outcomes.requests import (
    Change,
    IntervalSource,
    StepRequest,
    TableFacts,
)
from starlake_dagster.planning.triggers.coverage import uncovered_parts
from starlake_dagster.planning.triggers.crons import next_tick
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval


class Work(NamedTuple):
    """One run of a transform's SQL. `reason` says why, where it is not simply what was asked."""

    interval: Interval
    # Whether the table already has rows of this interval.
    again: bool = False
    reason: str = ""
    # The key of a partition that is not a span of time.
    partition: str = ""

    def describe(self, zone: str) -> str:
        """Return a line such as "2 June 2026 again: 3 late rows in rides.trips"."""
        what = self.partition or describe_span(self.interval, zone)
        return f"{what}{' again' * self.again}{': ' * bool(self.reason)}{self.reason}"


def owed_work(facts: TableFacts, request: StepRequest, *, redo_asked: bool) -> list[Work]:
    """Return all that a run must build, oldest first: what it is asked for, and what is owed.

    With `redo_asked`, an interval that is asked for is built even if it has been built before.
    """
    calendar, built, increments = request.calendar, facts.built, facts.increments
    asked = _asked_span(facts, request)
    work = {p: Work(p) for span in uncovered_parts(asked, built) for p in calendar.split(span)}
    for hole in _holes(facts, request, asked):
        work.setdefault(hole, Work(hole, reason="it was never built"))
    if redo_asked:
        work |= {each: Work(each, again=True) for each in _built_parts(facts, request, asked)}
    if not increments.history:
        work |= {each.interval: Work(each.interval, True, _reason(each)) for each in facts.changes}
    spreads = increments.reads_own_table or facts.redo is Redo.WITH_LATER
    causes = work if spreads else [c.interval for c in facts.changes if _spreads(facts, c)]
    if causes and not increments.history and facts.redo is not Redo.IMPOSSIBLE:
        later = Interval(min(causes).end, max((each.end for each in built), default=BEGINNING))
        for each in _built_parts(facts, request, later):
            work.setdefault(each, Work(each, True, "it follows from an earlier interval"))
    return sorted(work.values())


def owed_after(facts: TableFacts, request: StepRequest) -> list[Interval]:
    """Return the intervals that have ended since the first run, and have not been built."""
    calendar = request.calendar
    if not (calendar.cron and facts.built) or facts.increments.is_snapshot:
        return []
    end = min(calendar.floor(request.now), calendar.end or request.now)
    return uncovered_parts(Interval(facts.first_asked or facts.built[0].start, end), facts.built)


def work_of_rebuild(facts: TableFacts, request: StepRequest, *, all_time: bool) -> list[Work]:
    """Return the intervals of a table that starts from nothing.

    That is the time which it had, with what is asked for now. With `all_time` it also reaches
    from `start_date`, or else from the oldest input row, to the latest tick.
    """
    calendar, asked = request.calendar, _asked_span(facts, request)
    spans = [*facts.built, asked, *_holes(facts, request, asked)]
    earliest = calendar.start or (facts.oldest_row if calendar.cron else BEGINNING)
    if all_time:
        start = min([each.start for each in spans] + [earliest or asked.start])
        end = min(calendar.floor(request.now), calendar.end or request.now)
        spans.append(Interval(start if calendar.start else calendar.floor(start), end))
    if not (calendar.cron or facts.increments.intervals_add_up) and facts.built:
        pieces = [*facts.built, *uncovered_parts(asked, facts.built)]
        return [Work(each) for each in sorted(pieces)]
    spans = joined(spans)
    if calendar.cron and spans and spans[0].start == BEGINNING:
        # No one wants an interval for each day since 1970.
        spans[0] = Interval(
            calendar.floor(min(earliest or asked.start, spans[0].end)), spans[0].end
        )
    return [Work(piece) for span in spans for piece in calendar.split(span)] or [Work(asked)]


def joined(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the same time as separate spans, oldest first. Spans that touch become one."""
    spans: list[Interval] = []
    for each in sorted(each for each in intervals if each.start < each.end):
        if spans and each.start <= spans[-1].end:
            spans[-1] = Interval(spans[-1].start, max(spans[-1].end, each.end))
        else:
            spans.append(each)
    return spans


def describe_span(span: Interval, zone: str) -> str:
    """Write a span of time for people: as days where it is whole days in the zone."""
    start, end = (moment.astimezone(ZoneInfo(zone)) for moment in span)
    whole_days = start.time() == end.time() == time() and start < end

    def written(moment: datetime) -> str:
        clock = "" if whole_days else f" {moment:%H:%M:%S}".removesuffix(":00")
        return f"{moment.day} {moment:%B %Y}{clock}"

    if span.start == BEGINNING:
        whole_days = False
        return f"all time up to {written(end)}"
    first, last = written(start), written(end - timedelta(days=1) if whole_days else end)
    return first if first == last else f"{first} to {last}"


def describe_spans(intervals: Iterable[Interval], zone: str, most: int = 5) -> str:
    """Write the time that some intervals cover, as a few spans."""
    spans = [describe_span(each, zone) for each in joined(intervals)]
    return "; ".join(spans[-most:]) + (f"; and {len(spans) - most} more" * (len(spans) > most))


def _asked_span(facts: TableFacts, request: StepRequest) -> Interval:
    """Return the time that the run is for, including rows that a load has stamped since."""
    (start, end), calendar = request.interval, request.calendar
    is_open = request.source in (IntervalSource.TRIGGERED, IntervalSource.DEFAULT)
    if facts.built and is_open and not calendar.cron:
        start = max(each.end for each in facts.built)
    if facts.newest_stamp and facts.newest_stamp >= end:
        end = facts.newest_stamp.replace(microsecond=0) + timedelta(seconds=1)
        if calendar.cron and facts.redo is not Redo.IMPOSSIBLE:
            # The interval that has just begun is built early, and again once it has more rows.
            end = next_tick(calendar.cron, calendar.zone, facts.newest_stamp)
    return Interval(start, max(start, end))


def _holes(facts: TableFacts, request: StepRequest, asked: Interval) -> list[Interval]:
    """Return the intervals since the first run that were never built."""
    calendar, increments = request.calendar, facts.increments
    if increments.is_snapshot or not (calendar.fills_holes and facts.first_asked):
        return []
    built_until = max((each.end for each in facts.built), default=facts.first_asked)
    start = max(facts.first_asked, calendar.start or BEGINNING)
    if increments.history and facts.redo is Redo.WITH_LATER:
        start = max(start, built_until)  # An older interval would undo what a later one wrote.
    span = Interval(start, max(built_until, asked.start))
    gaps = uncovered_parts(span, [*facts.built, asked])
    return [piece for gap in gaps for piece in calendar.split(gap)]


def _built_parts(facts: TableFacts, request: StepRequest, span: Interval) -> Sequence[Interval]:
    """Return what to redo of the built time in a span: whole intervals, if that is safe."""
    touched = [each for each in facts.built if each.start < span.end and span.start < each.end]
    if facts.redo is Redo.OWN_ROWS and not (facts.increments.history or request.calendar.cron):
        return touched
    parts = (Interval(max(each.start, span.start), min(each.end, span.end)) for each in touched)
    return [piece for part in parts for piece in request.calendar.split(part)]


def _spreads(facts: TableFacts, change: Change) -> bool:
    inputs = facts.increments.inputs
    return any(each.filter.spreads and ".".join(each.table) == change.table for each in inputs)


def _reason(change: Change) -> str:
    count = abs(change.more_rows)
    rows = f"{count:,} {'late ' * (change.more_rows > 0)}row{'s' * (count != 1)}"
    if change.more_rows < 0:
        return f"{rows} fewer in {change.table}"
    return f"{rows} in {change.table}" if count else f"changed rows in {change.table}"
