"""An incremental table comes right by itself after late rows, holes and corrections."""

from types import SimpleNamespace

import pytest

from starlake_dagster.engine.loads import book
from tests.daemon import failure_of, killed_after_commit, materialized, metadata_of
from tests.orchestration.sales import (
    APPEND,
    BY_DAY,
    COLUMNS,
    IN_INTERVAL,
    LABEL,
    POSITIVE,
    ROWS,
    TOTALS,
    strategy,
)

ON_BOTH_DATABASES = True
slow = pytest.mark.slow
BY_PARTITION = strategy("OVERWRITE_BY_PARTITION") | {"sink": {"partition": ["day"]}}
STAMP = {"name": "loaded_at", "type": "timestamp", "script": "transaction_timestamp()"}


def test_late_rows_are_taken_in_by_the_next_run_and_by_the_tables_below(sales):
    sales.nightly("kpi.totals", TOTALS, BY_DAY)
    sales.nightly("kpi.below", f"SELECT * FROM kpi.totals WHERE {IN_INTERVAL}", APPEND)
    sales.load((1, 1, 5), (2, 2, 6)), sales.night(1), sales.night(2)
    sales.load((3, 3, 7), (4, 2, 1), (5, 2, 1), (6, 2, 1))

    shown = metadata_of(sales.night(3), "kpi.totals")
    assert (
        shown["also_built"].replace("\\", "")
        == "- 2 December 2026 again: 3 late rows in shop.sales"
    )
    assert (shown["built"], shown["owed"]) == ("1 December 2026 to 3 December 2026", "nothing")
    sales.assert_fresh("kpi.below", [(1, 5), (2, 9), (3, 7)])


@slow
@pytest.mark.parametrize(
    "middle", [{}, {"sink": {"materializedView": "VIEW"}}], ids=["table", "view"]
)
def test_running_totals_see_late_and_corrected_rows_through_what_lies_between(sales, middle):
    sales.declare(strategy("UPSERT_BY_KEY", "id")).triggered(
        "kpi.clean", "SELECT * FROM shop.sales", **middle
    )
    running = (
        f"SELECT {LABEL}, sum(amount) AS amount FROM kpi.clean WHERE day < '{{{{sl_end_day}}}}'"
    )
    sales.nightly("kpi.running", running, BY_DAY)
    sales.deliver((1, 1, 5), (2, 2, 6)), sales.settle(), sales.night(1), sales.night(2)
    sales.deliver((1, 1, 50), (3, 2, 1)), sales.settle(), sales.night(3)
    sales.assert_fresh("kpi.running", [(1, 50), (2, 57), (3, 57)])


@slow
@pytest.mark.parametrize(
    ("sql", "keys", "rows"),
    [
        (
            "WITH s AS (SELECT id, CAST(day AS TIMESTAMP) AS ts FROM shop.sales) SELECT CAST(ts AS DATE) "
            "AS day, count(*) AS n FROM s WHERE ts >= '{{sl_start_date}}' AND ts < '{{sl_end_date}}' GROUP BY 1",
            APPEND,
            [(1, 2), (2, 1)],
        ),
        (
            "SELECT id, day FROM shop.sales WHERE day >= '{{ sl_start_date[:10] }}'",
            APPEND,
            [(1, 1), (2, 2), (3, 1)],
        ),
        (
            f"SELECT 0 AS k, max(id) AS id FROM shop.sales WHERE {IN_INTERVAL} HAVING count(*) > 0",
            strategy("UPSERT_BY_KEY", "k"),
            [(0, 2)],
        ),
        (
            f"SELECT id, day + 0 AS sold FROM shop.sales WHERE {IN_INTERVAL}",
            APPEND | {"sink": {"options": {"time_column": "sold"}}},
            [(1, 1), (2, 2), (3, 1)],
        ),
    ],
    ids=["rounded", "no end", "key of all days", "declared"],
)
def test_other_ways_to_write_the_filter_come_right_too(sales, sql, keys, rows):
    sales.nightly("kpi.t", sql, keys).load((1, 1, 5), (2, 2, 6))
    sales.night(1), sales.night(2), sales.load((3, 1, 7))
    assert failure_of(sales.night(3)) == ""
    sales.assert_fresh("kpi.t", rows)


@slow
def test_changed_dimension_does_not_rewrite_the_past(sales):
    sales.project.table("shop.rates", {"rate": "int"}, strategy("OVERWRITE"))
    joined = "WITH j AS (SELECT s.*, rate FROM shop.sales AS s, shop.rates) SELECT day, amount * rate AS n"
    sales.nightly("kpi.t", f"{joined} FROM j WHERE {IN_INTERVAL}", APPEND)
    for day in (1, 2):
        (
            sales.project.write(f"incoming/shop/rates{day}.csv", f"rate\n{day}\n"),
            sales.deliver((day, day, 5)),
        )
        sales.materialize("shop.sales", "shop.rates"), sales.night(day)
    assert sales.rows("kpi.t") == [(1, 5), (2, 10)]


@slow
@pytest.mark.parametrize(("catchup", "days"), [(None, [1, 2, 3, 4]), (False, [4])])
def test_next_tick_builds_the_nights_that_failed_or_never_ran(sales, catchup, days):
    options = {} if catchup is None else {"catchup": catchup}
    sales.project.dag("nightly", start_date="2026-12-01", **options)
    sales.nightly("kpi.log", ROWS.replace("amount", "nothing"), APPEND)
    sales.load(*((day, day, 5) for day in range(1, 5)))
    assert not sales.night(1).success
    sales.night(2)  # The server is down over the third tick.
    assert sales.nightly("kpi.log", ROWS, APPEND).night(4).success
    assert sales.rows("kpi.log") == [(day, day, 5) for day in days]


