"""Pre-load checks and loads, run by Airflow with `starlake-duckdb`."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from starlake_dagster.warehouse.duckdb.locks import write_lock
from tests.export.support import AIRFLOW_LOAD, AIRFLOW_TASK

pytestmark = pytest.mark.airflow

CHECK = "shop.pre_load_shop.check_shop_{}"
LOAD = "shop.load_shop.load_shop_orders"
ROWS = "id,name\n1,Ada\n"


@pytest.fixture
def deploy(airflow, project, cli, request):
    """Deploy the loads of `shop` under an id of this test's own, and return that id."""
    dag_id = request.node.originalname

    def deploying(**options):
        project.application(dagRef={"load": dag_id})
        project.dag(dag_id, AIRFLOW_LOAD, SL_STARLAKE_PATH=cli.path, **options)
        project.table("shop.orders")
        airflow.deploy(project.root, "--domains")
        return dag_id

    return deploying


def test_imported_skips_until_a_file_lands_and_only_its_table_is_announced(
    airflow, project, deploy
):
    project.table("shop.returns")
    dag_id = deploy(pre_load_strategy="imported")
    run = airflow.run(dag_id)
    assert (run.state, run.tasks[LOAD], run.events) == ("success", "skipped", {})

    project.write("incoming/shop/orders.csv", ROWS)
    run = airflow.run(dag_id, "2026-06-10T07:30:00+00:00")
    assert (run.state, run.tasks["shop.load_shop.load_shop_returns"]) == ("success", "skipped")
    assert project.rows("SELECT * FROM shop.orders") == [(1, "Ada")]
    assert set(run.events) == {"shop", "shop_orders", dag_id}
    assert run.events["shop_orders"]["sl_scheduled_date"] == "2026-06-10T07:30:00+0000"


def test_pending_path_is_where_files_are_checked_and_loaded(airflow, project, deploy):
    dag_id = deploy(pre_load_strategy="pending", pending_path="datasets/pending/{{domain}}")
    project.write("datasets/pending/shop/orders.csv", ROWS)
    assert airflow.run(dag_id).tasks[LOAD] == "success"
    assert project.rows("SELECT * FROM shop.orders") == [(1, "Ada")]


def test_a_check_that_crashes_fails_the_run(airflow, project, deploy):
    dag_id = deploy(pre_load_strategy="pending")
    project.write("metadata/application.sl.yml", "application: [")
    run = airflow.run(dag_id)
    assert (run.state, run.tasks[CHECK.format("pending_files")]) == ("failed", "failed")


def test_the_sentinel_has_three_outcomes(airflow, project, deploy, cli):
    marks, check = project.root / "marks", CHECK.format("pending_files")
    options = {"pre_load_not_ready_sentinel_path": str(marks), "retries": 1, "retry_delay": 0}
    dag_id = deploy(pre_load_strategy="pending", **options)
    not_ready = airflow.run(dag_id)
    assert (not_ready.state, not_ready.tries[check]) == ("failed", 2)
    assert cli.args[0][-1].startswith(f"{marks}/shop/manual__2026-")
    assert list(marks.rglob("*.notready")) == []

    project.write("datasets/stage/shop/orders.csv", ROWS)
    assert airflow.run(dag_id).tasks[LOAD] == "success"

    project.write("metadata/application.sl.yml", "application: [")
    crashed = airflow.run(dag_id)
    assert (crashed.state, crashed.tries[check]) == ("failed", 1)


def test_the_ack_of_the_local_day_is_waited_for(airflow, project, deploy, cli):
    dag_id = deploy(pre_load_strategy="ack", pre_load_poke_interval=1, timezone="Asia/Tokyo")
    project.write("datasets/stage/shop/orders.csv", ROWS)
    ack, over = "datasets/pending/shop/2026-06-11.ack", threading.Event()

    def acknowledge_after_a_check():
        while len(cli.calls) < 2 and not over.wait(0.1):
            pass
        project.write(ack, "")

    sender = threading.Thread(target=acknowledge_after_a_check)
    sender.start()
    try:
        run = airflow.run(dag_id, "2026-06-10T20:00:00+00:00")
    finally:
        over.set()
        sender.join()
    assert run.tasks[LOAD] == "success"
    assert not (project.root / ack).exists()


