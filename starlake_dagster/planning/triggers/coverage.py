"""Keeps track of the time that a table already covers, so that no interval is loaded twice.

Exported Airflow DAGs hold a copy of this module.
"""

from collections.abc import Iterable
from datetime import datetime

from starlake_dagster.planning.triggers.intervals import Interval, stamp

# Past this many separate spans, the oldest gap is forgotten.
_MOST_SPANS = 50


def merge_intervals(intervals: Iterable[Interval]) -> tuple[Interval, ...]:
    """Return the same time as separate spans, oldest first. Spans that touch become one."""
    spans: list[Interval] = []
    for each in sorted(intervals):
        if spans and each.start <= spans[-1].end:
            spans[-1] = Interval(spans[-1].start, max(spans[-1].end, each.end))
        else:
            spans.append(each)
    if (extra := len(spans) - _MOST_SPANS) > 0:
        spans[: extra + 1] = [Interval(spans[0].start, spans[extra].end)]
    return tuple(spans)


def uncovered_parts(interval: Interval, covered: Iterable[Interval]) -> list[Interval]:
    """Return the parts of an interval that lie in none of the covered ones, oldest first."""
    parts, start = [], interval.start
    for span in sorted(each for each in covered if each.start < each.end):
        if start < min(span.start, interval.end):
            parts.append(Interval(start, min(span.start, interval.end)))
        start = max(start, span.end)
    return [*parts, Interval(start, interval.end)] if start < interval.end else parts


def late_data_message(logical_date: datetime, covered_until: datetime) -> str:
    """Say that an update is dated inside the time that earlier runs have covered."""
    return (
        f"Late data: the update is dated {stamp(logical_date)}, and the time up to "
        f"{stamp(covered_until)} is already covered. It is not run again, since that could "
        "double its rows."
    )
