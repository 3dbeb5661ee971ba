"""Each option changes what a target does, or the user is told that it does not."""

import json
import logging
import os
import re
import shutil
from contextlib import suppress
from datetime import datetime

import dagster as dg
import pytest
from click.testing import CliRunner

from starlake_dagster import CloudRunResource, Command, FargateResource, RunError
from starlake_dagster.cli import main
from starlake_dagster.model.options import DagOptions, option_names, runner_of, targets_of
from starlake_dagster.orchestration import tags
from starlake_dagster.planning.planner import load_plan
from tests.daemon import Deployment, Recorder, key, materialized, metadata_of
from tests.export.in_airflow.installation import free_port
from tests.projects import ProjectFolder
from tests.runners.conftest import cloud_run, dataproc, fargate, program  # noqa: F401
from tests.runners.support import Program, need

RUNNERS = {"Cloud Run": "cloud_run", "Dataproc": "dataproc", "Fargate": "fargate"}
REQUIRED = {
    "cloud_run": {"cloud_run_job_name": "j"},
    "fargate": dict.fromkeys(
        [
            "aws_cluster_name",
            "aws_task_definition_name",
            "aws_task_definition_container_name",
            "aws_task_private_subnets",
            "aws_task_security_groups",
        ],
        "x",
    ),
}
SAMPLES = {
    "preview_rows": 3,
    "warehouse_checks": True,
    "runner": "dataproc",
    "sl_env_var": '{"region": "north"}',
    "sl_version": "1.3.2",
    "timezone": "Asia/Tokyo",
    "start_date": "2026-02-01",
    "end_date": "2027-01-01",
    "dataset_triggering_strategy": "all",
    "data_cycle": "weekly",
    "cron_period_frequency": "day",
    "pre_load_strategy": "pending",
    "pending_path": "/waiting/{{domain}}",
    "default_dag_args": '{"owner": "data"}',
    "dataset_uri_style": "dotted",
    "dataproc_cluster_metadata": '{"a": "b"}',
    "cpu": 512,
    "memory": 4096,
    "retries": 2,
    "aws_region": "us-east-2",
}
GATED = {"pre_load_strategy": "imported"}
# What must also be set for an option to matter.
COMPANIONS = {
    "partitioned": {"start_date": "2026-01-01", "data_cycle": "daily"},
    "pending_path": {"pre_load_strategy": "pending"},
    "data_cycle": {"data_cycle_enabled": True},
    "catchup": {"start_date": "2026-01-01"},
    "retry_delay": {"retries": 1},
    "retry_delay_in_seconds": {"retries": 1},
    "global_ack_file_path": {"pre_load_strategy": "ack"},
    "ack_wait_timeout": {"pre_load_strategy": "ack"},
    "pre_load_not_ready_sentinel_path": GATED,
    "pre_load_sensor": GATED,
    "pre_load_poke_interval": GATED | {"pre_load_sensor": True},
    "pre_load_timeout": GATED | {"pre_load_sensor": True},
    "pre_load_sensor_soft_fail": GATED | {"pre_load_sensor": True},
}


def sample(name):
    field = DagOptions.model_fields[option_names()[name]]
    if isinstance(field.default, bool):
        return not field.default
    is_number = isinstance(field.default, int) or name in (
        "spark_executor_cores",
        "spark_executor_instances",
    )
    return SAMPLES.get(name, (field.default or 1) + 1 if is_number else "other")


def outcome(folder, name, value, *command):
    """Return what a command prints and writes, for a project with every kind of pipeline."""
    group = next(g for g in DagOptions.__bases__ if option_names()[name] in g.model_fields)
    runner = RUNNERS.get(group.__doc__, "shell")
    options = {
        "stage_location": "s",
        "sl_incoming_file_stage": "i",
        **REQUIRED.get(runner, {}),
        **COMPANIONS.get(name, {}),
    }
    shutil.rmtree(folder, ignore_errors=True)
    project = ProjectFolder(folder, dagRef={"load": "d", "transform": "t"})
    options |= {} if value is None else {name: value}
    project.dag("d", f"load/airflow__scheduled_table__{runner}.py.j2", "{{domain}}.py", **options)
    project.dag(
        "t", f"transform/airflow__scheduled_task__{runner}.py.j2", "{{domain}}.py", **options
    )
    project.yaml("env", env={} if name == "sl_env_var" else {"region": "south"})
    project.table("shop.a", metadata={"schedule": "daily"})
    project.task("timed.x", "SELECT id, '{{region}}' AS r FROM shop.a", schedule="daily")
    project.task("led.y", "SELECT x.id FROM timed.x JOIN shop.a USING (id)")
    printed = (
        CliRunner().invoke(main, [*command, "--root", str(folder)], catch_exceptions=False).output
    )
    text = "".join(file.read_text() for file in sorted(folder.glob("metadata/dags/generated/*")))
    # Custom templates get the options as written, which honours none of them.
    return printed, re.sub(r"(?ms)^options = (\{[^\n]*\}$|\{\n.*?^\})", "", text)


