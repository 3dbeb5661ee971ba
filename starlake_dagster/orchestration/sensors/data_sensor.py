"""The sensor that refreshes a pipeline's assets when what they read changes."""

from collections.abc import Iterator
from datetime import datetime

import dagster as dg

from starlake_dagster.model.plan import Key, Pipeline, dotted
from starlake_dagster.model.table_state import DatabaseBusy
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.compat import AssetJob
from starlake_dagster.orchestration.history.events import Materialized
from starlake_dagster.orchestration.jobs import (
    partition_keys,
    partitions_of,
    requests_for,
    requests_for_ranges,
    sensor_status,
)
from starlake_dagster.orchestration.location import STORES, WAREHOUSE, Location
from starlake_dagster.orchestration.sensors.cursors import DataCursor, read_cursor
from starlake_dagster.orchestration.sensors.tick import SensorTick, fingerprint_of
from starlake_dagster.planning.graph.walks import parents_of, reachable
from starlake_dagster.planning.outcomes.decision import Skip
from starlake_dagster.planning.triggers.refresh import (
    PipelineFacts,
    Refresh,
    newer_inputs,
    next_refresh,
    watched,
)

_EVENTS_A_QUERY = 500


def build_data_sensor(location: Location, pipeline: Pipeline, job: AssetJob) -> dg.SensorDefinition:
    """Return the sensor `<job>_trigger`."""

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        tick, cursor = (
            SensorTick(location, pipeline, context),
            read_cursor(DataCursor, context.cursor),
        )
        notes = tick.show_problems(cursor)
        with tick.failing_clearly():
            try:
                facts = _read_facts(tick)
            except DatabaseBusy:
                return tick.result(
                    [], [*notes, "Waiting for the database, which is in use."], cursor
                )
        refresh = next_refresh(location.triggers, pipeline, facts, cursor.progress, tick.now)
        if isinstance(refresh, Skip):
            return tick.result([], [*notes, refresh.reason], cursor)
        cursor.advance(refresh.progress)
        requests = _requests(tick, refresh)
        notes += [refresh.notes] if requests else ["The updates fall in no partition."]
        return tick.result(requests, notes, cursor)

    inputs = ", ".join(map(dotted, pipeline.inputs[:10])) + ("…" * (len(pipeline.inputs) > 10))
    strategy = pipeline.dag.options.dataset_triggering_strategy[:200]
    return dg.SensorDefinition(
        name=f"{job.name}_trigger",
        evaluation_fn=evaluate,
        job=job,
        description=f"Runs what is downstream of updates to {inputs}. Strategy: {strategy}.",
        required_resource_keys=location.resource_keys(WAREHOUSE, *STORES),
        default_status=sensor_status(location),
    )


def _read_facts(tick: SensorTick) -> PipelineFacts:
    """Gather the facts. Checks and databases are looked at only while a step is behind."""
    location, pipeline, plan = tick.location, tick.pipeline, tick.location.plan
    history = tick.history(watched(location.triggers, pipeline))
    events = {key: each.event for key, each in history.latest.items()}
    if not (behind := [key for key in pipeline.steps if newer_inputs(plan, key, events)]):
        return PipelineFacts(events, tick.running(history))
    above = reachable(pipeline.steps, lambda key: parents_of(plan, key))
    checked = [step for key, step in location.blocking_checks.checked_steps.items() if key in above]
    statuses = tick.tables.recorded_status(checked)
    running = tick.running(history, (key for key, each in statuses.items() if not each.is_current))
    never_recorded = {p for key in pipeline.steps for p in parents_of(plan, key)} - events.keys()
    return PipelineFacts(
        events=events,
        running=running,
        failed_checks=[check for status in statuses.values() for check in status.failed],
        missing=set(tick.tables.missing(sorted(never_recorded - running.keys()))),
        unfinished={key: each.summary() for key, each in tick.unfinished(behind, history).items()},
        passed_over={key for key in behind if tick.has_passed_over_inputs(key, history)},
    )


def _requests(tick: SensorTick, refresh: Refresh) -> list[dg.RunRequest]:
    location, progress, dates = tick.location, refresh.progress, {refresh.logical_date}
    if partitions_of(location, refresh.steps):
        dates.update(_dates_of_new_events(tick, refresh))
    partitions = {
        key: None
        for date in sorted(dates)
        for key in partition_keys(location, refresh.steps, date, tick.instance)
    }
    run_key = " ".join(f"{wave}:{event}" for wave, event in sorted(progress.handled.items()))
    if refresh.catches_up:
        situation = (
            refresh.steps,
            sorted(refresh.changed.items()),
            sorted(progress.retried.items()),
        )
        run_key += f" catch-up {fingerprint_of((situation, tick.context.cursor))}"
    run_tags = {tags.LAUNCHED_BY: "data", tags.INTERVAL_END: refresh.logical_date.isoformat()}
    selection = [location.specs[key].key for key in refresh.steps]
    for each in partitions_of(location, refresh.steps):
        if isinstance(each, dg.TimeWindowPartitionsDefinition):
            keys = list(filter(None, partitions))
            return requests_for_ranges(each, keys, run_key, run_tags, asset_selection=selection)
    return requests_for(list(partitions), run_key, run_tags, asset_selection=selection)


def _dates_of_new_events(tick: SensorTick, refresh: Refresh) -> Iterator[datetime]:
    """Yield the date of each new event, since an upstream backfill makes many between ticks."""
    for key, since in refresh.changed.items():
        wanted = dg.AssetRecordsFilter(tick.location.specs[key].key, after_storage_id=since or None)
        cursor, more = None, True
        while more:
            page = tick.instance.fetch_materializations(wanted, _EVENTS_A_QUERY, cursor)
            runs = [Materialized(record).run_id for record in page.records]
            # The first time, only the latest run counts. Older history is for a backfill to cover.
            count = len(runs) if since else runs.count(runs[0]) if runs and runs[0] else 1
            yield from (_date_of(tick, key, record) for record in page.records[:count])
            cursor, more = page.cursor, bool(since) and page.has_more


def _date_of(tick: SensorTick, key: Key, record: dg.EventLogRecord) -> datetime:
    """Return an event's logical date. Each partition of a backfill has its own."""
    partitions = tick.location.specs[key].partitions_def
    if record.partition_key and isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return partitions.time_window_for_partition_key(record.partition_key).end
    event = Materialized(record).event
    return event.logical_date or event.at
