"""The schedule of a pipeline with a cron, and the sensor that makes up for its held runs."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from starlake_dagster.model.plan import Key, Pipeline, dotted
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.compat import AssetJob, instance_of_schedule
from starlake_dagster.orchestration.history.runs import active_runs, describe_silence
from starlake_dagster.orchestration.jobs import partition_keys, requests_for, sensor_status
from starlake_dagster.orchestration.location import STORES, Location
from starlake_dagster.orchestration.sensors.tick import SensorTick
from starlake_dagster.planning.graph.walks import parents_of, reachable
from starlake_dagster.planning.triggers.intervals import cron_interval
from starlake_dagster.planning.triggers.refresh import newer_inputs
from starlake_dagster.planning.triggers.schedules import outside_span

_HELD_RUNS_READ = 400
_PARTITION_TAG = "dagster/partition"


def build_schedule(location: Location, pipeline: Pipeline, job: AssetJob) -> dg.ScheduleDefinition:
    """Return the schedule `<job>_schedule`."""
    options, cron = pipeline.dag.options, pipeline.cron
    assert cron

    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        try:
            moment = context.scheduled_execution_time
        except Exception:  # Dagster raises where a test or a preview gives no time.
            moment = tags.now()
        interval, instance = (
            cron_interval(cron, options.timezone, moment),
            instance_of_schedule(context),
        )
        if reason := outside_span(options, interval.end):
            yield dg.SkipReason(reason)
            return
        active = list(active_runs(instance, job.name).values()) if instance else []
        if instance and len(active) >= options.max_active_runs:
            yield dg.SkipReason(
                f"max_active_runs is {options.max_active_runs}, and all are going. The oldest is "
                f"run {active[-1].run_id[:8]}. {describe_silence(instance, active[-1])}"
            )
            return
        run_tags = tags.interval_tags(interval) | {tags.LAUNCHED_BY: "schedule"}
        partitions = partition_keys(location, pipeline.selection, interval.end, instance)
        requests = requests_for(partitions, run_tags[tags.INTERVAL_END], run_tags)
        yield from requests
        if not requests:
            yield dg.SkipReason("No partition has ended yet.")

    status = dg.DefaultScheduleStatus
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=cron,
        execution_timezone=options.timezone,
        execution_fn=evaluate,
        description=pipeline.dag.comment or None,
        default_status=status.RUNNING if location.start_running else status.STOPPED,
    )


def can_be_held(location: Location, pipeline: Pipeline) -> bool:
    """Return whether any step of the pipeline lies downstream of a blocking check."""
    affected, steps = location.blocking_checks.affected, location.plan.steps
    return any(not affected.isdisjoint(steps[key].upstream) for key in pipeline.selection)


def build_catch_up_sensor(
    location: Location, pipeline: Pipeline, job: AssetJob
) -> dg.SensorDefinition:
    """Return the sensor `<job>_catch_up`, which runs held ticks again, oldest first."""

    def evaluate(context: dg.SensorEvaluationContext) -> Any:
        if not (held := _held_runs(context.instance, job.name)):
            return dg.SkipReason("No scheduled run is held by a failed check.")
        tick = SensorTick(location, pipeline, context)
        above = reachable(pipeline.selection, lambda key: parents_of(location.plan, key))
        checked = [s for key, s in location.blocking_checks.checked_steps.items() if key in above]
        statuses = tick.tables.recorded_status(checked).values()
        if failed := [check for status in statuses for check in status.failed]:
            names = ", ".join(map(str, failed[:3]))
            return dg.SkipReason(
                f"{len(held)} scheduled run(s) are held by the failed check {names}."
            )
        for run in (each for each in tick.active.values() if each.job_name == job.name):
            health = describe_silence(tick.instance, run)
            return dg.SkipReason(f"Waiting for run {run.run_id[:8]} to end. {health}".strip())
        if behind := _changing_ancestor(tick, above.difference(pipeline.selection)):
            return dg.SkipReason(f"Waiting for {dotted(behind)}, which is not up to date yet.")
        return _catch_up_request(held[0])

    return dg.SensorDefinition(
        name=f"{job.name}_catch_up",
        evaluation_fn=evaluate,
        job=job,
        description="Runs the scheduled intervals that a failed check held, once it passes.",
        required_resource_keys=location.resource_keys(*STORES),
        default_status=sensor_status(location),
    )


def _held_runs(instance: dg.DagsterInstance, job_name: str) -> list[dg.DagsterRun]:
    """Return the scheduled runs that a check held and nothing has made up for, oldest first."""

    def runs(**filters: Any) -> list[dg.DagsterRun]:
        wanted = dg.RunsFilter(job_name=job_name, **filters)
        return [each.dagster_run for each in instance.get_run_records(wanted, _HELD_RUNS_READ)]

    held = runs(tags={tags.HELD: "true"}, statuses=[dg.DagsterRunStatus.FAILURE])
    later = runs(tags={tags.CATCHES_UP: [run.run_id for run in held]}) if held else []
    done = {run.tags[tags.CATCHES_UP] for run in later}
    waiting = (run for run in held if run.run_id not in done)
    return sorted(waiting, key=lambda run: run.tags.get(tags.INTERVAL_END, ""))


def _changing_ancestor(tick: SensorTick, ancestors: set[Key]) -> Key | None:
    """Return an ancestor that is being written, or that its own trigger is yet to refresh."""
    plan = tick.location.plan
    history = tick.history(ancestors)
    events = {key: each.event for key, each in history.latest.items()}
    triggered = {key for each in plan.pipelines if each.trigger == "data" for key in each.steps}
    behind = (
        key
        for key in sorted(ancestors & triggered)
        if newer_inputs(plan, key, events) and not tick.has_passed_over_inputs(key, history)
    )
    return min(tick.running(history), default=None) or next(behind, None)


def _catch_up_request(held: dg.DagsterRun) -> dg.RunRequest:
    """Ask for the whole job again. Each step skips the interval if it has already done it."""
    kept = (tags.INTERVAL_START, tags.INTERVAL_END, tags.LAUNCHED_BY)
    return dg.RunRequest(
        run_key=f"catch-up {held.run_id}",
        partition_key=held.tags.get(_PARTITION_TAG),
        tags={name: held.tags[name] for name in kept if name in held.tags}
        | {tags.CATCHES_UP: held.run_id},
    )
