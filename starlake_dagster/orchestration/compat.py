"""All that differs between Dagster versions, and every use of Dagster API that is not public.

tests/orchestration/test_compat.py has a test for each, which fails if Dagster changes it.
"""

import inspect
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import dagster as dg

from starlake_dagster.model.writing import Freshness

# The class that `define_asset_job` returns has no public name.
AssetJob = Any
DEFAULT_EXECUTOR_CONFIG = dg.multi_or_in_process_executor.config_schema.as_field()

_NEVER = timedelta(days=36500)
_KEYS_A_QUERY = 500
# The frames that Dagster itself needs beneath its walk of a job's graph.
_SPARE_FRAMES = 500


def _freshness_policy_class() -> Any:
    """Return the policy class where it is public. Dagster 1.11 raises ImportError for its name."""
    try:
        policy = dg.FreshnessPolicy
    except (AttributeError, ImportError):
        return None
    takes_policy = "freshness_policy" in inspect.signature(dg.AssetSpec.__new__).parameters
    return policy if takes_policy and hasattr(policy, "time_window") else None


_FRESHNESS_POLICY = _freshness_policy_class()
HAS_FRESHNESS_POLICIES = _FRESHNESS_POLICY is not None


def freshness_arguments(freshness: Freshness | None) -> dict[str, Any]:
    """Return the keyword argument of `AssetSpec` for a freshness, where there is one."""
    if not (freshness and (freshness.error or freshness.warn) and HAS_FRESHNESS_POLICIES):
        return {}
    # Dagster takes nothing under a minute, and wants the warning first.
    fail = timedelta(seconds=max(freshness.error, 60)) if freshness.error else _NEVER
    warn = timedelta(seconds=max(freshness.warn, 60)) if freshness.warn else fail
    return {"freshness_policy": _FRESHNESS_POLICY.time_window(fail, warn if warn < fail else None)}


def accepts_pool_name(name: str) -> bool:
    """Return whether this Dagster allows a pool's name. Some allow only word characters."""
    try:
        dg.op(name="probe", pool=name)(lambda: None)
    except dg.DagsterInvalidDefinitionError:
        return False
    return True


def allow_chain_of(assets: int) -> None:
    """Raise the recursion limit if Dagster could not walk a chain of this many assets.

    Dagster recurses once for each, whenever it builds a job, so the limit cannot be put back.
    """
    if assets + _SPARE_FRAMES > sys.getrecursionlimit():
        sys.setrecursionlimit(assets + 2 * _SPARE_FRAMES)


@contextmanager
def without_preview_warnings() -> Iterator[None]:
    """Silence the warnings for source links, owners and conditions, which some versions give."""
    with warnings.catch_warnings():
        for name in ("BetaWarning", "PreviewWarning", "ExperimentalWarning"):
            if category := getattr(dg, name, None):
                warnings.simplefilter("ignore", category)
        yield


def resolving_quickly(job: AssetJob) -> AssetJob:
    """Return the same job, made to resolve against only its own assets, checks and parents.

    Dagster goes through every asset for each job, which is slow with one job for each table.
    """
    # The job is a named tuple whose class hides that fact.
    job_class: Any = type(job)
    return tuple.__new__(_job_class_with_narrow_graph(job_class), tuple.__iter__(job))


@cache
def _job_class_with_narrow_graph(job_class: Any) -> Any:
    def resolve(self: Any, asset_graph: Any, *args: Any, **kwargs: Any) -> Any:
        nodes = [asset_graph.get(key) for key in self.selection.selected_keys]
        keys = [key for node in nodes for key in (node.key, *node.parent_keys, *node.check_keys)]
        needed = {id(each): each for each in map(asset_graph.assets_def_for_key, keys)}
        narrow = type(asset_graph).from_assets(list(needed.values()))
        return job_class.resolve(self, narrow, *args, **kwargs)

    return type(job_class.__name__, (job_class,), {"resolve": resolve})


def output_without_materialization(output_name: str) -> dg.Output[None]:
    """Return an output that lets dependent steps go on, and records no materialization.

    A step that yields no output makes Dagster skip all its dependents, even those whose other
    inputs are new. Its observable source assets avoid the materialization with this marker.
    """
    return dg.Output(None, output_name, metadata={"__source_asset_observation__": True})


def detach_from_run(instance: dg.DagsterInstance, key: dg.AssetKey) -> None:
    """Make an asset that had nothing to write keep its colour, however its run ends.

    The UI shows an asset as failed when the last run that planned to materialize it has failed
    without doing so. A later plan that belongs to no run takes that run's place.
    """
    from dagster._core.events import AssetMaterializationPlannedData

    kind = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
    event = dg.DagsterEvent(
        kind.value, "", event_specific_data=AssetMaterializationPlannedData(key)
    )
    instance.report_dagster_event(event, run_id="")


def is_in_run(context: dg.OpExecutionContext, op_name: str) -> bool:
    """Return whether this run executes an op. A re-execution may leave out some of its job's."""
    planned = context.run.step_keys_to_execute
    return context.job_def.graph.has_node_named(op_name) and (not planned or op_name in planned)


def is_only_step(context: dg.OpExecutionContext) -> bool:
    """Return whether this run executes no other op."""
    return len(context.run.step_keys_to_execute or context.job_def.graph.nodes) == 1


