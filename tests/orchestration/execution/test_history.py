"""Rebuilds go interval by interval and reach every table below, but spare those with history."""

import logging

import pytest

from tests.daemon import failure_of, findings_of, key, metadata_of
from tests.orchestration.sales import (
    APPEND,
    BY_DAY,
    FULL_REFRESH,
    IN_INTERVAL,
    LABEL,
    ROWS,
    TOTALS,
    strategy,
)

ON_BOTH_DATABASES = True
pytestmark = pytest.mark.slow
BY_KEY = "SELECT id, day FROM shop.sales WHERE day = '{{sl_partition_key}}'"


def days(first, last):
    ends = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
    return dict(zip(ends, (f"2026-12-{first:02}", f"2026-12-{last:02}"), strict=True))


@pytest.mark.parametrize(
    "how", [{"withdraw": [2]}, {"full_refresh": True}], ids=["withdrawal", "refresh"]
)
def test_rebuild_of_a_load_reaches_every_table_below_it(sales, how):
    sales.triggered("kpi.clean", "SELECT * FROM shop.sales")
    sales.triggered("kpi.ids", "SELECT id, day FROM kpi.clean", **strategy("UPSERT_BY_KEY", "id"))
    sales.nightly("kpi.log", f"SELECT id FROM kpi.ids WHERE {IN_INTERVAL}", APPEND)
    sales.deliver((1, 1, 5)), sales.deliver((2, 1, 6)), sales.settle(), sales.night(1)
    if "full_refresh" in how:
        sales.project.write("datasets/archive/shop/sales-2.csv", "id,day,amount\n")
    sales.load(**how), sales.settle()
    assert "kpi.ids was rebuilt, so kpi.log is too" in sales.log_of(sales.night(2))
    sales.assert_fresh("kpi.log", [(1,)])


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("SELECT id, day, amount FROM shop.sales", strategy("SCD2", "id", timestamp="day")),
        (f"SELECT {LABEL}, count(*) AS n FROM shop.sales", APPEND),
        (ROWS, APPEND),
        (ROWS.replace("shop.sales", "kpi.recent"), APPEND),
        (ROWS.replace("shop.sales", "other.sales"), APPEND),
    ],
    ids=["SCD2", "snapshot", "overwriting load", "clock", "outside"],
)
def test_history_is_lost_only_when_the_asset_itself_is_refreshed(sales, sql, keys):
    sales.declare(strategy("OVERWRITE" if sql == ROWS else "UPSERT_BY_KEY", "id"))
    sales.triggered("kpi.recent", "SELECT * FROM shop.sales WHERE day < current_date + 9999")
    sales.nightly("kpi.t", sql, keys)
    sales.execute_sql(
        "CREATE SCHEMA other; CREATE TABLE other.sales (id INT, day DATE, amount INT)"
    )
    for day in (1, 2):
        sales.execute_sql(
            f"DELETE FROM other.sales; INSERT INTO other.sales VALUES (1, '2026-12-0{day}', 5)"
        )
        sales.deliver((1, day, day)), sales.settle()
        assert findings_of(sales.night(day)) == ""
    before = sales.rows("kpi.t")
    assert len(before) == 2

    result = sales.materialize(tags=FULL_REFRESH)
    assert "it may hold history" in sales.log_of(result)
    assert (result.success, sales.rows("kpi.t")) == (True, before)
    assert sales.materialize("kpi.t", config={"kpi.t": {"full_refresh": True}}).success
    assert len(sales.rows("kpi.t")) == 1


def test_late_rows_that_a_table_with_history_cannot_take_in_are_a_check_that_warns(sales):
    sales.declare(strategy("OVERWRITE")).nightly("kpi.log", ROWS, APPEND)
    sales.load((1, 1, 5), (2, 1, 6)), sales.night(1)
    sales.load((2, 1, 6), (3, 2, 7))
    assert findings_of(sales.night(2)) == ""
    sales.load((4, 2, 8), (5, 3, 9))
    finding = findings_of(sales.night(3))
    assert ("late row(s) of 2 December 2026" in finding, "interval_start" in finding) == (
        True,
        True,
    )
    assert [row[0] for row in sales.rows("kpi.log")] == [1, 2, 3, 5]

    sales.load((3, 2, 7), (4, 2, 8))
    config = {"kpi.log": {"interval_start": "2026-12-02", "interval_end": "2026-12-03"}}
    assert findings_of(sales.materialize("kpi.log", config=config)) == ""
    assert [row[0] for row in sales.rows("kpi.log")] == [1, 2, 3, 4, 5]


