"""Each runner's dag files: the examples load, and options that cannot work are reported."""

import re
import socket
import subprocess
import sys

import pytest

from starlake_dagster.planning.commands import load_args
from starlake_dagster.planning.planner import load_plan
from tests.daemon import Deployment
from tests.export.support import FARGATE
from tests.projects import REPOSITORY, problems_of

IN_A_BUCKET = '{"SL_ROOT": "gs://lake/project"}'
RUNNERS = ("duckdb", "shell", "cloud_run", "dataproc", "fargate")
# Runs with the cloud libraries hidden, as in a bare installation.
BARE = """
import sys
HIDDEN = ("google.cloud", "google.api_core", "boto3", "botocore", "dagster_gcp", "dagster_aws")
asked = []
class Hide:
    def find_spec(self, name, path, target=None):
        if name.startswith(HIDDEN):
            asked.append(name)
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Hide())

import logging
import starlake_dagster as sl
from starlake_dagster.model.options import DagOptions
from starlake_dagster.orchestration.resources import storage_with

sl.build_definitions(sys.argv[1]).get_repository_def().load_all_definitions()
resources = (sl.CloudRunResource(), sl.DataprocResource(), sl.FargateResource())
assert not asked, asked
options = DagOptions(cloud_run_job_name="j", cloud_run_project_id="p", dataproc_project_id="p")
command = sl.Command(("load",), {}, options, "shop.orders", ".")
calls = [(each.run, command, logging.getLogger()) for each in resources]
for call, *arguments in [*calls, *((storage_with().list, f"{s}://b") for s in ("gs", "s3"))]:
    try:
        call(*arguments)
    except sl.RunError as error:
        print(error.retryable, error)
"""


@pytest.fixture
def no_network(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("Loading definitions used the network.")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def use(project, text):
    project.write("metadata/dags/example.sl.yml", text)
    project.application(
        dagRef={"load" if "template: load/" in text.replace('"', "") else "transform": "example"}
    )
    project.table("shop.orders")
    project.task("kpi.sales", "SELECT count(*) AS n FROM shop.orders")


def loaded_runner(project, text):
    use(project, text)
    plan = load_plan(project.root)
    assert [str(problem) for problem in plan.problems if problem.severity == "error"] == []
    assert Deployment(project.root).edges()["kpi.sales"] == ["shop.orders"]
    (dag,) = (step.dag for step in plan.steps.values() if step.dag.name == "example")
    return dag.runner, [str(problem) for problem in plan.problems]


@pytest.mark.parametrize("runner", RUNNERS)
def test_our_example_of_each_runner_loads_with_no_warning(project, no_network, runner):
    text = (REPOSITORY / f"examples/runners/{runner}.sl.yml").read_text()
    assert loaded_runner(project, text) == (runner, [])


def problems_with(project, runner, **options):
    project.dag("d", f"load/dagster__scheduled_table__{runner}.py.j2", **options)
    project.table("shop.orders", metadata={"dagRef": "d"})
    plan = load_plan(project.root)
    return problems_of(plan), problems_of(plan, "warning")


@pytest.mark.parametrize("strategy", ["imported", "pending", "ack"])
def test_a_cloud_load_whose_files_would_be_sought_on_this_machine_is_reported(project, strategy):
    options = {"cloud_run_job_name": "j", "pre_load_strategy": strategy}
    _, (warning,) = problems_with(project, "cloud_run", **options)
    assert "has no SL_ROOT, so the files of shop are sought in" in warning
    assert problems_with(project, "cloud_run", **options, sl_env_var=IN_A_BUCKET) == ([], [])


@pytest.mark.parametrize(
    ("jar", "image", "error", "warning"),
    [
        ("starlake-core_2.12-1.3.2-assembly", "", "", ""),
        ("starlake-core_2.13-1.8.1-assembly", "3.0-debian12", "", ""),
        ("starlake-core_2.13-1.8.1-assembly", "", "", "needs Scala 2.13"),
        ("starlake-core_2.13-1.8.1-assembly", "2.2-debian12", "needs Scala 2.13", ""),
        ("starlake-spark3_2.12-1.1.0-assembly", "3.0-debian12", "needs Scala 2.12", ""),
        ("starlake-core_2.13-1.5.15-assembly", "3.0-debian12", "needs Spark 3", ""),
        ("starlake", "", "", "Set sl_version"),
    ],
)
def test_a_jar_that_the_dataproc_image_cannot_run_is_reported(project, jar, image, error, warning):
    options = {"spark_jar_list": f"gs://jars/{jar}.jar", "dataproc_image_version": image}
    found = problems_with(project, "dataproc", sl_env_var=IN_A_BUCKET, **options)
    for texts, wanted in zip(found, (error, warning), strict=True):
        assert [wanted in text for text in texts] == [True] * bool(wanted)


def test_the_version_of_starlake_is_read_from_the_name_of_its_jar(project):
    jar = "gs://jars/starlake-core_2.12-1.3.2-assembly.jar"
    _, (warning,) = problems_with(project, "dataproc", spark_jar_list=jar)
    assert "has no SL_ROOT" in warning
    step = load_plan(project.root).steps["shop", "orders"]
    assert "--scheduledDate" not in load_args(step, "2026-06-04T00:00:00+0000")


@pytest.mark.parametrize(
    ("size", "fix"),
    [
        ({"cpu": 2048}, "set memory to one of 4096, 5120"),
        ({"cpu": 1000}, "Set cpu to one of 256"),
        ({"cpu": 8192, "memory": 17408}, "16384, 20480"),
    ],
)
def test_a_size_that_fargate_lacks_is_an_error(project, size, fix):
    (error,), _ = problems_with(project, "fargate", **FARGATE, **size)
    assert fix in error


@pytest.mark.parametrize(
    ("runner", "option"), [("cloud_run", "cloud_run_job_name"), ("fargate", "aws_cluster_name")]
)
def test_missing_required_option_is_reported_at_load_with_its_file(project, runner, option):
    text = (REPOSITORY / f"examples/runners/{runner}.sl.yml").read_text()
    use(project, re.sub(rf" +{option}: .*\n", "", text))
    (problem,) = load_plan(project.root).problems
    assert problem.file == "metadata/dags/example.sl.yml"
    assert f"{option} is missing" in problem.cause


def test_no_sdk_is_needed_to_load_and_a_missing_one_names_its_extra(project):
    use(project, (REPOSITORY / "examples/runners/cloud_run.sl.yml").read_text())
    done = subprocess.run(
        [sys.executable, "-c", BARE, project.root], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    extras = re.findall(r"^False .*Install the (\w+) extra", done.stdout, re.MULTILINE)
    assert extras == ["gcp", "gcp", "aws", "gcp", "aws"]
