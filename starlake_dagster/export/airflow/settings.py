"""The settings of an exported file: what all its tasks share."""

from dataclasses import replace
from typing import Any

from starlake_dagster.export.selection import ExportFile
from starlake_dagster.model.capabilities import BUILT_IN_RUNNERS
from starlake_dagster.model.options import DagOptions
from starlake_dagster.model.plan import Dag
from starlake_dagster.model.project import Project
from starlake_dagster.planning.commands import accepts, prints_load_summary, starlake_uri
from starlake_dagster.planning.naming import sanitized
from starlake_dagster.planning.options.environment import command_env
from starlake_dagster.runners.cloud_run import requests as cloud_run
from starlake_dagster.runners.dataproc import requests as dataproc
from starlake_dagster.runners.fargate import requests as fargate
from starlake_dagster.runners.refusals import check_launcher
from starlake_dagster.warehouse.duckdb.locks import HELD_LOCK

Settings = dict[str, Any]

_DEFAULT_ARGS = {"depends_on_past": False, "email_on_failure": False, "email_on_retry": False}


def on_worker(dag: Dag) -> Dag:
    """Return a dag as Airflow runs it. The built-in engine is then a command like the CLI."""
    return (
        replace(dag, runner="shell", capabilities=BUILT_IN_RUNNERS["shell"])
        if dag.capabilities.in_process
        else dag
    )


def settings_of(project: Project, unit: ExportFile, stage_area: str | None) -> Settings:
    """Return a file's settings. Raise RunError for a request that the runner could never send."""
    dag, options = on_worker(unit.dag), unit.dag.options
    common = {
        "description": dag.comment,
        "timezone": options.timezone,
        "start_date": options.start_date and options.start_date.isoformat(),
        "end_date": options.end_date and options.end_date.isoformat(),
        "default_args": _DEFAULT_ARGS | {"retries": 0, "retry_delay": dag.retry_seconds},
        "chosen_args": _chosen_args(dag),
        "scheduled_date": accepts(options, "--scheduledDate"),
        "load_summary": prints_load_summary(options),
    }
    if any(pipeline.trigger == "files" for pipeline in unit.pipelines):
        common["pre_load"] = _waiting(options)
    by_runner = {
        "shell": _bash,
        "cloud_run": _cloud_run,
        "dataproc": _dataproc,
        "fargate": _fargate,
    }
    env = command_env(project, dag) | (
        {"SL_AREA_STAGE": starlake_uri(stage_area)} if stage_area else {}
    )
    return common | {"env": env} | by_runner[dag.runner](unit, env)


def _chosen_args(dag: Dag) -> Settings:
    """Return the default arguments that the dag file sets, which beat a template's."""
    options, given = dag.options, dag.options.model_fields_set
    chosen = dict(options.default_dag_args)
    if "retries" in given:
        chosen["retries"] = options.retries
    if "retry_delay" in given or dag.runner == "cloud_run":
        chosen["retry_delay"] = dag.retry_seconds
    if "default_pool" in given:
        chosen["pool"] = options.default_pool
    return chosen


def _waiting(options: DagOptions) -> Settings:
    """Return how long a pre-load check goes on, and what follows if the files never come."""
    ack_wait = options.ack_wait_timeout if options.pre_load_strategy == "ack" else 0
    if options.pre_load_sensor:
        seconds, otherwise = options.pre_load_timeout, "fail"
    elif options.pre_load_not_ready_sentinel_path:
        # The retries are then the way to wait.
        seconds, otherwise = ack_wait * ("ack_wait_timeout" in options.model_fields_set), "retry"
    else:
        seconds, otherwise = ack_wait, "skip"
    return {
        "wait_seconds": seconds,
        "poll_seconds": options.pre_load_poke_interval,
        "otherwise": "skip" if options.pre_load_sensor_soft_fail else otherwise,
        "aws_conn_id": options.aws_conn_id,
    }


def _bash(unit: ExportFile, env: dict[str, str]) -> Settings:
    check_launcher((), env)
    path = unit.dag.options.sl_starlake_path
    return {
        "executable": None if path == "starlake" else path,
        "default_executable": _default_executable(unit.dag),
        "forwarded": unit.dag.options.sl_include_env_vars,
        "held_lock_variable": HELD_LOCK,
    }


def _default_executable(dag: Dag) -> str:
    if not dag.capabilities.in_process:
        return "starlake"
    return "starlake-duckdb" if dag.capabilities.stands_in else "starlake-native"


def _cloud_run(unit: ExportFile, env: dict[str, str]) -> Settings:
    options = unit.dag.options
    has_region = "cloud_run_job_region" in options.model_fields_set
    operator = {
        "project_id": options.cloud_run_project_id,
        "region": options.cloud_run_job_region if has_region else None,
        "job_name": options.cloud_run_job_name,
        "impersonation_chain": options.cloud_run_service_account,
        "polling_period_seconds": options.cloud_run_async_poke_interval,
    }
    return {
        "operator": _operator(operator),
        "default_region": cloud_run.region(options, {}),
        "overrides": cloud_run.overrides((), env) | {"container_overrides": []},
    }


def _dataproc(unit: ExportFile, env: dict[str, str]) -> Settings:
    options = unit.dag.options
    place = {"project_id": options.dataproc_project_id, "region": options.dataproc_region}
    return {
        "operator": _operator(place),
        "cluster": dataproc.cluster_name(options),
        "cluster_task": sanitized(options.cluster_config_name or unit.stem).replace("-", "_"),
        "cluster_config": dataproc.cluster_config(env, options),
        "job": {"spark_job": dataproc.job((), env, options)["spark_job"]},
        "spark_config_name": options.spark_config_name,
    }


def _fargate(unit: ExportFile, env: dict[str, str]) -> Settings:
    options = unit.dag.options
    request = fargate.run_task_request((), env, options)
    operator = {
        "aws_conn_id": options.aws_conn_id,
        "region_name": options.aws_region,
        "cluster": request["cluster"],
        "task_definition": request["taskDefinition"],
        "launch_type": request["launchType"],
        "network_configuration": request["networkConfiguration"],
        "waiter_delay": options.fargate_async_poke_interval,
    }
    del request["overrides"]["containerOverrides"][0]["environment"]  # It is set at each launch.
    return {"operator": _operator(operator), "overrides": request["overrides"]}


def _operator(arguments: Settings) -> Settings:
    # A deferred operator would skip the checks that follow the command.
    return {name: value for name, value in arguments.items() if value} | {"deferrable": False}
