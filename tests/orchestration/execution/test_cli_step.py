"""What the step of the CLI runners does, and refuses, in a project with default settings."""

import re
from datetime import datetime, timedelta

import dagster as dg
import duckdb
import pytest

from starlake_dagster import RunResult
from starlake_dagster.planning.planner import load_plan
from tests.daemon import (
    QUIET,
    Deployment,
    Recorder,
    failure_of,
    findings_of,
    key,
    materialized,
)
from tests.projects import problems_of

REFRESH = {"a.x": {"full_refresh": True}}
APPEND = {"writeStrategy": {"type": "APPEND"}}
DAY = "SELECT DATE '{{sl_start_day}}' AS day"
ROWS_OF_DAY = "SELECT day FROM ext.t WHERE day >= '{{sl_start_day}}' AND day < '{{sl_end_day}}'"
MERGES = {
    "UPSERT_BY_KEY": {"key": ["id"]},
    "UPSERT_BY_KEY_AND_TIMESTAMP": {"key": ["id"], "timestamp": "seen"},
    "DELETE_THEN_INSERT": {"key": ["id"]},
    "OVERWRITE_BY_PARTITION": {},
    "SCD2": {"key": ["id"], "timestamp": "seen"},
}


def days_of(runner):
    return [runner.options(n)["sl_start_day"][-2:] for n in range(len(runner.commands))]


@pytest.mark.slow
@pytest.mark.starlake
@pytest.mark.parametrize("strategy", ["APPEND", "OVERWRITE", *MERGES])
def test_full_refresh_leaves_only_the_new_rows(project, starlake_path, monkeypatch, strategy):
    def deploy(number):
        keys = {"writeStrategy": {"type": strategy, **MERGES.get(strategy, {})}}
        keys |= {"sink": {"partition": ["id"]}} if "PARTITION" in strategy else {}
        sql = f"SELECT {number} AS id, CAST('2026-01-01' AS TIMESTAMP) AS seen"
        project.task("a.x", sql, **keys)
        return Deployment(project.root, instance, runner="shell")

    monkeypatch.setenv("SL_STARLAKE_PATH", starlake_path)
    instance = dg.DagsterInstance.ephemeral()
    assert deploy(1).materialize().success
    result = deploy(2).materialize(config=REFRESH)
    if strategy in MERGES:
        assert "would keep the old rows. Drop its table, and run this again." in failure_of(result)
        assert project.rows("SELECT id FROM a.x") == [(1,)]
        with duckdb.connect(project.root / "datasets/duckdb.db") as database:
            database.execute("DROP TABLE a.x")
        result = deploy(2).materialize(config=REFRESH)
    assert (result.success, project.rows("SELECT id FROM a.x")) == (True, [(2,)])


@pytest.mark.slow
@pytest.mark.starlake
def test_cli_takes_every_flag_of_a_transform(project, starlake_path, monkeypatch):
    monkeypatch.setenv("SL_STARLAKE_PATH", starlake_path)
    project.task("a.x", "SELECT '{{sl_start_day}}' AS since, '{{town}}' AS town")
    chosen = {"interval_start": "2026-06-01", "interval_end": "2026-06-02", "options": "town=Lyon"}
    assert Deployment(project.root, runner="shell").materialize(config={"a.x": chosen}).success
    assert project.rows("FROM a.x") == [("2026-06-01", "Lyon")]


@pytest.mark.parametrize(("options", "days"), [({}, "19 20 21"), ({"catchup": False}, "19 21")])
def test_missed_tick_is_filled_unless_catchup_is_off(project, clock, options, days):
    project.dag("d", **options)
    project.task("a.x", ROWS_OF_DAY, dagRef="d", schedule="daily", **APPEND)
    deployment = Deployment(project.root, runner=(runner := Recorder()))
    for day in (20, 22):
        (request,) = deployment.schedule_tick("d_schedule", clock.set(f"{day} 00:00"))
        assert deployment.execute(request).success
    assert days_of(runner) == days.split()


