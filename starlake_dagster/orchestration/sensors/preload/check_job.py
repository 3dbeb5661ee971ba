"""The small job that checks whether a domain's files are ready.

With a sentinel it asks the CLI. Without one it is launched only when a scheduled wait has timed
out, so that there is a failed run to alert on, and to re-execute once the files have come.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import dagster as dg

from starlake_dagster.errors import RunError, suggest
from starlake_dagster.model.plan import LoadStep, Pipeline
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.ops import pool_of
from starlake_dagster.orchestration.compat import tag_run
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.orchestration.execution.staging import Staging
from starlake_dagster.orchestration.jobs import job_name
from starlake_dagster.orchestration.location import STORES, Location
from starlake_dagster.orchestration.sensors.preload.folder_scan import (
    ACKED_AT,
    other_days_ack,
    scan_folders,
)
from starlake_dagster.orchestration.sensors.preload.sensor import loads_by_domain
from starlake_dagster.planning.commands import preload_args
from starlake_dagster.planning.preload.folders import sentinel_file
from starlake_dagster.planning.preload.waiting import check_retries
from starlake_dagster.planning.triggers.moments import parse_moment

_ADVICE = "Deliver them and re-execute this run."


def build_check_job(location: Location, pipeline: Pipeline) -> dg.JobDefinition:
    """Return the job `<job>_check`."""
    name, first = job_name(location, pipeline), location.plan.steps[pipeline.steps[0]]

    @dg.op(
        name=f"{name}_check_files",
        config_schema={"domain": str, "timed_out": dg.Field(str, is_required=False)},
        required_resource_keys=location.resource_keys(first.dag.runner, *STORES),
        pool=pool_of(first),
    )
    def check_files(context: dg.OpExecutionContext) -> None:
        domains, domain = loads_by_domain(location, pipeline), context.op_config["domain"]
        if domain not in domains:
            raise dg.Failure(f"{name} loads no domain {domain}. {suggest(domain, domains)}")
        call = Invocation(location, domains[domain][0], context)
        # A re-execution inherits its parent's answer, which must not pass for its own.
        if tags.NOT_READY in context.run.tags:
            tag_run(context.instance, context.run_id, {tags.NOT_READY: "unknown"})
        if message := context.op_config.get("timed_out"):
            _look_again(call, domains[domain], message)
        else:
            _ask_the_cli(call, domains[domain], is_expected=bool(pipeline.cron))

    @dg.job(
        name=f"{name}_check",
        description=f"Checks whether the files of {name} are ready. Its sensor launches it.",
        executor_def=dg.in_process_executor,
    )
    def check() -> None:
        check_files()

    return check


def _answer(call: Invocation, steps: Sequence[LoadStep], *, ready: bool) -> None:
    """Leave the answer on the run, where the sensor reads it."""
    answer = {tags.NOT_READY: str(not ready).lower(), tags.DOMAIN: steps[0].domain.folder}
    tag_run(call.context.instance, call.context.run_id, answer)
    if ready:
        call.info("The files are ready. The sensor launches their loads at its next tick.")


def _date_of(call: Invocation) -> datetime:
    """Return the schedule's tick that the run is for. With no schedule, today's ack counts."""
    date = call.context.run.tags.get(tags.INTERVAL_END)
    return parse_moment(date, "UTC") if date and call.step.cron else tags.now()


def _look_again(call: Invocation, steps: Sequence[LoadStep], timeout_message: str) -> None:
    project, date = call.location.plan.project, _date_of(call)
    with call.failing_clearly():
        scan = scan_folders(project, steps, call.storage, {}, date=date, now=tags.now())
    ready = bool(scan.run_config or scan.being_written)
    _answer(call, steps, ready=ready)
    if not ready:
        raise dg.Failure(call.secrets.mask(f"{timeout_message} {_ADVICE}"), allow_retries=False)


def _ask_the_cli(call: Invocation, steps: Sequence[LoadStep], *, is_expected: bool) -> None:
    """Not ready is a failure only where a schedule expected the files."""
    with call.failing_clearly():
        awaited = _run_preload(call, steps)
    context, retries = call.context, check_retries(call.step.dag)
    if awaited and context.retry_number < retries.times:
        call.info(f"Not ready: {awaited[0]} yet. Checking again in {retries.seconds} s.")
        raise dg.RetryRequested(max_retries=retries.times, seconds_to_wait=retries.seconds)
    _answer(call, steps, ready=awaited is None)
    if awaited is None:
        return
    checks = f"after {retries.times + 1} check(s)"
    message = f"The files did not arrive: {awaited[0]} {checks}. {awaited[1]}".strip()
    if not is_expected:
        call.info(message)
    elif call.step.dag.options.pre_load_sensor_soft_fail:
        call.warning(message)
    else:
        advice = f"{_ADVICE} To wait longer, raise the option retries."
        raise dg.Failure(call.secrets.mask(f"{message} {advice}"), allow_retries=False)


def _run_preload(call: Invocation, steps: Sequence[LoadStep]) -> tuple[str, str] | None:
    """Run `preload`. Return None if the files are ready, else what is lacking and a hint."""
    from starlake_dagster.runners.sentinel import is_ready

    domain, dag, date = steps[0].domain, steps[0].dag, _date_of(call)
    marker = sentinel_file(call.location.plan.project, dag, domain, call.context.run_id)
    if marker is None:
        raise dg.Failure("This check needs pre_load_not_ready_sentinel_path.", allow_retries=False)
    first, zone = Staging(call, steps[0]), dag.options.timezone
    strategy, folders = dag.options.pre_load_strategy, first.folders
    ack, no_file = (
        folders.ack_file(date, zone),
        f"no file in {' or '.join(folders.watched(strategy))}",
    )
    # The CLI deletes the ack that it finds, so it is not asked while the files are out of reach.
    if misplaced := first.misplaced_files():
        return no_file, misplaced
    if strategy == "pending" or (strategy == "imported" and folders.landing != folders.directory):
        # The CLI cannot be told to look in these folders, so the files go where it does look.
        strategy = "pending"
        for staging in (Staging(call, step) for step in steps):
            if not staging.would_overwrite(deliveries := staging.deliveries()):
                for delivery in deliveries:
                    staging.move(delivery)
    tables = [step.table for step in steps]
    args = preload_args(
        domain, tables, dag.options, strategy=strategy, ack_file=ack, sentinel=marker
    )
    seen = None
    with suppress(RunError):  # A sentinel is often used because Dagster may not read the folders.
        seen = call.storage.stat(ack) if strategy == "ack" else None
    if is_ready(call.runner, call.command(args), marker, call.storage, call):
        if strategy == "ack":
            acked_at = repr(seen.modified if seen else time.time())
            tag_run(call.context.instance, call.context.run_id, {ACKED_AT: acked_at})
        return None
    if strategy == "ack":
        return f"no ack file {ack}", other_days_ack(folders, call.storage, date, zone)
    return no_file, ""
