"""Which runs are still going, and which only seem to be because their process was killed."""

import os
import socket
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import dagster as dg

from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.compat import (
    fail_run,
    last_event_time,
    planned_assets,
    run_process,
    tag_run,
)

_Status = dg.DagsterRunStatus
_EXECUTING = [_Status.STARTED, _Status.CANCELING]
_ACTIVE = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, *_EXECUTING]
# A process's start time is only known to about a second, and moves when the clock is set.
_START_TIME_SLACK_SECONDS = 30
_TICKS_READ = 400
# A run that has logged nothing for this long may have lost its process.
_SILENCE_SECONDS = 300


@cache
def _this_host() -> str:
    """Return a name that two processes share only if they can see each other's process ids."""
    name = socket.gethostname()
    if name.partition(".")[0] == "localhost":
        # Every Cloud Run container has this name, so only its kernel can tell it from another.
        try:
            name += " " + Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            name += f" {uuid.uuid4()}"
    with suppress(OSError):
        return f"{name} {os.stat('/proc/self/ns/pid').st_ino}"
    return name


_runs_with_host: set[str] = set()


def record_host(context: dg.OpExecutionContext) -> None:
    """Tag the run with this machine, so that a sensor here can later tell whether it is alive."""
    # A re-execution inherits the tag of its parent, which may have run elsewhere.
    if context.run.tags.get(tags.HOST) != _this_host() and context.run_id not in _runs_with_host:
        tag_run(context.instance, context.run_id, {tags.HOST: _this_host()})
        _runs_with_host.add(context.run_id)


def active_runs(
    instance: dg.DagsterInstance, job_name: str | None = None
) -> dict[str, dg.DagsterRun]:
    """Return the runs that have not ended, by id. A run shown to be dead is marked as failed."""
    records = instance.get_run_records(dg.RunsFilter(job_name=job_name, statuses=_ACTIVE))
    runs = (record.dagster_run for record in records)
    return {run.run_id: run for run in runs if not end_if_dead(instance, run)}


def runs_by_id(instance: dg.DagsterInstance, run_ids: Iterable[str]) -> dict[str, dg.DagsterRun]:
    """Return those of the runs that still exist."""
    ids = sorted(set(run_ids))
    records = instance.get_run_records(dg.RunsFilter(run_ids=ids)) if ids else ()
    return {record.dagster_run.run_id: record.dagster_run for record in records}


def is_going(instance: dg.DagsterInstance, run_id: str | None) -> bool:
    """Return whether a run exists in this instance, and has not ended."""
    run = instance.get_run_by_id(run_id) if run_id else None
    return bool(run and not run.is_finished and not end_if_dead(instance, run))


def first_failed_tick(
    instance: dg.DagsterInstance, job_names: Iterable[str], key: dg.AssetKey
) -> datetime | None:
    """Return where the latest scheduled runs that set out in vain for an asset begin."""
    starts = []
    for name in job_names:
        wanted = dg.RunsFilter(job_name=name, tags={tags.LAUNCHED_BY: "schedule"})
        for record in instance.get_run_records(wanted, _TICKS_READ):
            run, interval = record.dagster_run, tags.tagged_interval(record.dagster_run.tags)
            if run.is_success or not interval or key not in planned_assets(instance, run.run_id):
                break
            starts.append(interval.start)
    return min(starts, default=None)


def end_if_dead(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Mark a run as failed if its process ran on this machine and is gone. Return whether so."""
    if run.status not in _EXECUTING or run.tags.get(tags.HOST) != _this_host():
        return False
    process = run_process(instance, run.run_id)
    if process is None or _is_alive(*process):
        return False
    # It may have ended in good order since it was listed.
    if (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
        fail_run(instance, current, f"The run's process, {process[0]}, no longer exists.")
    return True


def _is_alive(pid: int, alive_at: float) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        is_namesake = process.create_time() > alive_at + _START_TIME_SLACK_SECONDS
        return not is_namesake and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return True


def describe_silence(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """Say how long a run that is waited for has logged nothing, and what to do if it is dead."""
    if run.status is _Status.QUEUED:
        return "It is queued."
    seconds = max(int(time.time() - (last_event_time(instance, run.run_id) or time.time())), 0)
    if seconds < _SILENCE_SECONDS:
        return ""
    span = f"{seconds // 60:,} minutes"
    return (
        f"It has been silent for {span}. If its process is gone, it needs forced termination: "
        "open the run, press Terminate and choose to force it."
    )