def test_an_ack_that_never_comes_skips_the_loads(airflow, project, deploy):
    dag_id = deploy(pre_load_strategy="ack", ack_wait_timeout=0)
    project.write("datasets/stage/shop/orders.csv", ROWS)
    run = airflow.run(dag_id)
    assert (run.state, run.tasks[LOAD]) == ("success", "skipped")


def test_a_sensor_checks_until_its_timeout_then_fails(airflow, deploy, cli):
    waiting = {"pre_load_sensor": True, "pre_load_poke_interval": 2, "pre_load_timeout": 4}
    run = airflow.run(deploy(pre_load_strategy="pending", retries=1, **waiting))
    assert (run.state, run.tries[CHECK.format("pending_files")]) == ("failed", 1)
    assert {args[0] for args in cli.args} == {"preload"}


def test_a_load_waits_for_its_turn_on_a_duckdb_file(airflow, project, deploy, cli):
    dag_id = deploy()
    project.write("datasets/stage/shop/orders.csv", ROWS)
    with ThreadPoolExecutor() as pool:
        with write_lock(project.root / "datasets/duckdb.db", logging.getLogger()):
            running = pool.submit(airflow.run, dag_id)
            assert not wait([running], timeout=4).done
            assert cli.calls == []
        assert running.result().tasks[LOAD] == "success"


def test_a_load_of_only_bad_rows_fails(airflow, project, deploy):
    project.write("datasets/stage/shop/orders.csv", "id,name\nx,Ada\n")
    run = airflow.run(deploy())
    assert (run.state, run.tasks[LOAD], run.events) == ("failed", "failed", {})


def test_the_empty_retry_of_a_failed_load_fails(airflow, project, deploy):
    project.write("datasets/stage/shop/orders.csv", ROWS + "x,Bob\n")
    strict = '{"SL_REJECT_ALL_ON_ERROR": "true"}'
    run = airflow.run(deploy(sl_env_var=strict, retries=1, retry_delay=0))
    assert (run.state, run.tries[LOAD], run.events) == ("failed", 2, {})


def test_an_inlined_load_with_no_file_does_not_stop_its_transforms(airflow, project, cli):
    project.table("shop.orders")
    project.task("mart.total", "SELECT count(*) AS n FROM shop.orders", dagRef="inlined")
    project.dag("inlined", AIRFLOW_TASK, SL_STARLAKE_PATH=cli.path, run_dependencies_first=True)
    airflow.deploy(project.root)
    project.write("datasets/stage/shop/orders.csv", ROWS)
    assert airflow.run("inlined").tasks["shop_orders_table"] == "success"

    run = airflow.run("inlined")
    assert (run.tasks["shop_orders_table"], run.tasks["mart_total_task"]) == ("skipped", "success")
    assert set(run.events) == {"mart_total", "inlined"}


def test_an_expectation_that_the_cli_logs_as_failed_fails_its_task(airflow, project, tmp_path):
    def run_with(success, day):
        line = f"name: {{{{ok()}}}}, params:ok(), count:1, success:{success}, message: , sql:None"
        cli.write_text(f'#!/bin/sh\n[ "$SL_LOG_LEVEL" != info ] || echo "INFO Job: {line}" >&2\n')
        cli.chmod(0o755)
        run = airflow.run("checked", f"2026-06-{day}T00:00:00+00:00")
        return run.tasks["mart_x_task"], "mart_x" in run.events

    cli, append = tmp_path / "starlake", {"type": "APPEND"}
    project.write("metadata/expectations/e.j2", "{% macro ok() %}SELECT 0{% endmacro %}")
    checked = {"expectations": [{"expect": "ok()"}], "writeStrategy": append, "schedule": "daily"}
    project.task("mart.x", "SELECT '{{sl_start_day}}' AS day", dagRef="checked", **checked)
    project.dag("checked", AIRFLOW_TASK, SL_STARLAKE_PATH=str(cli))
    airflow.deploy(project.root)
    assert run_with("false", 10) == ("failed", False)
    assert run_with("true", 11) == ("success", True)