def warnings_of(sales, result):
    logs = sales.instance.all_logs(result.run_id)
    return " ".join(each.user_message for each in logs if each.level == logging.WARNING)


def test_first_run_says_how_to_build_the_older_rows_of_its_input(sales):
    sales.nightly("kpi.totals", TOTALS, BY_DAY).load((1, 1, 5), (2, 3, 6))
    advice = "To build 1 December 2026 to 2 December 2026 too, materialize kpi.totals with the run"
    assert advice in warnings_of(sales, sales.night(3))
    assert warnings_of(sales, sales.night(4)) == ""
    assert sales.materialize("kpi.totals", config={"kpi.totals": {"full_refresh": True}}).success
    assert sales.rows("kpi.totals") == [(1, 5), (3, 6)]


def test_edit_applies_from_then_on_and_the_asset_says_how_to_redo_the_rest(sales):
    sales.nightly("kpi.totals", TOTALS, BY_DAY).load((1, 1, 5), (2, 2, 6))
    sales.night(1), sales.nightly("kpi.totals", TOTALS.replace("sum(", "10 * sum("), BY_DAY)
    shown = metadata_of(night := sales.night(2), "kpi.totals")["older_sql"]
    assert shown in warnings_of(sales, night)
    assert shown.startswith("Built by older SQL: 1 December 2026. To redo that time, materialize")
    assert sales.rows("kpi.totals") == [(1, 5), (2, 60)]

    config = {"kpi.totals": {"interval_start": "2026-12-01", "interval_end": "2026-12-02"}}
    assert "older_sql" not in metadata_of(
        sales.materialize("kpi.totals", config=config), "kpi.totals"
    )
    sales.assert_fresh("kpi.totals", [(1, 50), (2, 60)])


def test_backfill_is_one_run_that_records_each_partition_and_is_followed_whole(sales):
    sales.project.dag("nightly", start_date="2026-12-01", partitioned=True)
    sales.project.dag(
        "refresh",
        start_date="2026-12-01",
        partitioned=True,
        data_cycle="daily",
        min_timedelta_between_runs=0,
    )
    sales.nightly("kpi.a", BY_KEY, APPEND).triggered(
        "kpi.b", BY_KEY.replace("shop.sales", "kpi.a"), **APPEND
    )
    sales.load(*((day, day, 5) for day in range(1, 5))), sales.clock.set("04 06:00")
    policy = sales.repository.assets_defs_by_key[key("kpi.a")].backfill_policy
    assert policy.max_partitions_per_run is None

    assert sales.materialize("kpi.a", tags=days(1, 3)).success
    assert len(sales.settle()) == 1
    assert sales.rows("kpi.b") == [(1, 1), (2, 2), (3, 3)]
    assert len(sales.instance.get_materialized_partitions(key("kpi.b"))) == 3

    sales.load((9, 2, 5))
    events = sales.night(4).get_asset_materialization_events()
    assert sorted(each.partition for each in events) == ["2026-12-02", "2026-12-04"]
    sales.settle()
    sales.assert_fresh("kpi.b", [(1, 1), (2, 2), (3, 3), (4, 4), (9, 2)])


def test_days_are_those_of_the_dag_files_time_zone(sales):
    sales.project.dag("nightly", start_date="2026-12-01", timezone="Europe/Paris")
    sales.nightly("kpi.totals", TOTALS, BY_DAY).load((1, 1, 5), (2, 2, 6))
    (request,) = sales.schedule_tick("nightly_schedule", sales.clock.set("01 23:00"))
    assert metadata_of(sales.execute(request), "kpi.totals")["built"] == "1 December 2026"
    sales.assert_fresh("kpi.totals", [(1, 5)])


def test_rebuild_with_no_start_date_begins_at_the_oldest_row_and_fails_as_a_whole(sales):
    sales.project.dag("nightly")
    sql = f"SELECT {LABEL}, 60 / sum(amount) AS n FROM shop.sales WHERE {IN_INTERVAL} HAVING count(*) > 0"
    check = {"expectations": [{"expect": "positive('n')"}]}
    sales.nightly("kpi.t", sql, BY_DAY | check).load((1, 1, 5), (2, 2, -6), (3, 3, 10))
    sales.night(3)
    assert "Nothing was published" in failure_of(sales.materialize("kpi.t", tags=FULL_REFRESH))
    assert sales.rows("kpi.t") == [(3, 6)]
    sales.load((4, 2, 12))
    assert sales.materialize("kpi.t", tags=FULL_REFRESH).success
    assert sales.rows("kpi.t") == [(1, 12), (2, 10), (3, 6)]
