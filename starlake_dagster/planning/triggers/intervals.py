"""The span of time that a run stands for. Exported DAGs inline this module."""

from datetime import datetime, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

from starlake_dagster.planning.triggers.crons import last_tick, tick_before

BEGINNING = datetime(1970, 1, 1, tzinfo=timezone.utc)


class Interval(NamedTuple):
    """The span of time that a run stands for. Its `end` is the run's logical date."""

    start: datetime
    end: datetime


def cron_interval(cron: str, zone: str, moment: datetime) -> Interval:
    """Return the last complete interval of a cron at a moment."""
    end = last_tick(cron, zone, moment)
    return Interval(tick_before(cron, zone, end), end)


def stamp(moment: datetime) -> str:
    """Write a moment as the Starlake CLI is given it."""
    return moment.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S%z")


def interval_options(interval: Interval) -> dict[str, str]:
    """Return the variables that SQL reads its interval from. The first pair brings its quotes."""
    start, end = stamp(interval.start), stamp(interval.end)
    return {
        "sl_data_interval_start": f"'{start}'",
        "sl_data_interval_end": f"'{end}'",
        "sl_start_date": start,
        "sl_end_date": end,
    }


def day_options(interval: Interval, zone: str) -> dict[str, str]:
    """Return the variables that give an interval's two ends as days of a time zone."""
    start, end = (moment.astimezone(ZoneInfo(zone)).date().isoformat() for moment in interval)
    return {"sl_start_day": start, "sl_end_day": end}
