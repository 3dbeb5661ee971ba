"""Nothing that fails a blocking check is published, and each message's advice repairs it."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest

from starlake_dagster.engine import step as engine_step
from tests.daemon import checks_of, failure_of, findings_of, materialized, metadata_of
from tests.orchestration.sales import APPEND, POSITIVE, ROWS, Sales, strategy
from tests.postgres.projects import PostgresProject

ON_BOTH_DATABASES = True
slow = pytest.mark.slow


def remove(sales, name):
    (sales.project.root / "datasets/ingesting/shop" / name).unlink()


def command(sales, *args, **variables):
    program = Path(sys.executable).with_name(f"starlake-{sales.runner_name}")
    return subprocess.run(
        [program, *args],
        cwd=sales.project.root,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("repair", ["correct", pytest.param("remove", marks=slow)])
def test_refused_delivery_holds_its_readers_until_it_is_corrected_or_removed(sales, repair):
    sales.declare(expectations=POSITIVE).triggered("kpi.sum", "SELECT sum(amount) FROM shop.sales")
    sales.deliver((1, 1, 5)), sales.settle()
    sales.deliver((2, 1, 7), (3, 1, -4), name="sales-bad.csv")
    (refused,) = sales.settle()
    for part in (
        "sales-bad.csv",
        "positive('amount')",
        "nothing of it was published",
        "-4",
        "remove it",
    ):
        # Dagster 1.9 ends the step at the failed check, with a message of its own.
        assert part in (findings_of if version("dagster").startswith("1.9.") else failure_of)(
            refused
        )
    assert (checks_of(refused), sales.rows()) == ({"positive_amount": False}, [(1, 1, 5)])

    sales.deliver((4, 1, 1))
    (later,) = sales.settle()
    assert "sales-bad.csv failed in an earlier load" in findings_of(later)
    assert "held by the failed check" in failure_of(sales.materialize("kpi.sum"))
    assert sales.rows("kpi.sum") == [(5,)]

    if repair == "correct":
        sales.deliver((2, 1, 7), (3, 1, 4), name="sales-bad.csv")
    else:
        remove(sales, "sales-bad.csv")
    assert all(each.success and not findings_of(each) for each in sales.settle())
    assert sales.rows("kpi.sum") == [(17 if repair == "correct" else 6,)]


@slow
def test_waiting_files_are_tried_together_and_else_the_good_ones_load_in_order(sales):
    sales.declare(
        strategy("UPSERT_BY_KEY", "id"), expectations=[{"expect": "sums_to_zero('amount')"}]
    )
    sales.deliver((1, 1, 5))
    assert sales.load((2, 1, -5)).success
    sales.deliver((1, 2, 6), (2, 2, -6)), sales.deliver((9, 1, 9))
    result = sales.load((1, 3, 7), (2, 3, -7))
    assert "These files did load, and stay loaded: sales-3.csv, sales-5.csv" in failure_of(result)
    assert sales.rows() == [(1, 3, 7), (2, 3, -7)]


@slow
def test_refused_file_is_tried_again_when_what_its_check_needs_has_come(sales):
    sales.declare(expectations=[{"expect": "sums_to_zero('amount')"}])
    assert not sales.load((1, 1, 5)).success
    assert sales.load((2, 1, -5)).success
    assert sales.rows() == [(1, 1, 5), (2, 1, -5)]


@slow
def test_publishing_anyway_is_recorded_and_the_table_can_be_repaired_in_parts(sales):
    sales.declare(strategy("UPSERT_BY_KEY", "id"), expectations=POSITIVE)
    assert not sales.load((1, 1, -1), (2, 1, -2)).success
    forced = sales.load(ignore_failed_checks=True)
    assert metadata_of(forced, "shop.sales")["published_despite"] == "positive('amount')"
    entries = "SELECT failed_checks FROM audit.dagster_writes WHERE outcome = 'written'"
    assert "positive('amount')" in sales.project.rows(entries)[0][0]

    assert checks_of(sales.load((1, 1, 1))) == {"positive_amount": False}
    assert sales.load((2, 1, 2)).success
    assert not sales.load((1, 1, -1)).success
    assert sales.rows() == [(1, 1, 1), (2, 1, 2)]


@slow
def test_transform_that_fails_its_check_keeps_its_old_rows_and_holds_its_readers(sales):
    sales.triggered(
        "kpi.sum", "SELECT sum(amount) AS amount FROM shop.sales", expectations=POSITIVE
    )
    sales.triggered("kpi.copy", "SELECT * FROM kpi.sum")
    sales.deliver((1, 1, 5)), sales.settle(), sales.deliver((2, 1, -9))
    assert "Nothing was published, and kpi.sum stays as it was" in failure_of(sales.settle()[-1])
    assert "held by" in failure_of(sales.materialize("kpi.copy"))
    assert sales.rows("kpi.sum") == [(5,)]

    sales.deliver((3, 1, 10)), sales.settle()
    assert sales.rows("kpi.copy") == [(6,)]


@slow
def test_commands_exit_with_1_and_publish_nothing(sales):
    sales.declare(expectations=POSITIVE).load((1, 1, 5))
    sales.project.task("kpi.t", "SELECT -1 AS amount", expectations=POSITIVE)
    sales.deliver((2, 1, -5)), command(sales, "stage")
    for args in (["load"], ["transform", "--name", "kpi.t"]):
        ended = command(sales, *args)
        assert (ended.returncode, "positive('amount')" in ended.stderr) == (1, True)
    assert sales.rows() == [(1, 1, 5)]
    assert (
        sales.project.rows("SELECT 1 FROM information_schema.tables WHERE table_name = 't'") == []
    )


@slow
def test_rejected_and_ignored_rows_are_a_check_that_warns(sales):
    sales.declare(strategy("UPSERT_BY_KEY_AND_TIMESTAMP", "id", timestamp="day"))
    assert findings_of(sales.load((1, 5, 5))) == ""
    result = sales.load((1, 4, 9), (2, 4, 1), (3, 4, "x"))
    assert "1 row(s) of sales-2.csv were rejected" in findings_of(result)
    assert "1 row(s) of sales-2.csv were ignored" in findings_of(result)
    assert (result.success, sales.rows()) == (True, [(1, 5, 5), (2, 4, 1)])
    assert findings_of(sales.load((3, 4, 2))) == ""


@slow
def test_variable_of_the_command_does_not_refresh_a_run_of_dagster(sales, monkeypatch):
    sales.nightly("kpi.log", ROWS, APPEND).load((1, 1, 5), (2, 2, 6))
    sales.night(1)
    monkeypatch.setenv("SL_DAGSTER_FULL_REFRESH", "1")
    sales.execute_sql("UPDATE kpi.log SET amount = 50")
    assert sales.deploy().night(2).success
    assert sales.rows("kpi.log") == [(1, 1, 50), (2, 2, 6)]


@slow
def test_interval_written_by_the_command_is_not_doubled_by_the_schedule(sales):
    sales.nightly("kpi.log", ROWS.replace("day, amount", "amount"), APPEND).load((1, 1, 5))
    options = "sl_start_date=2026-12-01T00:00:00+0000,sl_end_date=2026-12-02T00:00:00+0000"
    assert command(sales, "transform", "--name", "kpi.log", "--options", options).returncode == 0
    assert (materialized(sales.night(1)), sales.rows("kpi.log")) == (["kpi.log"], [(1, 5)])


@slow
def test_simultaneous_loads_report_each_row_once(sales):
    for number in range(3):
        sales.deliver(*((1000 * number + n, 1, 1) for n in range(1000)))
    outputs = []
    command(sales, "stage")
    threads = [
        threading.Thread(target=lambda: outputs.append(command(sales, "load"))) for _ in range(3)
    ]
    [each.start() for each in threads], [each.join() for each in threads]
    accepted = sorted(each.stdout.split("Accepted: ")[1].split()[0] for each in outputs)
    assert (accepted, len(sales.rows())) == (["0", "0", "3000"], 3000)


@contextmanager
def undone_by_a_restore(sales):
    """Put the database back as it was before the block, and begin a new Dagster instance."""
    tables = ("shop.sales", "audit.dagster_writes", "audit.dagster_deliveries")
    for number, table in enumerate(tables):
        sales.execute_sql(f"CREATE TABLE shop.backup{number} AS SELECT * FROM {table}")
    yield
    for number, table in enumerate(tables):
        sales.execute_sql(
            f"DELETE FROM {table}; INSERT INTO {table} SELECT * FROM shop.backup{number}"
        )
    sales.instance.wipe()


def keep_no_files(sales):
    sales.project.application(archive=False, dagRef={"load": "load"})
    sales.deploy()


@slow
def test_restore_is_noticed_with_no_archive_and_the_lost_files_can_come_again(sales):
    keep_no_files(sales)
    sales.load((1, 1, 5))
    with undone_by_a_restore(sales):
        sales.load((2, 1, 6)), sales.load((3, 1, 7))

    message = failure_of(sales.load((4, 1, 8)))
    assert "lacks the deliveries 2 (sales-2.csv), 3 (sales-3.csv)" in message
    assert "withdraw: [2, 3]" in message
    assert not sales.load(withdraw=[2]).success
    assert sales.rows() == [(1, 1, 5)]
    assert sales.load(withdraw=[2, 3]).success
    sales.deliver((2, 1, 6), name="sales-2.csv")
    assert sales.load((3, 1, 7), name="sales-3.csv").success
    assert sales.rows() == [(1, 1, 5), (2, 1, 6), (3, 1, 7), (4, 1, 8)]


@slow
def test_restore_from_before_a_new_start_needs_another_where_there_is_no_archive(sales):
    keep_no_files(sales)
    sales.load((1, 1, 5))
    with undone_by_a_restore(sales):
        sales.execute_sql("DROP TABLE shop.sales")
        assert "again, deliver all its files" in failure_of(sales.load((2, 1, 6)))
        assert sales.load(full_refresh=True).success
        assert sales.rows() == [(2, 1, 6)]

    assert "again, drop the table, deliver all its files" in failure_of(sales.load())
    sales.execute_sql("DROP TABLE shop.sales")
    assert sales.load((2, 1, 6), name="sales-2.csv", full_refresh=True).success
    assert sales.rows() == [(2, 1, 6)]


@slow
def test_restore_keeps_a_correction_withdrawn(sales):
    sales.declare({"sink": {"options": {"redelivery": "replace"}}})
    sales.load((1, 1, 5), name="sales.csv"), sales.load((1, 1, 6), name="sales.csv")
    with undone_by_a_restore(sales):
        sales.load(withdraw=[2])

    assert "replaced or restored" in failure_of(sales.load())
    assert (sales.load(full_refresh=True).success, sales.rows()) == (True, [(1, 1, 5)])


@slow
def test_restore_that_loses_only_a_repeated_file_stops_nothing(sales):
    sales.load((1, 1, 5), name="sales-1.csv")
    with undone_by_a_restore(sales):
        sales.load((1, 1, 5), name="sales-1.csv")

    assert sales.load((2, 1, 6)).success
    assert sales.rows() == [(1, 1, 5), (2, 1, 6)]


@slow
def test_database_restored_from_a_backup_is_not_green_under_a_new_instance(sales):
    sales.load((1, 1, 5))
    with undone_by_a_restore(sales):
        sales.load((2, 1, 6))

    assert "replaced or restored" in failure_of(sales.load((3, 1, 7)))
    assert sales.load(full_refresh=True).success
    assert sales.rows() == [(1, 1, 5), (2, 1, 6), (3, 1, 7)]


@pytest.fixture
def on_postgres(project, postgres, clock):
    return Sales(PostgresProject(project.root, postgres), "native", clock)


@pytest.mark.postgres
def test_reader_never_sees_a_row_of_a_refused_delivery(on_postgres):
    sales, seen, done = on_postgres, [], threading.Event()
    slow_check = "{% macro slow() %}SELECT count(*) FROM sl_this, pg_sleep(0.5) WHERE amount < 0{% endmacro %}"
    sales.project.write("metadata/expectations/slow.j2", slow_check)
    sales.declare(expectations=[{"expect": "slow()"}]).load((1, 1, 5))

    def read():
        while not done.is_set():
            seen.append(sales.rows())

    reader = threading.Thread(target=read)
    reader.start()
    result = sales.load((2, 1, 6), (3, 1, -1))
    done.set(), reader.join()
    assert (result.success, len(seen) > 3) == (False, True)
    assert all(rows == [(1, 1, 5)] for rows in seen)


@pytest.mark.postgres
@pytest.mark.parametrize("asset", ["shop.sales", "kpi.copy"])
def test_step_that_loses_its_connection_is_tried_again(on_postgres, asset, monkeypatch):
    sales = on_postgres
    # A sequence is not rolled back, so the first two attempts end their own connection.
    sales.execute_sql("CREATE SEQUENCE public.tries")
    cut = [
        "SELECT CASE WHEN nextval('public.tries') < 3 THEN pg_terminate_backend(pg_backend_pid()) END"
    ]
    sales.declare(postsql=cut * (asset == "shop.sales"))
    sales.triggered(
        "kpi.copy", "SELECT * FROM shop.sales", postsql=cut * (asset == "kpi.copy"), **APPEND
    )
    monkeypatch.setattr(engine_step, "RETRY_DELAYS", (0.01, 0.02))
    sales.deliver((1, 1, 5))
    result = sales.materialize()
    waits = [line for line in sales.log_of(result).splitlines() if "Trying again in" in line]
    assert (result.success, len(waits), sales.rows("kpi.copy")) == (True, 2, [(1, 1, 5)])
