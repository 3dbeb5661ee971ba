"""Materializes a selection in this process, for `starlake-dagster run`."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

import dagster as dg

from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.plan import Key, Plan, Step, dotted
from starlake_dagster.orchestration import compat, tags
from starlake_dagster.orchestration.assets.specs import ROW_COUNT
from starlake_dagster.orchestration.build import build_definitions
from starlake_dagster.planning.graph.walks import with_ancestors
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.run_request import RunRequest, interval_between
from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.runners.in_process import InProcessRunner

_JOB = "starlake_dagster_run"
_RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")

# Takes an asset's name, a level of `logging`, and a line of its log, or None when its step starts.
Listener = Callable[[str, int, str | None], None]


@dataclass
class TableResult:
    """What became of one asset. `message` says why it failed, or what else there is to know."""

    table: str
    status: Literal["written", "unchanged", "failed", "not run"] = "not run"
    rows: int | None = None
    seconds: float | None = None
    checks_passed: list[str] = field(default_factory=list)
    checks_failed: list[str] = field(default_factory=list)
    # The checks that have failed, and that block nothing.
    checks_warning: list[str] = field(default_factory=list)
    message: str = ""


def run_assets(plan: Plan, request: RunRequest, listener: Listener) -> list[TableResult]:
    """Materialize the requested assets, parents first, and return a result for each.

    One Dagster run takes them all, unless they are partitioned in different ways. It is recorded
    in `DAGSTER_HOME` if that is set, except in a data branch, whose runs no sensor may see.
    """
    defs = build_definitions(plan.project.root, env=request.env, declare_externals=True)
    assets = {
        tuple(each.key.path): each
        for each in defs.assets or ()
        if isinstance(each, dg.AssetsDefinition)
    }
    results = {key: TableResult(dotted(key)) for key in request.assets}
    planner = IncrementPlanner(plan)
    with _instance(request) as instance, InProcessRunner().session():
        for batch in _batches(list(request.assets), assets):
            failed = {key for key, result in results.items() if result.status == "failed"}
            keys = [k for k in batch if not (failed and failed & with_ancestors(plan.steps, [k]))]
            if not keys:
                continue
            by_op = {assets[key].op.name: results[key] for key in keys}
            run_tags, configs = _settings(planner, request, keys, assets, instance.is_ephemeral)
            outcome = _job(defs, keys, by_op, listener).execute_in_process(
                run_config={
                    "ops": {op: {"config": each} for op, each in configs.items() if each},
                    "loggers": {"listener": {}},
                },
                instance=instance,
                tags=run_tags,
                raise_on_error=False,
            )
            for event in outcome.all_events:
                if event.step_key in by_op:
                    _note(event, by_op[event.step_key])
    return list(results.values())


def _instance(request: RunRequest) -> dg.DagsterInstance:
    home = os.environ.get("DAGSTER_HOME")
    if request.branch or not home:
        return dg.DagsterInstance.ephemeral()
    if not (os.path.isabs(home) and os.path.isdir(home)):
        raise StarlakeError(
            f"DAGSTER_HOME is {home}. Make it the absolute path of a folder, or unset it."
        )
    try:
        return dg.DagsterInstance.get()
    except dg.DagsterError as error:
        raise StarlakeError(f"Dagster cannot open {home}: {error}") from None


def _batches(keys: Sequence[Key], assets: Mapping[Key, dg.AssetsDefinition]) -> Iterator[list[Key]]:
    """Cut the assets, in order, wherever another way of partitioning begins."""
    batch: list[Key] = []
    partitions = None
    for key in keys:
        own = assets[key].partitions_def
        if own and partitions and own != partitions:
            yield batch
            batch = []
        partitions = own or partitions
        batch.append(key)
    yield batch


def _settings(
    planner: IncrementPlanner,
    request: RunRequest,
    keys: Sequence[Key],
    assets: Mapping[Key, dg.AssetsDefinition],
    is_unrecorded: bool,
) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """Return the tags of the run for these assets, and the config of each op."""
    steps = [planner.plan.steps[key] for key in keys]
    run_tags = {tags.FULL_REFRESH: "true"} if request.full_refresh else {}
    partitioned = [step for step in steps if assets[step.key].partitions_def]
    intervals = {
        step.key: request.interval_for(step, planner)
        for step in steps
        if not assets[step.key].partitions_def
    }
    windows = assets[partitioned[0].key].partitions_def if partitioned else None
    if isinstance(windows, dg.TimeWindowPartitionsDefinition):
        first, last = _partition_range(request, partitioned[0], windows)
        is_plain = (
            step.dag.capabilities.in_process and not (step.problems or planner.of(step).history)
            for step in partitioned
        )
        if first != last and is_unrecorded and all(is_plain):
            # Dagster takes longer to record a partition than a step to build it, and here nobody
            # would read that record. So the steps are given the same time as one interval.
            start, end = map(windows.time_window_for_partition_key, (first, last))
            intervals |= {step.key: Interval(start.start, end.end) for step in partitioned}
            first = last
        ends = dict(zip(_RANGE_TAGS, (first, last), strict=True))
        run_tags |= {"dagster/partition": last} if first == last else ends
    configs = {assets[s.key].op.name: _config(request, s, intervals.get(s.key)) for s in steps}
    return run_tags, configs


def _config(request: RunRequest, step: Step, interval: Interval | None) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if request.refreshes(step):
        config["full_refresh"] = True
    if request.ignore_failed_checks and request.assets[step.key]:
        config["ignore_failed_checks"] = True
    if step.key in request.withdraw:
        config["withdraw"] = list(request.withdraw[step.key])
    if interval:
        config["interval_start"], config["interval_end"] = (at.isoformat() for at in interval)
    return config


def _partition_range(
    request: RunRequest, step: Step, windows: dg.TimeWindowPartitionsDefinition
) -> tuple[str, str]:
    """Return the first and last key to run: as asked, else all in a branch, else the latest."""
    first, last = windows.get_first_partition_key(), windows.get_last_partition_key()
    if first is None or last is None:
        raise StarlakeError(f"{step.name} has no complete partition yet. Leave it out.")
    interval = interval_between(request.start, request.end, step)
    if interval is None:
        return first if request.branch else last, last
    start = max(interval.start, windows.time_window_for_partition_key(first).start)
    end = min(interval.end, windows.time_window_for_partition_key(last).end)
    if end <= start:
        raise StarlakeError(
            f"The partitions of {step.name} go from {first} to {last}. "
            "Choose --from and --to between those."
        )
    end -= timedelta(seconds=1)
    return compat.partition_key_at(windows, start), compat.partition_key_at(windows, end)


def _job(
    defs: dg.Definitions, keys: Sequence[Key], by_op: Mapping[str, TableResult], listener: Listener
) -> dg.JobDefinition:
    """Return a job of the assets, whose log goes to the listener and not to the console."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            details = getattr(record, "dagster_meta", {})
            result, event = by_op.get(details.get("step_key", "")), details.get("dagster_event")
            if result and not event and record.levelno < logging.ERROR:
                listener(result.table, record.levelno, details["orig_message"])
            elif result and event and event.is_step_start:
                listener(result.table, logging.INFO, None)
            elif result and event and event.is_step_up_for_retry:
                listener(result.table, logging.WARNING, event.message)

    @dg.logger
    def to_listener(_: dg.InitLoggerContext) -> logging.Logger:
        logger = logging.Logger(_JOB, logging.DEBUG)
        logger.addHandler(Forwarder())
        return logger

    job = dg.define_asset_job(_JOB, dg.AssetSelection.assets(*map(dg.AssetKey, keys)))
    alone = dg.Definitions(
        defs.assets, jobs=[job], resources=defs.resources, loggers={"listener": to_listener}
    )
    return alone.get_repository_def().get_job(_JOB)


