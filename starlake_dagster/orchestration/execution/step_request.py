"""What a run asks of one step: its interval, and the switches in its config and tags."""

from dataclasses import replace
from datetime import datetime, timezone

import dagster as dg

from starlake_dagster.errors import refusal
from starlake_dagster.model.plan import Key, LoadStep
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.compat import cron_of, is_only_step
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.orchestration.history.events import History
from starlake_dagster.planning.graph.walks import with_ancestors
from starlake_dagster.planning.outcomes.requests import (
    Calendar,
    IntervalSource,
    StepRequest,
    calendar_of,
)
from starlake_dagster.planning.triggers.crons import tick_before
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval, cron_interval
from starlake_dagster.planning.triggers.moments import parse_moment
from starlake_dagster.planning.triggers.rule import triggered_interval
from starlake_dagster.planning.triggers.schedules import active_span

_BY_CONDITION = "dagster/from_automation_condition", "dagster/auto_materialize"
_IGNORE = "ignore_failed_checks"


def steps_told_to_ignore_checks(call: Invocation) -> set[Key]:
    """Return the steps of this run whose config sets `ignore_failed_checks`."""
    ops = call.context.run_config.get("ops")
    configs = (
        {name: (op or {}).get("config") for name, op in ops.items()}
        if isinstance(ops, dict)
        else {}
    )
    names = {name for name, c in configs.items() if isinstance(c, dict) and c.get(_IGNORE) is True}
    location = call.location
    return (
        {key for key in location.plan.steps if location.op_name(key) in names} if names else set()
    )


def read_step_request(call: Invocation, history: History, ignoring: set[Key]) -> StepRequest:
    """Return the request. A step that ignores failed checks does so for its descendants too."""
    step, run, steps = call.step, call.context.run, call.location.plan.steps
    interval, source = _dates(call, history)
    if interval.end < interval.start:
        raise refusal("The interval ends before it starts. Swap its bounds.")
    partitions = call.location.specs[step.key].partitions_def
    is_dated = tags.INTERVAL_END in run.tags or partitions
    given = {name for name, value in call.config.items() if value not in (False, None)} - {_IGNORE}
    is_repeat = run.parent_run_id or call.context.retry_number
    is_alone = call.by_hand and not _is_triggered(call) and is_only_step(call.context)
    full_refresh = _full_refresh(call)
    is_named = is_alone or not given.isdisjoint(("interval_start", "interval_end"))
    has_other_keys = partitions and not time_windows(call)
    return StepRequest(
        interval=interval,
        source=source,
        now=tags.now().replace(microsecond=0),
        calendar=_calendar(call),
        partitions=tuple(call.context.partition_keys) if has_other_keys else (),
        full_refresh=full_refresh,
        names_the_asset="full_refresh" in given if full_refresh else is_named,
        ignore_failed_checks=bool(ignoring and ignoring & with_ancestors(steps, [step.key])),
        only_if_outdated=any(map(call.is_in_run, step.upstream)) and not (is_dated or given),
        is_reexecution=run.parent_run_id is not None,
        is_alone_by_hand=is_alone and not is_repeat,
        awaited_inputs=tuple(k for k in step.upstream if _is_triggered(call) or call.is_in_run(k)),
    )


def time_windows(call: Invocation) -> dg.TimeWindowPartitionsDefinition | None:
    """Return the step's partitions, if they are spans of time."""
    partitions = call.location.specs[call.step.key].partitions_def
    return partitions if isinstance(partitions, dg.TimeWindowPartitionsDefinition) else None


def _calendar(call: Invocation) -> Calendar:
    """Return how the step's time is cut up. Its partitions may come from a translator."""
    calendar = calendar_of(call.step)
    if windows := time_windows(call):
        start, end = (at and at.astimezone(timezone.utc) for at in (windows.start, windows.end))
        cron, zone = cron_of(windows), windows.timezone
        return replace(calendar, cron=cron, zone=zone, start=start, end=end or calendar.end)
    return replace(calendar, cron=call.step.cron)


