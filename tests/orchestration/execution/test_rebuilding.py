"""Lost tables are noticed, and a full refresh brings back the right rows."""

import duckdb
import pytest

from tests.daemon import (
    Deployment,
    Recorder,
    failure_of,
    materialized,
)
from tests.orchestration.shop import APPEND, FULL_REFRESH, after_one_day


@pytest.mark.slow
def test_deleted_database_is_never_green_and_full_refresh_brings_it_back(shop):
    deployment = after_one_day(shop)
    shop.deliver(2), deployment.settle()  # Two deliveries of one name.
    (shop.root / "datasets/duckdb.db").unlink()
    shop.deliver(3)
    assert "full_refresh" in failure_of(deployment.materialize())
    assert "do not exist yet: s.a" in failure_of(deployment.materialize("k.n"))
    assert "full_refresh" in failure_of(
        Deployment(shop.root).materialize("s.a", config={"s.a": {"stage": False}})
    )
    assert deployment.materialize(tags=FULL_REFRESH).success
    assert (shop.ids("s.a"), shop.ids("k.log"), shop.rows("FROM k.n")) == (
        [1, 2, 3],
        [1, 2, 3],
        [(3,)],
    )


@pytest.mark.slow
def test_dropped_transform_is_rebuilt_over_all_time(shop):
    deployment = after_one_day(shop)
    shop.deliver(2), deployment.settle()
    with duckdb.connect(shop.root / "datasets/duckdb.db") as database:
        database.execute("DROP TABLE k.log")
    assert (materialized(deployment.materialize()), shop.ids("k.log")) == (["k.log"], [1, 2])


@pytest.mark.slow
def test_restored_backup_is_noticed(shop):
    deployment, file = after_one_day(shop), shop.root / "datasets/duckdb.db"
    backup = file.read_bytes()
    shop.deliver(2), deployment.settle()
    file.write_bytes(backup)
    assert "replaced or restored" in failure_of(Deployment(shop.root).materialize())
    assert deployment.materialize(tags=FULL_REFRESH).success
    assert shop.ids("k.log") == [1, 2]


def test_failed_rebuild_keeps_the_old_table_and_a_good_one_takes_the_new_columns(shop):
    deployment = after_one_day(shop)
    shop.task("k.log", "SELECT nothing FROM s.a", writeStrategy=APPEND)
    refresh = {"k.log": {"full_refresh": True}}
    failed = deployment.reload(shop.root).materialize("k.log", config=refresh)
    assert ("k/log.sql:1" in failure_of(failed), shop.ids("k.log")) == (True, [1])
    shop.task("k.log", "SELECT id / 4 AS quarter FROM s.a", writeStrategy=APPEND)
    assert deployment.reload(shop.root).materialize("k.log", config=refresh).success
    assert shop.rows("FROM k.log") == [(0.25,)]


@pytest.mark.slow
def test_table_with_two_writers_is_rebuilt_once_they_are_in_order(shop):
    extra = "SELECT 100 AS id"
    shop.task("k.extra", extra, table="log", writeStrategy=APPEND), shop.deliver(1)
    deployment = Deployment(shop.root)
    assert deployment.materialize().success
    assert "-- depends_on: k.log" in failure_of(deployment.materialize(tags=FULL_REFRESH))
    shop.task("k.extra", f"-- depends_on: k.log\n{extra}", table="log", writeStrategy=APPEND)
    assert failure_of(deployment.reload(shop.root).materialize(tags=FULL_REFRESH)) == ""
    assert shop.ids("k.log") == [1, 100]


def test_full_refresh_on_the_cli_truncates_transforms_and_refuses_loads(shop):
    deployment = Deployment(shop.root, runner=(runner := Recorder()))
    assert "cannot rebuild the load s.a" in failure_of(
        deployment.materialize("s.a", tags=FULL_REFRESH)
    )
    assert deployment.materialize("k.log", tags=FULL_REFRESH).success
    assert "--truncate" in runner.commands[0].args
    assert runner.options()["sl_start_date"].startswith("1970")


def test_newly_declared_column_appears_and_goes_downstream_with_no_file(shop):
    shop.task("k.n", "FROM s.a")
    deployment = after_one_day(shop)
    shop.table("s.a", {"id": "int", "day": "string", "note": "string"})
    assert "s.a" in materialized(deployment.reload(shop.root).materialize())
    assert shop.rows("SELECT id, note FROM k.n") == [(1, None)]
