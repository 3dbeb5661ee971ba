"""Assets, checks and sensors on each runner, in real Dagster."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from starlake_dagster.orchestration import tags
from starlake_dagster.runners.shell import ShellRunner
from tests.daemon import Deployment, Recorder, failure_of, materialized, metadata_of
from tests.runners.support import SUMMARY, RecordingLog, is_running, need

ORDERS = "id,name\n1,tea\n2,jam\nthree,rye\n"

pytestmark = pytest.mark.slow


def deploy(project, target, *, env=None, **options):
    """A project with one load and one transform, both on the target's runner."""
    variables = json.dumps({"SL_ROOT": str(project.root), **(env or {})})
    template = f"dagster__scheduled_table__{target.name}.py.j2"
    project.dag("loads", template, **target.options, sl_env_var=variables, **options)
    project.dag("tasks", template, **target.options, sl_env_var=variables)
    project.application(dagRef={"load": "loads", "transform": "tasks"})
    project.table("shop.orders")
    project.task("kpi.named", "SELECT count(*) AS n, '{{label}}' AS label FROM shop.orders")
    project.yaml("env", env={"label": "unset"})
    resources = {} if target.name == "shell" else {target.name: target.runner}
    return Deployment(project.root, resources=resources | target.stores)


def with_sentinel(project, target, **options):
    return deploy(
        project,
        target,
        pre_load_strategy="pending",
        pre_load_not_ready_sentinel_path=f"{target.place.uri}/checks",
        retry_delay=0,
        retry_delay_in_seconds=0,
        **options,
    )


def check(deployment):
    (request,) = deployment.tick("loads_preload")
    assert request.job_name == "loads_check"
    return deployment.execute(request)


def answer_of(deployment, result):
    """What a check run found, or else why it failed."""
    if not result.success:
        return failure_of(result)
    not_ready = deployment.instance.get_run_by_id(result.run_id).tags[tags.NOT_READY]
    return {"true": "not ready", "false": "ready"}[not_ready]


def markers(target):
    return [name for name in target.place.contents() if name.endswith(".notready")]


@pytest.mark.starlake
def test_load_and_transform_leave_the_right_rows(project, target, starlake_path):
    target.use(starlake_path)
    deployment = deploy(project, target)
    project.write("incoming/shop/orders.csv", ORDERS)
    result = deployment.materialize(config={"kpi.named": {"options": {"label": "a b; (c)=d"}}})
    assert materialized(result) == ["kpi.named", "shop.orders"], failure_of(result)
    assert project.rows("SELECT id, name FROM shop.orders ORDER BY id") == [(1, "tea"), (2, "jam")]
    assert project.rows("SELECT n, label FROM kpi.named") == [(2, "a b; (c)=d")]
    metadata = metadata_of(result, "shop.orders")
    assert (metadata["rows_accepted"], metadata["rows_rejected"]) == (2, 1)
    assert target.name == "shell" or metadata["console"].startswith("https://")


@pytest.mark.starlake
def test_cli_says_not_ready_then_ready_then_crashes(project, target, starlake_path):
    target.use(starlake_path)
    deployment = with_sentinel(project, target)
    assert answer_of(deployment, check(deployment)) == "not ready"
    assert (deployment.tick("loads_preload"), markers(target)) == ([], [])

    project.write("datasets/stage/shop/orders.csv", ORDERS)
    deployment.cursors.clear()
    assert answer_of(deployment, check(deployment)) == "ready"
    assert [request.job_name for request in deployment.tick("loads_preload")] == ["loads"]

    project.write("metadata/application.sl.yml", "application: [")
    deployment.cursors.clear()
    failure = failure_of(check(deployment))
    assert "The preload of shop" in failure
    assert (deployment.tick("loads_preload"), markers(target)) == ([], [])


@pytest.mark.parametrize(
    ("code", "calls", "told"),
    [("open(sys.argv[-1], 'w').close()", 3, "not ready"), ("sys.exit(1)", 1, "The preload")],
    ids=["not ready", "crash"],
)
def test_not_ready_is_asked_again_and_a_crash_is_not(project, target, program, code, calls, told):
    program.does(code)
    result = check(deployment := with_sentinel(project, target, retries=2))
    assert told in answer_of(deployment, result)
    assert len(program.calls) == calls
    if target.name != "shell":
        marker = target.service.containers[0].args[-1]
        assert (
            marker
            == f"{target.place.uri.replace('s3:', 's3a:')}/checks/shop/{result.run_id}.notready"
        )


