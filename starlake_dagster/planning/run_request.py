"""What a person at a terminal asks to have run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.plan import Key, Step
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.requests import calendar_of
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
    # It holds for the assets that are named exactly.
    ignore_failed_checks: bool = False
    withdraw: Mapping[Key, Sequence[str | int]] = field(default_factory=dict)

    def refreshes(self, step: Step) -> bool:
        """Tell whether the step is itself asked to rebuild, even if its table holds history."""
        return self.full_refresh and self.assets[step.key]

    def interval_for(self, step: Step, planner: IncrementPlanner) -> Interval | None:
        """Return the time that the step is asked to build, or None if the step is to choose.

        A table that holds history loses some when time is redone, so it must be named for that.
        """
        if self.start is None or step.problems or not planner.of(step).reads_interval:
            return None
        is_spared = planner.of(step).history and not (self.branch or self.assets[step.key])
        return None if is_spared else interval_between(self.start, self.end, step)


def interval_between(start: str | None, end: str | None, step: Step) -> Interval | None:
    """Read `--from` and `--to` in a step's time zone. A day given as `--to` is included.

    With no `--to`, the interval ends at the step's latest tick, or now if it has no schedule.
    """
    if start is None:
        if end is not None:
            raise StarlakeError("--to needs --from. For one day, give both the same date.")
        return None
    zone, latest = step.dag.options.timezone, latest_interval(step).end
    first = _moment(start, zone, days_later=0)
    last = _moment(end, zone, days_later=1) if end else latest
    if last <= first:
        limit = f"--to {end}" if end else f"the end of the latest interval of {step.name}"
        raise StarlakeError(f"--from {start} is not before {limit}. Choose an earlier --from.")
    return Interval(first, last)


def latest_interval(step: Step) -> Interval:
    """Return the interval of a run that is given none: the schedule's latest, or all time."""
    calendar, now = calendar_of(step), datetime.now(timezone.utc).replace(microsecond=0)
    if calendar.cron:
        return cron_interval(calendar.cron, calendar.zone, now)
    return Interval(min(calendar.start or BEGINNING, now), now)


def variables_of(step: Step, interval: Interval) -> dict[str, str]:
    """Return the variables that a step's SQL gets for an interval, outside a Dagster run."""
    calendar = calendar_of(step)
    is_daily = all(part.isdigit() for part in (calendar.cron or "").split()[:2])
    start = interval.start.astimezone(ZoneInfo(calendar.zone))
    key = start.strftime("%Y-%m-%d" if is_daily else "%Y-%m-%d-%H:%M")
    variables = interval_options(interval) | day_options(interval, calendar.zone)
    return variables | {"sl_partition_key": key}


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