def test_appended_interval_is_not_redone(project):
    project.task("a.x", DAY, **APPEND)
    deployment = Deployment(project.root, runner=(runner := Recorder()))
    chosen = {"a.x": {"interval_start": "2026-06-01", "interval_end": "2026-06-02"}}
    assert deployment.materialize(config=chosen).success
    assert "would double its rows" in failure_of(deployment.materialize(config=chosen))
    assert days_of(runner) == ["01"]


def test_second_run_gives_way_to_one_that_is_appending(project):
    class Slow(Recorder):
        def run(self, command, log):
            result = super().run(command, log)
            if len(self.commands) == 1:
                self.second = deployment.materialize("a.x")
            return result

    project.task("a.x", "SELECT 1 AS n", **APPEND)
    deployment = Deployment(project.root, runner=(runner := Slow()))
    assert deployment.materialize("a.x").success
    assert ("is appending to a.x" in failure_of(runner.second), len(runner.commands)) == (True, 1)
    assert (deployment.materialize("a.x").success, len(runner.commands)) == (True, 2)


def test_partitions_that_would_erase_each_other_are_an_error(project):
    start = datetime(2026, 6, 1)
    project.dag("d", runner="duckdb", partitioned=True, start_date="2026-06-01")
    project.task("a.x", DAY, dagRef="d", schedule="daily")
    (problem,) = problems_of(load_plan(project.root))
    strategy = {"type": re.search(r"strategy (\w+)", problem)[1], "key": ["day"]}
    project.task("a.x", DAY, dagRef="d", schedule="daily", writeStrategy=strategy)
    days = [(start + timedelta(number)).date() for number in (0, 1)]
    deployment = Deployment(project.root)
    for day in days:
        assert deployment.materialize("a.x", partition_key=str(day)).success
    assert project.rows("FROM a.x ORDER BY 1") == [(day,) for day in days]


def test_unverified_load_has_a_failing_check_until_one_is_verified(project):
    class Silent(Recorder):
        def run(self, command, log):
            return RunResult()

    project.table("shop.orders"), project.write("datasets/stage/shop/orders.csv", "id\n1\n")
    deployment = Deployment(project.root, runner=Silent())
    result = deployment.materialize()
    assert (result.success, "unverified" in findings_of(result)) == (True, True)
    alone = dg.materialize(
        deployment.defs.assets,
        selection=dg.AssetSelection.checks_for_assets(key("shop.orders")),
        resources=deployment.defs.resources,
        instance=deployment.instance,
        run_config=QUIET,
    )
    assert "unverified" in findings_of(alone)
    result = deployment.reload(project.root, runner=Recorder()).materialize()
    assert findings_of(result) == ""


@pytest.mark.parametrize(
    ("connection", "cause"),
    [
        ({"type": "jdbc", "options": {"url": "jdbc:postgresql://127.0.0.1:9/x"}}, "postgres|127"),
        ({"type": "jdbc", "options": {"url": "jdbc:mysql://127.0.0.1:9/x"}}, "is mysql"),
    ],
)
def test_step_that_could_not_be_checked_is_not_run(project, connection, cause):
    project.application(connections={"db": connection}, dagRef={"transform": "d"})
    project.write("metadata/expectations/m.j2", "{% macro fine() %}SELECT 0{% endmacro %}")
    project.task("a.x", "SELECT 1", expectations=[{"expect": "fine()"}])
    project.task("a.y", "SELECT 1"), project.dag("d")
    result = Deployment(project.root, runner=(runner := Recorder())).materialize()
    assert re.search(f"({cause}).*warehouse_checks: false", failure_of(result), re.DOTALL)
    assert runner.subjects == ["a.y"]
    project.dag("d", warehouse_checks=False)
    assert materialized(Deployment(project.root, runner=runner).materialize()) == ["a.x", "a.y"]