@slow
def test_night_killed_after_its_commit_is_not_doubled(sales):
    sales.nightly("kpi.log", ROWS.replace("day, amount", "amount"), APPEND).load(
        (1, 1, 5), (2, 2, 6)
    )
    with killed_after_commit("kpi.log"):
        sales.night(1)
    sales.night(2)
    sales.assert_fresh("kpi.log", [(1, 5), (2, 6)])


@slow
def test_held_night_waits_for_the_table_in_between(sales):
    sales.declare(expectations=POSITIVE).triggered("kpi.clean", "SELECT * FROM shop.sales")
    sales.nightly("kpi.totals", TOTALS.replace("shop.sales", "kpi.clean"), BY_DAY)
    sales.deliver((1, 1, 5)), sales.settle(), sales.night(1)
    sales.deliver((2, 2, -6), name="sales-bad.csv"), sales.settle()
    assert "held by" in failure_of(sales.night(2))

    sales.load((2, 2, 6), name="sales-bad.csv")
    assert (sales.tick("nightly_catch_up"), "kpi.clean" in sales.skip_reason) == ([], True)
    sales.settle()
    sales.assert_fresh("kpi.totals", [(1, 5), (2, 6)])


@slow
@pytest.mark.parametrize("keys", [BY_DAY, BY_PARTITION], ids=["by key", "by partition"])
def test_day_that_becomes_empty_loses_its_row(sales, keys):
    sales.declare(strategy("UPSERT_BY_KEY", "id")).nightly("kpi.totals", TOTALS, keys)
    sales.load((1, 1, 5)), sales.night(1), sales.load((1, 2, 5)), sales.night(2)
    sales.assert_fresh("kpi.totals", [(2, 5)])


@slow
def test_appended_interval_that_runs_again_replaces_its_rows_even_under_a_new_instance(sales):
    sales.nightly("kpi.log", ROWS, APPEND).load((1, 1, 5), (2, 2, 6))
    sales.night(1), sales.night(2), sales.instance.wipe()
    sales.execute_sql("UPDATE kpi.log SET amount = 0")
    config = {"kpi.log": {"interval_start": "2026-12-01", "interval_end": "2026-12-03"}}
    assert sales.materialize("kpi.log", config=config).success
    assert sales.rows("kpi.log") == [(1, 1, 5), (2, 2, 6)]


@slow
def test_redo_with_no_time_column_is_refused_until_one_is_named(sales):
    sql = ROWS.replace("id, day, amount", "id, day + 0 AS sold, day + 5 AS due")
    sales.nightly("kpi.log", sql, APPEND).load((1, 1, 5)), sales.night(1), sales.load((2, 1, 6))
    assert "sink.options.time_column" in failure_of(sales.night(2))
    sales.nightly("kpi.log", sql, APPEND | {"sink": {"options": {"time_column": "due"}}})
    assert "lies outside that interval" in failure_of(sales.night(3))
    assert sales.rows("kpi.log") == [(1, 1, 6)]

    sales.nightly("kpi.log", sql, APPEND | {"sink": {"options": {"time_column": "sold"}}}).night(4)
    sales.assert_fresh("kpi.log", [(1, 1, 6), (2, 1, 6)])


@slow
def test_hours_that_share_a_label_do_not_delete_each_others_rows(sales):
    sql = f"SELECT {LABEL}, count(*) AS n FROM shop.sales WHERE CAST(day AS TIMESTAMP) < '{{{{sl_end_date}}}}'"
    sales.project.task("kpi.t", sql, schedule="hourly", dagRef="nightly", **APPEND)
    sales.deploy().load((1, 1, 5))
    for hour in (10, 11):
        sales.execute(*sales.schedule_tick("nightly_schedule", sales.clock.set(f"01 {hour}:00")))
    assert sales.rows("kpi.t") == [(1, 1), (1, 1)]


@slow
@pytest.mark.parametrize("is_nightly", [False, True], ids=["triggered", "nightly"])
@pytest.mark.parametrize("columns", ["id", "id, loaded_at"])
def test_transform_on_the_stamp_of_a_scheduled_load_is_not_a_delivery_behind(
    sales, is_nightly, columns, monkeypatch
):
    monkeypatch.setattr(
        book, "time", SimpleNamespace(time=lambda: sales.clock.moment.timestamp() + 5)
    )
    sales.project.dag("load", incoming_path="incoming/shop", pre_load_strategy="none")
    attributes = [*({"name": name, "type": kind} for name, kind in COLUMNS.items()), STAMP]
    sales.declare({"schedule": "daily"}, attributes=attributes)
    sql = f"SELECT {columns} FROM shop.sales WHERE loaded_at >= '{{{{sl_start_date}}}}' AND loaded_at < '{{{{sl_end_date}}}}'"
    sales.nightly("kpi.t", sql, APPEND) if is_nightly else sales.triggered("kpi.t", sql, **APPEND)
    for day in (1, 2, 3):
        sales.project.write(
            f"datasets/stage/shop/sales-{day}.csv", f"id,day,amount\n{day},2026-12-01,1\n"
        )
        sales.execute(*sales.schedule_tick("load_schedule", sales.clock.set(f"{day + 1:02} 00:00")))
        result = sales.night(day) if is_nightly else sales.settle()[0]
        assert (failure_of(result), materialized(result)) == ("", ["kpi.t"])
        assert [row[0] for row in sales.rows("kpi.t")] == list(range(1, day + 1))