@pytest.mark.parametrize("name", option_names())
@pytest.mark.parametrize("target", ["airflow", "snowflake"])
def test_export_changes_with_an_option_or_reports_it(tmp_path, target, name):
    printed, text = outcome(tmp_path, name, sample(name), "export", "--target", target)
    if target in targets_of(option_names()[name]):
        assert text != outcome(tmp_path, name, None, "export", "--target", target)[1]
        assert text
    else:
        assert f"cannot use {name}" in printed


@pytest.mark.parametrize(("name", "field"), option_names().items())
def test_validate_says_which_options_dagster_does_not_use(tmp_path, name, field):
    printed, _ = outcome(tmp_path, name, sample(name), "validate")
    told = re.search(rf"{name} = .*not used by Dagster", printed) is not None
    assert told == ("dagster" not in targets_of(field))


# Each story below plays events to a project whose dag file has the given options, and returns what
# Dagster did. An option is honoured if its story goes otherwise with it than without it.


def shop(project, options, *, runner=None, **metadata):
    project.application(dagRef={"load": "d", "transform": "t"})
    project.dag("d", **options), project.dag("t", **options)
    project.table("shop.a", metadata=metadata, primaryKey=["id"])
    project.task("kpi.x", "SELECT id FROM shop.a", schedule="daily")
    return Deployment(project.root, runner=runner)


def at(world, text):
    moment = datetime.fromisoformat(f"2026-12-{text}+00:00")
    world.getfixturevalue("monkeypatch").setattr(tags, "now", lambda: moment)
    return moment


def definitions(world, project, options):
    deployment = shop(project, options)
    asset = deployment.repository.assets_defs_by_key[key("kpi.x")]
    return (
        (
            asset.op.retry_policy,
            getattr(asset.op, "pool", None),
            asset.op.tags,
            bool(asset.partitions_def),
        ),
        (deployment.job("t").tags, deployment.selection_of("t")),
        [each.execution_timezone for each in deployment.defs.schedules],
        [each.minimum_interval_seconds for each in deployment.defs.sensors],
        sorted(map(str, deployment.repository.asset_graph.asset_check_keys)),
    )


def schedule_ticks(world, project, options):
    deployment, launched = shop(project, options), []
    with dg.instance_for_test() as deployment.instance:
        for day in ("2026-01-01", "2026-06-01", "2027-06-01", "2027-06-02", "2027-06-03"):
            moment = datetime.fromisoformat(f"{day}T00:00+00:00")
            for _ in deployment.schedule_tick("t_schedule", moment):
                deployment.instance.create_run_for_job(deployment.job("t"))
                launched.append(day)
    return launched


def missed_tick(world, project, options):
    project.dag("t", **options)
    query = "SELECT day FROM ext.t WHERE day >= '{{sl_start_day}}' AND day < '{{sl_end_day}}'"
    project.task("kpi.x", query, dagRef="t", schedule="daily", writeStrategy={"type": "APPEND"})
    deployment = Deployment(project.root, runner=(runner := Recorder()))
    for day in (20, 22):
        deployment.execute(*deployment.schedule_tick("t_schedule", at(world, f"{day} 00:00")))
    return len(runner.commands)


def shell_calls(world, project, options):
    monkeypatch, cli = world.getfixturevalue("monkeypatch"), Program(project.root / "bin")
    monkeypatch.setenv("SL_STARLAKE_PATH", str(cli.path))
    monkeypatch.setenv("other", "listed")
    shop(project, options).materialize("kpi.x")
    return [("--scheduledDate" in call["args"], sorted(call["env"])) for call in cli.calls]


def loaded_by_hand(world, project, options):
    project.write("other/a.csv", ROWS)
    result = shop(project, options).materialize("shop.a")
    shown = metadata_of(result, "shop.a") if materialized(result) else {}
    return sorted(shown), shown.get("preview")