def planned_assets(instance: dg.DagsterInstance, run_id: str) -> set[dg.AssetKey]:
    """Return the assets that a run set out to materialize."""
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
    records = instance.get_records_for_run(run_id, of_type=kind).records
    return {record.asset_key for record in records if record.asset_key}


def ops_of_run(context: dg.InitExecutorContext) -> Sequence[Any]:
    """Return the definitions of the ops in the job that is about to be executed."""
    return context.job.get_definition().graph.node_defs


class AssetOfRun(NamedTuple):
    """What an asset depends on, and the tags of its op."""

    parents: Collection[dg.AssetKey]
    op_tags: Mapping[str, str]


def assets_of_run(context: dg.InitExecutorContext) -> dict[dg.AssetKey, AssetOfRun]:
    """Return the assets in the job that is about to be executed."""
    layer = context.job.get_definition().asset_layer
    nodes = (layer.asset_graph.get(key) for key in layer.executable_asset_keys)
    return {node.key: AssetOfRun(node.parent_keys, node.assets_def.op.tags) for node in nodes}


def default_executor(context: dg.InitExecutorContext, config: Any) -> dg.Executor:
    """Create Dagster's default executor with this config."""
    definition = dg.multi_or_in_process_executor
    create = definition.executor_creation_fn
    assert create
    return create(dg.InitExecutorContext(context.job, definition, config, context.instance))


class WrappedExecutor(dg.Executor):
    """An executor that runs another inside a context manager."""

    def __init__(self, inner: dg.Executor, around: Any) -> None:
        self._inner = inner
        self._around = around

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with self._around():
            yield from self._inner.execute(plan_context, execution_plan)

    @property
    def retries(self) -> Any:
        return self._inner.retries

    @property
    def step_dependency_config(self) -> Any:
        return self._inner.step_dependency_config


def instance_of_schedule(context: dg.ScheduleEvaluationContext) -> dg.DagsterInstance | None:
    """Return the schedule's instance, or None in a test or a preview that gives none."""
    return context.instance if context.instance_ref else None


def partition_key_at(partitions: dg.TimeWindowPartitionsDefinition, moment: datetime) -> str:
    """Return the key of the partition that holds a moment."""
    return partitions.get_partition_key_for_timestamp(moment.timestamp())


def cron_of(partitions: dg.TimeWindowPartitionsDefinition) -> str:
    """Return the cron whose ticks are the bounds of the partitions."""
    return partitions.cron_schedule


class AssetEntry(NamedTuple):
    """An asset's latest materialization, and the last run that planned or made one."""

    materialization: dg.EventLogRecord | None
    last_run_id: str | None


def asset_entries(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]
) -> dict[dg.AssetKey, AssetEntry]:
    """Return the entries of the assets that Dagster has any record of."""
    entries = {}
    for start in range(0, len(keys), _KEYS_A_QUERY):
        for record in instance.get_asset_records(keys[start : start + _KEYS_A_QUERY]):
            entry = record.asset_entry
            entries[entry.asset_key] = AssetEntry(
                entry.last_materialization_record, entry.last_run_id or None
            )
    return entries


class RecordedCheck(NamedTuple):
    """The latest result of a check. `at` is in seconds since 1970."""

    passed: bool
    at: float
    metadata: Mapping[str, Any]


def recorded_checks(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, RecordedCheck]:
    """Return each check's latest result, passing over runs that planned it and never got to it."""
    results = {}
    for key, summary in instance.event_log_storage.get_asset_check_summary_records(keys).items():
        record = summary.last_completed_check_execution_record
        if record and record.event and record.event.dagster_event:
            result: Any = record.event.dagster_event.event_specific_data
            metadata = {name: entry.value for name, entry in result.metadata.items()}
            results[key] = RecordedCheck(result.passed, record.event.timestamp, metadata)
    return results


def report_check(
    instance: dg.DagsterInstance, key: dg.AssetKey, result: dg.AssetCheckResult
) -> None:
    """Record the result of a check outside any run, for an asset that is not being run."""
    evaluation = getattr(dg, "AssetCheckEvaluation", None)
    if evaluation is None:
        from importlib import import_module

        module = import_module("dagster._core.definitions.asset_check_evaluation")
        evaluation = module.AssetCheckEvaluation
    instance.report_runless_asset_event(
        evaluation(
            asset_key=key,
            check_name=result.check_name,
            passed=result.passed,
            metadata=result.metadata,
            severity=result.severity,
            description=result.description,
        )
    )


def tag_run(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> None:
    """Add tags to a run that has started, replacing any of the same names."""
    instance.add_run_tags(run_id, tags)


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Mark a run as failed from outside it."""
    instance.report_run_failed(run, message)


def last_event_time(instance: dg.DagsterInstance, run_id: str) -> float | None:
    """Return when a run last logged anything, in seconds since 1970."""
    records = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return records[0].timestamp if records else None


def run_process(instance: dg.DagsterInstance, run_id: str) -> tuple[int, float] | None:
    """Return the id of the process that executes a run, and a time at which it was alive.

    Only the in-process and multiprocess executors announce their process.
    """
    kind = dg.DagsterEventType.ENGINE_EVENT
    for record in instance.get_records_for_run(run_id, of_type=kind, limit=20).records:
        event = record.event_log_entry.dagster_event
        if event and (event.message or "").startswith("Executing steps"):
            if pid := event.engine_event_data.metadata.get("pid"):
                return int(str(pid.value)), record.timestamp
    return None
