"""What a person at a terminal asks to have run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.plan import Key, Step
from starlake_dagster.planning.triggers.crons import last_tick
from starlake_dagster.planning.triggers.intervals import (
    BEGINNING,
    Interval,
    cron_interval,
    day_options,
    interval_options,
)


@dataclass(frozen=True)
class RunRequest:
    """The assets to run, parents first, each with whether the selection names it exactly.

    `start` and `end` are `--from` and `--to` as they were typed. `withdraw` has the deliveries to
    take out of each load.
    """

    assets: Mapping[Key, bool]
    env: str | None = None
    branch: str | None = None
    start: str | None = None
    end: str | None = None
    full_refresh: bool = False
    withdraw: Mapping[Key, Sequence[str]] = field(default_factory=dict)

    def refreshes(self, step: Step) -> bool:
        """Tell whether the step is itself asked to rebuild, even if its table holds history."""
        return self.full_refresh and self.assets[step.key]

    def interval_of(self, step: Step) -> Interval | None:
        """Return the time that the step is asked to build, or None if the step is to choose."""
        return interval_between(self.start, self.end, step)


def interval_between(start: str | None, end: str | None, step: Step) -> Interval | None:
    """Read `--from` and `--to` in a step's time zone. A day given as `--to` is included.

    With no `--to`, the interval ends at the step's latest tick, or now if it has no schedule.
    """
    if start is None:
        if end is not None:
            raise StarlakeError("--to needs --from. For one day, give both the same date.")
        return None
    zone, now = step.dag.options.timezone, datetime.now(timezone.utc).replace(microsecond=0)
    latest = last_tick(step.cron, zone, now) if step.cron else now
    first = _moment(start, zone, days_later=0)
    last = _moment(end, zone, days_later=1) if end else latest
    if last <= first:
        limit = f"--to {end}" if end else f"the end of the latest interval of {step.name}"
        raise StarlakeError(f"--from {start} is not before {limit}. Choose an earlier --from.")
    return Interval(first, last)


def preview_variables(start: str | None, end: str | None, step: Step) -> dict[str, str]:
    """Return the interval's variables for a preview: as asked, else the latest, else all time."""
    zone, now = step.dag.options.timezone, datetime.now(timezone.utc).replace(microsecond=0)
    latest = cron_interval(step.cron, zone, now) if step.cron else Interval(BEGINNING, now)
    interval = interval_between(start, end, step) or latest
    days = day_options(interval, zone)
    return interval_options(interval) | days | {"sl_partition_key": days["sl_start_day"]}


def _moment(text: str, zone: str, *, days_later: int) -> datetime:
    try:
        if len(text) == len("2026-06-01"):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days_later), time())
        else:
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        fix = "Write it as 2026-06-01 or 2026-06-01T05:00."
        raise StarlakeError(f'"{text}" is not a date or a time. {fix}') from None
