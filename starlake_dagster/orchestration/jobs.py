"""The job of each pipeline, and the requests by which schedules and sensors launch it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import dagster as dg

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.plan import Key, Pipeline
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.specs import label_tags
from starlake_dagster.orchestration.compat import (
    AssetJob,
    cron_of,
    partition_key_at,
    resolving_quickly,
)
from starlake_dagster.orchestration.location import Location
from starlake_dagster.planning.triggers.intervals import cron_interval

_MANY_JOBS = 50
_RANGE_START, _RANGE_END = (f"dagster/asset_partition_range_{end}" for end in ("start", "end"))


def job_name(location: Location, pipeline: Pipeline) -> str:
    """Return the name of the pipeline's job, which its schedule and sensors also start with."""
    return location.prefix + pipeline.name


def partitions_of(location: Location, keys: Sequence[Key]) -> list[dg.PartitionsDefinition[str]]:
    """Return the different ways in which these assets are partitioned."""
    found: list[dg.PartitionsDefinition[str]] = []
    for key in keys:
        if (partitions := location.specs[key].partitions_def) and partitions not in found:
            found.append(partitions)
    return found


def build_job(location: Location, pipeline: Pipeline) -> AssetJob:
    """Return the pipeline's job, or raise ProjectError if Dagster cannot make one of its assets."""
    if len(partitions_of(location, pipeline.selection)) > 1:
        cause = f"the assets of {pipeline.name} are partitioned in different ways, so it has no job"
        raise ProjectError(Problem(pipeline.dag.file, cause, "Give each way its own dag file."))
    name = job_name(location, pipeline)
    faults = [f"**Not scheduled.** `{problem}`" for problem in pipeline.problems]
    job = dg.define_asset_job(
        name,
        selection=dg.AssetSelection.assets(*(location.specs[k].key for k in pipeline.selection)),
        description="\n\n".join([*faults, pipeline.dag.comment]).strip() or None,
        tags=label_tags(pipeline.dag.options.tags) | {tags.PIPELINE: name},
    )
    return resolving_quickly(job) if len(location.plan.pipelines) > _MANY_JOBS else job


def partition_keys(
    location: Location,
    keys: Sequence[Key],
    logical_date: datetime,
    instance: dg.DagsterInstance | None,
) -> Sequence[str | None]:
    """Return the partitions to run for a logical date: None alone where there are none."""
    for partitions in partitions_of(location, keys):
        if not isinstance(partitions, dg.TimeWindowPartitionsDefinition):
            return partitions.get_partition_keys(dynamic_partitions_store=instance)
        window = cron_interval(cron_of(partitions), partitions.timezone, logical_date)
        if window.start < partitions.start or (partitions.end and partitions.end < window.end):
            return []
        return [partition_key_at(partitions, window.start + timedelta(seconds=1))]
    return [None]


def requests_for(
    partitions: Sequence[str | None], run_key: str, run_tags: Mapping[str, str], **arguments: Any
) -> list[dg.RunRequest]:
    """Return one request for each partition, which adds its key to the run key."""
    return [
        dg.RunRequest(
            run_key=f"{run_key} {key}" if key else run_key,
            partition_key=key,
            tags=run_tags,
            **arguments,
        )
        for key in partitions
    ]


def requests_for_ranges(
    definition: dg.TimeWindowPartitionsDefinition,
    partitions: Sequence[str],
    run_key: str,
    run_tags: Mapping[str, str],
    **arguments: Any,
) -> list[dg.RunRequest]:
    """Return one request for each run of partitions that follow one another."""
    ranges: list[list[str]] = []
    for key in partitions:
        before = definition.time_window_for_partition_key(ranges[-1][-1]) if ranges else None
        if not before or before.end != definition.time_window_for_partition_key(key).start:
            ranges.append([])
        ranges[-1].append(key)
    return [
        dg.RunRequest(
            run_key=f"{run_key} {' to '.join(dict.fromkeys((keys[0], keys[-1])))}",
            partition_key=None if keys[1:] else keys[0],
            tags={
                **run_tags,
                **({_RANGE_START: keys[0], _RANGE_END: keys[-1]} if keys[1:] else {}),
            },
            **arguments,
        )
        for keys in ranges
    ]


def sensor_status(location: Location) -> dg.DefaultSensorStatus:
    """Return whether sensors start on or off."""
    status = dg.DefaultSensorStatus
    return status.RUNNING if location.start_running else status.STOPPED
