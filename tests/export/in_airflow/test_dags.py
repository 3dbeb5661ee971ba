"""What Airflow makes of exported files."""

import json

import dagster as dg
import pytest

from starlake_dagster import build_definitions
from starlake_dagster.model.command import LoadSummary, RunResult
from tests.export.dag_shapes import write_examples
from tests.export.in_airflow.installation import Airflow
from tests.export.support import AIRFLOW_LOAD, AIRFLOW_TASK, AWKWARD, FARGATE, export, verbatim
from tests.projects import copy_example

pytestmark = pytest.mark.airflow

RUNNERS = {
    "shell": {},
    "cloud_run": {"cloud_run_job_name": "etl"},
    "dataproc": {},
    "fargate": FARGATE,
}


def write_every_kind(project):
    for runner, options in RUNNERS.items():
        for strategy in ("none", "imported", "pending", "ack"):
            name = f"{runner}_{strategy}"
            project.table(f"{name}.t", metadata={"dagRef": name, "schedule": "daily"})
            template = AIRFLOW_LOAD.replace("shell", runner)
            project.dag(name, template, pre_load_strategy=strategy, **options)
        for kind, schedule in {"cron": "hourly", "data": None, "inlined": None}.items():
            name = f"{runner}_{kind}"
            sql = "SELECT 1 AS n FROM shell_none.t, shell_ack.t"
            project.task(f"{name}.t", sql, dagRef=name, schedule=schedule)
            template = AIRFLOW_TASK.replace("shell", runner)
            project.dag(name, template, run_dependencies_first=kind == "inlined", **options)
    return 28


def test_every_kind_of_dag_imports(airflow, project):
    count = write_every_kind(project)
    dags = airflow.deploy(project.root)
    assert len(dags) == count
    assert dags["fargate_data"]["awaits"] == ["any", "shell_ack_t", "shell_none_t"]
    assert dags["dataproc_cron"]["cron"] == "0 * * * *"


def test_dag_files_of_every_shape_import(airflow, project):
    count = write_examples(project, "airflow")
    assert len(airflow.deploy(project.root)) == count


def test_options_reach_the_dag_and_its_tasks(airflow, project):
    project.table("shop.orders", metadata={"dagRef": "all", "schedule": "0 5 * * *"})
    options = {"start_date": "2026-06-01", "end_date": "2026-06-30", "timezone": "Europe/Paris"}
    options |= {"default_pool": "etl", "max_active_runs": 2, "tags": "one two", "catchup": True}
    arguments = '{"owner": "data", "retries": 9, "retry_delay": 45}'
    project.dag("all", AIRFLOW_LOAD, retries=2, default_dag_args=arguments, **options)
    dag = airflow.deploy(project.root)["all"]
    assert (dag["cron"], dag["zone"]) == ("0 5 * * *", "Europe/Paris")
    assert dag["dates"] == ["2026-05-31T22:00:00+00:00", "2026-06-30T21:59:59+00:00"]
    assert (dag["max_active_runs"], dag["catchup"], dag["tags"]) == (
        2,
        True,
        ["ONE", "SHOP", "TWO"],
    )
    for task in dag["tasks"].values():
        assert (task["pool"], task["retries"], task["owner"]) == ("etl", [2, 45], "data")


def test_awkward_text_stays_text_and_only_listed_variables_are_forwarded(
    airflow, project, recorder
):
    name = """it's "a" $(touch made) $$ {{x}}"""
    project.write(f"metadata/transform/mart/{name}.sql", "SELECT 1 AS n")
    project.application(dagRef={"transform": "awkward"})
    options = {"SL_STARLAKE_PATH": recorder.path, "sl_include_env_vars": "LISTED_VARIABLE"}
    options["sl_env_var"] = verbatim(json.dumps({"NOTE": AWKWARD}))
    dag = {"template": AIRFLOW_TASK, "comment": verbatim(AWKWARD), "options": options}
    project.yaml("dags/awkward", dag=dag)
    assert airflow.deploy(project.root)["awkward"]["description"] == AWKWARD
    assert airflow.run("awkward").state == "success"
    ((args, env),) = recorder.calls
    assert args[:3] == ["transform", "--name", f"mart.{name}"]
    assert (env["NOTE"], env["LISTED_VARIABLE"]) == (AWKWARD, "listed")
    assert "UNLISTED_VARIABLE" not in env
    assert not (project.root / "made").exists()


