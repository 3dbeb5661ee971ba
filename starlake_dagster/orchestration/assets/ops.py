"""One op and one asset for each step."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import dagster as dg

from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.checks import check_specs
from starlake_dagster.orchestration.branches import refuse_shared_instance
from starlake_dagster.orchestration.compat import accepts_pool_name
from starlake_dagster.orchestration.location import STORES, WAREHOUSE, Location
from starlake_dagster.planning.expected_work import has_unbounded_work
from starlake_dagster.planning.naming import identifier, unique_identifier


def _optional(kind: Any, description: str) -> dg.Field:
    return dg.Field(kind, is_required=False, description=description)


_TRANSFORM_FIELDS = {
    "options": _optional(dg.Any, "Variables for --options: a mapping, or text like k=v,k2=v2."),
    "interval_start": _optional(str, "An ISO date or time. Without an offset, the dag's zone."),
    "interval_end": _optional(str, "The end of the interval, which is the logical date."),
    "full_refresh": _optional(bool, "Make the table anew: over all time, or from its archive."),
    "ignore_failed_checks": _optional(bool, "Run and publish though a blocking check fails."),
}
_TRANSFORM_CONFIG = dg.Field(_TRANSFORM_FIELDS)
_LOAD_CONFIG = dg.Field(
    {
        **_TRANSFORM_FIELDS,
        "withdraw": _optional([dg.Any], "Deliveries to take out for good, by name or number."),
        "stage": _optional(bool, "False loads only what is already staged."),
        "files_until": _optional(float, "Set by sensors: later files are left where they are."),
        "ack_file": _optional(str, "Set by sensors: the ack to consume."),
        "ack_modified": _optional(float, "Set by sensors: later acks and files are left alone."),
    }
)
_ONE_RUN = dg.BackfillPolicy.single_run()
_INPUT = dg.In(dg.Nothing)
_OPTIONAL_OUTPUT = dg.Out(dg.Nothing, is_required=False)


@cache
def _retry_policy(retries: int, seconds: int) -> dg.RetryPolicy | None:
    return dg.RetryPolicy(max_retries=retries, delay=seconds) if retries else None


def pool_of(step: Step) -> str | None:
    """Return the step's pool, if its dag file names one."""
    options = step.dag.options
    return _pool_name(options.default_pool) if "default_pool" in options.model_fields_set else None


@cache
def _pool_name(written: str) -> str:
    return written if accepts_pool_name(written) else identifier(written)


def build_asset(location: Location, step: Step) -> dg.AssetsDefinition:
    """Return the step's asset with its checks.

    The op is made by hand because Dagster derives illegal names from keys like `ventes_été`.
    """
    spec, runner = location.specs[step.key], step.dag.runner
    checks = check_specs(step, spec.key)
    inputs = {f"in_{unique_identifier(*dep.asset_key.path)}": dep.asset_key for dep in spec.deps}
    is_load, op_tags = isinstance(step, LoadStep), {tags.RUNNER: runner}
    if step.dag.capabilities.in_process:
        op_tags[tags.ENGINE_DATABASE] = step.engine or "unknown"
        if has_unbounded_work(location.plan, step):
            op_tags[tags.UNBOUNDED_WORK] = "true"

    # A step below a blocking check looks whether a refused file still waits.
    looks_at_files = is_load or step.key in location.blocking_checks.affected

    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        from starlake_dagster.orchestration.execution.materialize import materialize

        refuse_shared_instance(location, context)
        yield from materialize(location, step, context)

    op = dg.op(
        name=location.op_name(step.key),
        description=f"{'Loads' if is_load else 'Runs'} {step.name}.",
        ins=dict.fromkeys(inputs, _INPUT),
        out=dict.fromkeys(("result", *checks), _OPTIONAL_OUTPUT),
        config_schema=_LOAD_CONFIG if is_load else _TRANSFORM_CONFIG,
        required_resource_keys=location.resource_keys(runner, WAREHOUSE, *STORES * looks_at_files),
        tags=op_tags,
        retry_policy=_retry_policy(step.dag.options.retries, step.dag.retry_seconds),
        pool=pool_of(step),
    )(compute)
    return dg.AssetsDefinition(
        node_def=op,
        specs=[spec],
        keys_by_input_name=inputs,
        keys_by_output_name={"result": spec.key},
        check_specs_by_output_name=checks,
        # So that its checks can be run on their own.
        can_subset=bool(checks),
        backfill_policy=_ONE_RUN if spec.partitions_def else None,
    )