def warehouse_looks(world, project, options):
    """The warehouse is a PostgreSQL that is down: a loopback port on which nothing listens."""
    down = {"type": "jdbc", "options": {"url": f"jdbc:postgresql://127.0.0.1:{free_port()}/shop"}}
    project.application(connections={"db": down}, dagRef={"transform": "t"})
    project.dag("t", SL_STARLAKE_PATH=str(Program(project.root / "bin").path), **options)
    project.write("metadata/expectations/checks.j2", "{% macro fine() %}SELECT 0{% endmacro %}")
    project.task("kpi.x", "SELECT 1 AS n", expectations=[{"expect": "fine()"}])
    deployment = Deployment(project.root)
    result = deployment.materialize("kpi.x")
    logged = deployment.instance.all_logs(result.run_id)
    warnings = sum(each.level >= logging.WARNING for each in logged)
    return result.success, warnings, len(deployment.repository.asset_graph.asset_check_keys)


def triggered_runs(world, project, options):
    project.dag("d", **{"min_timedelta_between_runs": 0} | options)
    inputs = UNEVEN if "cron_period_frequency" in options else DAILY
    for name, metadata in inputs.items():
        project.table(f"s.{name}", metadata=metadata)
    project.task("k.x", f"FROM {', '.join(f's.{name}' for name in inputs)}", dagRef="d")
    deployment, asked = Deployment(project.root, runner=(runner := Recorder())), []
    for name, day in (("b", "21"), ("w", "20"), ("a", "22"), ("b", "22"), ("a", "28"), ("b", "28")):
        at(world, "28 10:00")
        if name in inputs:
            deployment.report(f"s.{name}", f"2026-12-{day} 00:00+00:00")
        requests = deployment.tick("d_trigger")
        asked.append(len(requests))
        for request in requests:
            deployment.execute(request)
    return asked, [command.args for command in runner.commands]


def awaited_files(world, project, options):
    """A file is in each usual place from 00:30 on, half an hour after the tick."""
    deployment, asked = shop(project, options, runner=Recorder(), schedule="daily"), []
    for time in ("00:00", "00:20", "00:30"):
        moment = at(world, f"20 {time}")
        places = (
            "incoming/shop/a.csv",
            "datasets/stage/shop/a.csv",
            "datasets/pending/shop/2026-12-20.ack",
        )
        for place in places if time == "00:30" else ():
            os.utime(project.write(place, ROWS), (moment.timestamp() - 120,) * 2)
        ticks = (deployment.tick(sensor.name) for sensor in deployment.defs.sensors)
        asked.append([request.job_name for tick in ticks for request in tick])
    return asked


def cloud_requests(world, project, options):
    cloud = world.getfixturevalue(options["runner"])
    cloud.service.requests.clear()
    vars(cloud.service).get("authorizations", []).clear()
    vars(cloud.service).get("clusters", {}).clear()
    cloud.clock.pauses.clear()
    cloud.service.extra_polls = 1
    if cloud.name == "dataproc":
        cloud.runner = cloud.resource(spark_configs={"other": {"spark.executor.memory": "2g"}})
    shop(project, cloud.options | options)
    typed = load_plan(project.root).steps["kpi", "x"].dag.options
    with suppress(RunError):
        cloud.runner.run(Command(("transform",), {}, typed, "kpi.x", project.root), cloud.log)
    sent = [each for kind in ("job", "create", "launch") for each in cloud.service.requests[kind]]
    sent = json.dumps(
        [each if isinstance(each, dict) else type(each).to_dict(each) for each in sent],
        sort_keys=True,
    )
    regions = {each.split("/")[2] for each in vars(cloud.service).get("authorizations", ())}
    return (
        re.sub("[0-9a-f]{32}", "", sent),
        regions,
        {p for p in cloud.clock.pauses if isinstance(p, int)},
    )


def cloud_identity(world, project, options):
    """Only builds the clients, which call nothing."""
    typed, loopback = DagOptions.model_validate(options), "127.0.0.1:9"
    if options["runner"] == "fargate":
        profiles = "[other]\naws_access_key_id = dummy-other\naws_secret_access_key = dummy\n"
        need("boto3")
        world.getfixturevalue("monkeypatch").setenv(
            "AWS_SHARED_CREDENTIALS_FILE", str(project.write("keys", profiles))
        )
        resource = FargateResource(
            endpoint_url=f"http://{loopback}", logs_endpoint_url=f"http://{loopback}"
        )
        return resource.get_clients(typed).ecs._get_credentials().access_key
    need("google.cloud.run_v2")
    dummy = need("google.oauth2.credentials").Credentials("dummy")
    resource = CloudRunResource(credentials=dummy, endpoint=loopback, logging_endpoint=loopback)
    return type(resource.get_clients(typed).jobs.transport._credentials)