def _full_refresh(call: Invocation) -> bool:
    """The step's own config comes before the run's tag. A tag with no value means true."""
    written = call.context.run.tags.get(tags.FULL_REFRESH, "false").strip().lower()
    if written not in ("", "true", "1", "false", "0"):
        raise refusal(f'The run tag {tags.FULL_REFRESH} is "{written}". Use true or false.')
    return bool(call.config.get("full_refresh", written in ("", "true", "1")))


def _is_triggered(call: Invocation) -> bool:
    run_tags = call.context.run.tags
    return run_tags.get(tags.LAUNCHED_BY) == "data" or any(t in run_tags for t in _BY_CONDITION)


def _dates(call: Invocation, history: History) -> tuple[Interval, IntervalSource]:
    """Take the first of: run config, the partition, the run's tags, the trigger, the cron, all."""
    context, run_tags = call.context, call.context.run.tags
    again = context.run.parent_run_id is not None
    chosen = IntervalSource.SCHEDULED if again else IntervalSource.CHOSEN
    start, end = (_moment(call, call.config.get(f"interval_{side}")) for side in ("start", "end"))
    if start or end:
        return _completed(call, start, end), chosen
    source = chosen if call.by_hand and not _is_triggered(call) else IntervalSource.SCHEDULED
    source = IntervalSource.CATCH_UP if tags.CATCHES_UP in run_tags else source
    if time_windows(call):
        window = context.partition_time_window
        return Interval(*(at.astimezone(timezone.utc) for at in (window.start, window.end))), source
    start, end = (_moment(call, run_tags.get(t)) for t in (tags.INTERVAL_START, tags.INTERVAL_END))
    if call.location.specs[call.step.key].partitions_def:
        # Each partition of another kind has rows of its own, whatever time the others cover.
        return _completed(call, start, end), IntervalSource.CHOSEN
    if isinstance(call.step, LoadStep) and end and not start and not call.by_hand:
        # Files that an old run takes when it is launched again have arrived since its date.
        last = own.event.logical_date if (own := history.latest.get(call.step.key)) else None
        end = None if again or (last and end <= last) else end
    if _is_triggered(call) and not start and (triggered := _triggered(call, history, end)):
        return triggered, IntervalSource.TRIGGERED
    return _completed(call, start, end), source if start or end else IntervalSource.DEFAULT


def _moment(call: Invocation, text: str | None) -> datetime | None:
    try:
        return parse_moment(text, call.step.dag.options.timezone) if text else None
    except ValueError:
        fix = "Write it as 2026-06-01 or 2026-06-01T05:00:00+02:00."
        raise refusal(f'"{text}" is not a bound of an interval. {fix}') from None


def _triggered(call: Invocation, history: History, date: datetime | None) -> Interval | None:
    """Return the interval of a triggered run, as it would be if nothing had been built yet."""
    step, latest = call.step, history.latest
    events = [latest[key].event for key in step.upstream if key in latest]
    date = date or max((event.logical_date or event.at for event in events), default=None)
    if date is None:
        return None
    rule = call.location.triggers.rule_for(step.dag.options, step.upstream)
    # The CLI is given whole seconds, so a finer date could not be told from the one before it.
    date = date.replace(microsecond=0)
    if step.cron:
        return cron_interval(step.cron, step.dag.options.timezone, date)
    return triggered_interval(rule, date, None)


def _completed(call: Invocation, start: datetime | None, end: datetime | None) -> Interval:
    """Fill in the bounds that were not given."""
    cron, options = call.step.cron, call.step.dag.options
    if cron and not start and end:
        return Interval(tick_before(cron, options.timezone, end), end)
    end = end or tags.now().replace(microsecond=0)
    if cron and not start:
        return cron_interval(cron, options.timezone, end)
    return Interval(start or min(active_span(options)[0] or BEGINNING, end), end)