class RecordingRunner:
    def __init__(self):
        self.args = []

    def run(self, command, log):
        self.args.append(list(command.args))
        return RunResult(load=LoadSummary(files=("a.csv",), read=1, accepted=1, rejected=0))


def test_dagster_and_airflow_have_the_same_steps_edges_and_arguments(airflow, tmp_path, recorder):
    root = copy_example(tmp_path)
    options = f"{{run_dependencies_first: true, SL_STARLAKE_PATH: '{recorder.path}'}}"
    for name in ("refresh", "nightly"):
        (root / f"metadata/dags/{name}.sl.yml").unlink()
    (root / "metadata/dags/nightly.yml").write_text(f"dag: {{template: x, options: {options}}}")
    settings = root / "metadata/application.sl.yml"
    settings.write_text(settings.read_text().replace("transform: refresh", "transform: nightly"))
    for config in (root / "metadata/transform").glob("*/_config.sl.yml"):
        config.write_text(config.read_text() + '    schedule: "0 0 * * *"\n')

    tasks = airflow.deploy(root, "--target", "airflow", "--tasks")["nightly"]["tasks"]
    assert airflow.run("nightly", "2026-06-04T00:00:00+00:00").state == "success"
    described = export(root, "--target", "airflow", "--tasks", to=tmp_path / "again")
    calls = described.pipelines("nightly.py")["nightly"]["tasks"]
    table = {task_id: call["event"]["sl_sink"] for task_id, call in calls.items()}

    runner = RecordingRunner()
    definitions = build_definitions(root, runner=runner)
    assets = list(definitions.assets)
    specs = [spec for asset in assets for spec in asset.specs]
    assert {(table[p], table[t]) for t in table for p in tasks[t]["after"] if p in table} == {
        (".".join(dep.asset_key.path), ".".join(spec.key.path))
        for spec in specs
        for dep in spec.deps
    }
    assert sorted(table.values()) == sorted(".".join(spec.key.path) for spec in specs)
    day = {"config": {"interval_start": "2026-06-03", "interval_end": "2026-06-04"}}
    run_config = {"ops": {asset.op.name: day for asset in assets}}
    dg.materialize(assets, run_config=run_config, resources=definitions.resources)
    assert sorted(recorder.args) == sorted(runner.args)


def test_secrets_are_looked_up_on_the_worker(airflow, project, recorder):
    project.yaml("env", env={"db_password": "of-the-env-file"})
    for dag_id, names in {"found": ["DB_LOGIN", "WORKER_LOGIN"], "unset": ["NO_LOGIN"]}.items():
        variables = json.dumps(dict.fromkeys(names, "{{db_password}}"))
        project.task(f"mart.{dag_id}", "SELECT 1 AS n", dagRef=dag_id)
        project.dag(dag_id, AIRFLOW_TASK, SL_STARLAKE_PATH=recorder.path, sl_env_var=variables)
    airflow.deploy(project.root)
    assert [airflow.run(each).state for each in ("found", "unset")] == ["success", "failed"]
    ((_, env),) = recorder.calls
    assert (env["DB_LOGIN"], env["WORKER_LOGIN"]) == ("from-airflow", "from-the-worker")


def test_a_workers_http_port_would_hide_failures_so_nothing_is_run(airflow, project, recorder):
    project.task("mart.x", "SELECT 1 AS n", dagRef="served")
    project.dag("served", AIRFLOW_TASK, SL_STARLAKE_PATH=recorder.path, retries=1)
    airflow.deploy(project.root)
    run = airflow.run("served", environ={"SL_HTTP_PORT": "9900"})
    assert (run.state, run.tries["mart_x_task"], recorder.calls) == ("failed", 1, [])


def test_every_kind_of_dag_imports_on_the_oldest_airflow(project, tmp_path):
    oldest = Airflow(2.9, tmp_path / "airflow")
    count = write_every_kind(project) + write_examples(project, "airflow")
    export(project.root, to=oldest.dags)
    try:
        assert len(oldest.load(store=False)) == count
    finally:
        oldest.close()