ROWS = "id,name\n1,Ada\n"
DAILY = {
    "a": {"schedule": "daily"},
    "b": {"schedule": "daily", "freshness": {"error": "2d"}},
    "w": {"schedule": "0 0 * * 0"},
}
# Over a week the first is the more frequent, and over a Monday the second.
UNEVEN = {"a": {"schedule": "daily"}, "b": {"schedule": "0 0,12 * * 1"}}
CYCLE = {"data_cycle_enabled": True, "data_cycle": "daily"}
IMPORTED, ACK = {"pre_load_strategy": "imported"}, {"pre_load_strategy": "ack"}
SENSING = IMPORTED | {"pre_load_sensor": True, "pre_load_timeout": 600}
# For each option: its story, the other options that it needs, and a value if the sample will not do.
STORIES = {
    **dict.fromkeys(
        ("retries", "tags", "default_pool", "timezone", "run_dependencies_first"), (definitions, {})
    ),
    "retry_delay": (definitions, {"retries": 1}),
    "retry_delay_in_seconds": (
        definitions,
        {"retries": 1, "runner": "cloud_run", "cloud_run_job_name": "j"},
    ),
    "partitioned": (definitions, {"start_date": "2026-01-01", "data_cycle": "daily"}),
    "pre_load_poke_interval": (definitions, IMPORTED, 10),
    "key_checks": (definitions, {"runner": "duckdb"}),
    **dict.fromkeys(("start_date", "end_date", "max_active_runs"), (schedule_ticks, {})),
    **dict.fromkeys(
        ("sl_env_var", "sl_version", "SL_STARLAKE_PATH", "sl_include_env_vars"), (shell_calls, {})
    ),
    "catchup": (missed_tick, {}, False),
    "runner": (shell_calls, {}, "duckdb"),
    "preview_rows": (loaded_by_hand, {"runner": "duckdb", "sample_data_path": "other"}, 0),
    "sample_data_path": (loaded_by_hand, {"runner": "duckdb"}),
    "warehouse_checks": (warehouse_looks, {}, False),
    **dict.fromkeys(("dataset_triggering_strategy", "data_cycle_enabled"), (triggered_runs, {})),
    "min_timedelta_between_runs": (triggered_runs, {}),
    "data_cycle": (triggered_runs, CYCLE),
    "optional_dataset_enabled": (triggered_runs, CYCLE | {"dataset_triggering_strategy": "all"}),
    "beyond_data_cycle_enabled": (triggered_runs, CYCLE),
    "cron_period_frequency": (triggered_runs, {"cron_period_frequency": "week"}),
    "pre_load_strategy": (awaited_files, {}),
    "incoming_path": (awaited_files, SENSING | {"pre_load_timeout": 3600}),
    "pending_path": (
        awaited_files,
        SENSING | {"pre_load_timeout": 3600, "pre_load_strategy": "pending"},
    ),
    "global_ack_file_path": (awaited_files, ACK),
    "ack_wait_timeout": (awaited_files, ACK, 600),
    "pre_load_not_ready_sentinel_path": (awaited_files, IMPORTED),
    "pre_load_sensor": (awaited_files, IMPORTED | {"pre_load_timeout": 600}),
    "pre_load_timeout": (awaited_files, SENSING, 3600),
    "pre_load_sensor_soft_fail": (awaited_files, SENSING),
    "cloud_run_service_account": (cloud_identity, {"runner": "cloud_run"}),
    "aws_profile": (cloud_identity, {"runner": "fargate"}),
}


REPEATED = set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, field in option_names().items() if "dagster" in targets_of(field)]
)
def test_dagster_behaves_otherwise_with_an_option(request, tmp_path, name):
    runner = runner_of(option_names()[name])
    story, others, *value = STORIES.get(name) or (cloud_requests, {"runner": runner})

    def told(options):
        shutil.rmtree(tmp_path / "told", ignore_errors=True)
        return story(request, ProjectFolder(tmp_path / "told"), options)

    without = told(others)
    assert told(others | {name: value[0] if value else sample(name)}) != without
    if (story, runner) not in REPEATED:
        REPEATED.add((story, runner))
        assert told(others) == without, "The story differs by itself, so it proves nothing."