def test_task_with_no_exit_code_records_no_materialization(project, fargate, program):
    program.does("os.kill(os.getpid(), 9)")
    result = deploy(project, fargate).materialize("kpi.named")
    assert materialized(result) == []
    assert "no exit code (SpotInterruption)" in failure_of(result)


def test_load_of_only_bad_rows_is_not_green(project, cloud, program):
    program.does(f"print({SUMMARY.replace('Accepted: 2', 'Accepted: 0')!r})")
    result = deploy(project, cloud).materialize("shop.orders")
    assert materialized(result) == []
    assert "were rejected" in failure_of(result)


def test_terminating_the_run_ends_the_work(project, target, program):
    """Dagster ends a run with SIGINT, which it turns into an error of its own."""
    interrupt = f"os.kill({os.getpid()}, {signal.SIGINT.value})"
    program.does(f"time.sleep(0.2); {interrupt}; time.sleep(120)")
    result = deploy(project, target, retries=2).materialize("kpi.named")
    assert not result.success
    (call,) = program.calls
    assert not is_running(call["pid"])


def test_sensor_sees_a_file_in_a_bucket_and_its_run_stages_it(project, cloud, program, monkeypatch):
    program.does(f"print({SUMMARY!r})")
    lake = cloud.place.uri
    if cloud.name == "fargate":
        cloud.stores["s3"] = need("dagster_aws.s3").S3Resource(endpoint_url=cloud.place.endpoint)
    deployment = deploy(
        project,
        cloud,
        env={"SL_ROOT": f"{lake}/project"},
        pre_load_strategy="imported",
        incoming_path=lake + "/drop/{{domain}}",
    )
    assert deployment.tick("loads_preload") == []
    assert f"{lake}/drop/shop" in deployment.skip_reason
    cloud.place.put(f"{lake}/drop/shop/orders.csv", ORDERS.encode())
    later = tags.now().replace(year=tags.now().year + 4)
    monkeypatch.setattr(tags, "now", lambda: later)
    (request,) = deployment.tick("loads_preload") + deployment.tick("loads_preload")
    assert materialized(deployment.execute(request)) == ["shop.orders"]
    files = [name for name in cloud.place.contents() if name.endswith(".csv")]
    assert files == ["project/datasets/stage/shop/orders.csv"]
    assert deployment.tick("loads_preload") == []


@pytest.mark.parametrize("runner", ["cloud_run", "fargate"])
def test_sensor_fails_on_a_bucket_that_does_not_exist(request, project, runner):
    cloud = request.getfixturevalue(runner)
    path = f"{cloud.place.uri}-absent/drop"
    deployment = deploy(project, cloud, pre_load_strategy="imported", incoming_path=path)
    with pytest.raises(dg.Failure, match=f"Cannot list {path}"):
        deployment.tick("loads_preload")


def test_resource_fields_may_be_variables(project, cloud_run, program, monkeypatch):
    monkeypatch.setenv("RUN_ENDPOINT", cloud_run.service.endpoint)
    cloud_run.runner = cloud_run.resource(endpoint=dg.EnvVar("RUN_ENDPOINT"))
    assert materialized(deploy(project, cloud_run).materialize("kpi.named")) == ["kpi.named"]
    assert program.calls[0]["args"][:3] == ["transform", "--name", "kpi.named"]


def test_steps_on_a_file_system_connection_take_turns_at_the_metastore(project, program):
    """Like Derby, the program fails if another has the metastore."""
    program.does("os.mkdir('db.lck'); time.sleep(0.4); os.rmdir('db.lck')")
    project.application(connections={"db": {"type": "fs"}}, dagRef={"transform": "d"})
    project.dag("d", SL_STARLAKE_PATH=str(program.path))
    recorder = Recorder()
    for name in "abc":
        project.task(f"kpi.{name}", "SELECT 1 AS n")
    assert Deployment(project.root, runner=recorder).materialize().success
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(lambda command: ShellRunner().run(command, RecordingLog()), recorder.commands)
        )
    assert len(program.calls) == 3