def _note(event: dg.DagsterEvent, result: TableResult) -> None:
    """Add what one event of an asset's step says to its result."""
    data: Any = event.event_specific_data
    if event.is_step_materialization:
        metadata = data.materialization.metadata
        # A new instance is also told of an earlier write, which is no work of this run.
        if tags.EARLIER_WRITE not in metadata:
            detail = metadata.get("detail")
            result.status, result.message = "written", detail.value if detail else ""
        if count := metadata.get(ROW_COUNT):
            result.rows = count.value
    elif event.is_asset_observation and result.status == "not run":
        if detail := data.asset_observation.metadata.get("detail"):
            result.message = detail.value
    elif event.event_type_value == "ASSET_CHECK_EVALUATION":
        blocks = data.severity is dg.AssetCheckSeverity.ERROR
        failed = result.checks_failed if blocks else result.checks_warning
        (result.checks_passed if data.passed else failed).append(data.check_name)
        if blocks and not data.passed:
            failure = f"It fails the check {data.check_name}. {data.description or ''}"
            result.message = f"{result.message} {failure}".strip()
    elif event.is_step_success:
        result.seconds = round(data.duration_ms / 1000, 2)
        result.status = "unchanged" if result.status == "not run" else result.status
    elif event.is_step_failure:
        result.status, result.message = "failed", _cause(data, result)


def _cause(failure: Any, so_far: TableResult) -> str:
    if failure.user_failure_data and failure.user_failure_data.description:
        return str(failure.user_failure_data.description)
    error = failure.error
    while error and error.cause:
        error = error.cause
    if error and error.cls_name == "DagsterExecutionInterruptedError":
        raise KeyboardInterrupt
    if error and error.cls_name == "DagsterAssetCheckFailedError":
        lead = "The table was written. " * (so_far.status == "written")
        return f"{lead}{so_far.message} What reads it is held until the table is repaired."
    return str(error.message).strip().removeprefix("dagster._core.errors.") if error else ""
