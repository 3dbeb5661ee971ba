"""The pre-load check that asks the CLI, through the shell runner."""

import duckdb
import pytest

from tests.daemon import Deployment, failure_of, materialized

SENSOR = "d_preload"
CSV = "id,name\n1,Alba\n"


@pytest.fixture
def deploy(project, starlake_path):
    def deploy(strategy="imported", metadata=None, **options):
        project.application(dagRef={"load": "d"})
        defaults = {"pre_load_not_ready_sentinel_path": "marks", "retries": 1, "retry_delay": 0}
        project.dag(
            "d", pre_load_strategy=strategy, SL_STARLAKE_PATH=starlake_path, **defaults | options
        )
        project.table("shop.orders", metadata=metadata)
        return Deployment(project.root)

    return deploy


def retries_of(result):
    return sum(event.is_step_up_for_retry for event in result.all_events)


def markers(project):
    return list(project.root.rglob("*.notready"))


@pytest.mark.starlake
def test_not_ready_is_checked_again_then_fails_and_loads_nothing(project, deploy, clock):
    clock.set("20 00:01")
    deployment = deploy(metadata={"schedule": "daily"})
    with duckdb.connect(project.root / "datasets/duckdb.db") as database:
        database.execute("CREATE SCHEMA shop; CREATE TABLE shop.orders (id INT, name TEXT)")
    project.write("datasets/stage/shop/orders.csv", CSV)  # A load would take it.
    (check,) = deployment.settle()
    assert (retries_of(check), markers(project), project.rows("FROM shop.orders")) == (1, [], [])
    assert (
        f"The files did not arrive: no file in {project.root}/incoming/shop after 2 check(s)"
        in failure_of(check)
    )


@pytest.mark.starlake
def test_ready_launches_the_loads(project, deploy):
    project.write("incoming/shop/orders.csv", CSV)
    check, load = deploy().settle()
    assert (check.success, retries_of(check), materialized(load)) == (True, 0, ["shop.orders"])
    assert project.rows("FROM shop.orders") == [(1, "Alba")]


@pytest.mark.starlake
def test_crash_fails_at_once(project, deploy):
    deployment = deploy()
    project.write("metadata/application.sl.yml", "version: 1\napplication: [")
    (check,) = deployment.settle()
    assert (check.success, retries_of(check)) == (False, 0)
    assert "did not arrive" not in failure_of(check)


def test_marker_that_cannot_be_written_is_never_ready(project, deploy):
    project.write("marks", "a file")
    (check,) = deploy().settle()
    assert "marks" in failure_of(check)


def test_soft_fail_is_green_and_loads_nothing(project, deploy):
    deployment = deploy("ack", retries=0, pre_load_sensor_soft_fail=True, runner="duckdb")
    project.write("datasets/pending/shop/orders-1.csv", CSV)
    assert deployment.materialize().success
    project.write("datasets/pending/shop/orders-2.csv", "id,name\n2,Bris\n")
    (check,) = deployment.settle()
    assert (check.success, project.rows("FROM shop.orders")) == (True, [(1, "Alba")])


@pytest.mark.parametrize(
    ("strategy", "options", "folder"),
    [
        ("imported", {"incoming_path": "drop"}, "drop"),
        ("pending", {}, "datasets/pending/shop"),
        ("ack", {}, "datasets/pending/shop"),
    ],
)
def test_files_that_the_check_saw_are_loaded_for_its_tick(
    project, deploy, clock, strategy, options, folder
):
    deployment = deploy(strategy, {"schedule": "daily"}, runner="duckdb", **options)
    (
        project.write(f"{folder}/orders.csv", CSV),
        project.write("datasets/pending/shop/2026-12-20.ack", ""),
    )
    clock.set("20 00:01")
    assert deployment.execute(*deployment.tick(SENSOR)).success
    clock.set("20 03:00")
    (request,) = deployment.tick(SENSOR)
    assert request.tags["starlake/interval_end"] == "2026-12-20T00:00:00+00:00"
    assert (materialized(deployment.execute(request)), deployment.settle()) == (["shop.orders"], [])


def test_with_no_cron_checks_are_a_poke_interval_apart(deploy, clock):
    deployment = deploy(retries=0, runner="duckdb", pre_load_poke_interval=600)
    assert [
        clock.set(time) and len(deployment.settle())
        for time in ("20 10:00", "20 10:09", "20 10:10")
    ] == [1, 0, 1]
