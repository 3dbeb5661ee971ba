"""Runs the built-in engine's steps in one process, unless a process for each would be quicker."""

import os
from typing import Any

import dagster as dg

from starlake_dagster.orchestration import compat, tags
from starlake_dagster.orchestration.history.events import Materialized
from starlake_dagster.planning.expected_work import UNBOUNDED_SECONDS, gains_from_processes

# A fork server imports these once for all steps. None of them starts a thread or opens a file.
_PRELOADED = ["dagster", "sqlglot", "starlake_dagster.orchestration.build"]


@dg.executor(name="starlake_executor", config_schema=compat.DEFAULT_EXECUTOR_CONFIG)
def starlake_executor(context: dg.InitExecutorContext) -> dg.Executor:
    """Run steps as Dagster's default executor does, or in one process where that is quicker."""
    config: Any = context.executor_config
    databases = {op.tags.get(tags.ENGINE_DATABASE) for op in compat.ops_of_run(context)}
    if not all(databases):
        return compat.default_executor(context, config)
    # A DuckDB file has one writer at a time in any case.
    if "multiprocess" in config and databases - {"duckdb"}:
        settings = config["multiprocess"]
        if settings.get("max_concurrent") or _gains_from_processes(context):
            forked = {"start_method": {"forkserver": {"preload_modules": _PRELOADED}}}
            return compat.default_executor(context, {"multiprocess": forked | dict(settings)})
    from starlake_dagster.runners.in_process import InProcessRunner

    in_process = {"in_process": config.get("in_process") or config["multiprocess"]}
    # The session keeps the database open from step to step: opening it costs more than a step.
    session = InProcessRunner().session
    return compat.WrappedExecutor(compat.default_executor(context, in_process), session)


def _gains_from_processes(context: dg.InitExecutorContext) -> bool:
    """Expect each step to take as long as it did the last time."""
    assets = compat.assets_of_run(context)
    entries, seconds = compat.asset_entries(context.instance, list(assets)), {}
    for key, asset in assets.items():
        last = entries[key].materialization if key in entries else None
        first_time = UNBOUNDED_SECONDS if tags.UNBOUNDED_WORK in asset.op_tags else 0.0
        seconds[key] = Materialized(last).seconds if last else first_time
    parents = {key: asset.parents for key, asset in assets.items()}
    return gains_from_processes(seconds, parents, os.cpu_count() or 1)
