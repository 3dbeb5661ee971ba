"""A delivery counts once, and can be corrected or taken out for good."""

import pytest
import yaml

from tests.daemon import failure_of, materialized, metadata_of
from tests.orchestration.sales import APPEND, POSITIVE, strategy

ON_BOTH_DATABASES = True
slow = pytest.mark.slow


def redelivery(meaning):
    return {"sink": {"options": {"redelivery": meaning}}}


def test_same_file_counts_once_and_a_sender_with_one_name_adds_rows(sales):
    sales.load((1, 1, 5), name="sales.csv")
    again = sales.load((1, 1, 5), name="sales.csv")
    assert (again.success, materialized(again)) == (True, [])
    listed = metadata_of(sales.load((2, 1, 6), name="sales.csv"), "shop.sales")["deliveries"]
    assert "| 2 | sales.csv | repeated |" in listed.replace("\\", "")
    assert sales.rows() == [(1, 1, 5), (2, 1, 6)]


@slow
@pytest.mark.parametrize(
    ("meaning", "rows"),
    [("replace", [(1, 1, 9), (2, 1, 6)]), ("add", [(1, 1, 5), (1, 1, 9), (1, 1, 9), (2, 1, 6)])],
)
def test_other_bytes_under_an_earlier_name_wait_for_their_meaning(sales, meaning, rows):
    sales.load((1, 1, 5)), sales.load((2, 1, 6))
    message = failure_of(sales.load((1, 1, 9), name="sales-1.csv"))
    assert ("redelivery: replace" in message, "redelivery: add" in message) == (True, True)
    assert sales.rows() == [(1, 1, 5), (2, 1, 6)]

    assert sales.declare(redelivery(meaning)).load().success
    assert sales.load((1, 1, 9), name="sales-1.csv").success
    sales.assert_fresh("shop.sales", rows)


@slow
@pytest.mark.parametrize(
    "keys",
    [
        APPEND,
        strategy("OVERWRITE"),
        strategy("UPSERT_BY_KEY", "id"),
        strategy("UPSERT_BY_KEY_AND_TIMESTAMP", "id", timestamp="day"),
        strategy("DELETE_THEN_INSERT", "id"),
        strategy("SCD2", "id", timestamp="day"),
        strategy("OVERWRITE_BY_PARTITION") | {"sink": {"partition": ["id"]}},
    ],
    ids=lambda keys: keys["writeStrategy"]["type"],
)
def test_withdrawn_delivery_is_as_if_it_had_never_come(sales, keys):
    rows = [(1, 1, 5), (2, 1, 6)]
    sales.declare(keys).load((1, 1, 5), (2, 1, 6))
    sales.load((1, 2, 50), (3, 2, 70))
    assert sales.load(withdraw=["sales-2.csv"]).success
    assert [row[:3] for row in sales.rows()] == rows

    sales.execute_sql("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")
    assert sales.load(full_refresh=True).success
    assert [row[:3] for row in sales.rows()] == rows


@slow
def test_delivery_of_a_reused_name_is_withdrawn_by_its_number(sales):
    sales.load((1, 1, 5), name="sales.csv"), sales.load((2, 1, 6), name="sales.csv")
    assert "yet are 2, 1" in failure_of(sales.load(withdraw=["sales.csv"]))
    assert "Did you mean sales.csv" in failure_of(sales.load(withdraw=["sale.csv"]))
    for _ in range(2):
        assert sales.load(withdraw=[2]).success
        assert sales.rows() == [(1, 1, 5)]
    assert sales.load(withdraw=["1"]).success
    assert sales.rows() == []


@slow
@pytest.mark.parametrize("amount", [6, 60], ids=["same bytes", "corrected"])
def test_file_can_come_again_in_the_run_that_withdraws_its_name(sales, amount):
    sales.load((1, 1, 5)), sales.load((2, 1, 6))
    assert sales.load((2, 1, amount), name="sales-2.csv", withdraw=[2]).success
    assert sales.rows() == [(1, 1, 5), (2, 1, amount)]


@slow
def test_file_that_waits_for_its_meaning_loads_once_its_namesake_is_withdrawn(sales):
    sales.load((1, 1, 5)), sales.load((2, 1, 6))
    assert "name of delivery 1" in failure_of(sales.load((1, 1, 9), name="sales-1.csv"))
    assert sales.load(withdraw=[1]).success
    assert sales.rows() == [(1, 1, 9), (2, 1, 6)]


@slow
def test_withdrawn_correction_gives_way_to_what_it_had_replaced(sales):
    sales.declare(redelivery("replace"))
    for amount in (5, 6, 7):
        sales.load((1, 1, amount), name="sales.csv")
    assert "yet are 3, 2, 1" in failure_of(sales.load(withdraw=["sales.csv"]))
    listed = sales.project.root / "datasets/archive/shop/.order/sales.json"
    before = listed.read_text()

    said = metadata_of(sales.load(withdraw=[3]), "shop.sales")["warnings"].replace("\\", "")
    assert ("withdraw: [2]" in said, sales.rows()) == (True, [(1, 1, 6)])
    listed.write_text(before)  # As if the run had been killed just after its commit.
    assert sales.load().success
    sales.execute_sql("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")
    assert (sales.load(full_refresh=True).success, sales.rows()) == (True, [(1, 1, 6)])
    assert (sales.load(withdraw=[2, 1]).success, sales.rows()) == (True, [])


@slow
def test_upsert_keeps_one_row_for_a_key_in_a_file_with_no_version_too(sales):
    sales.declare(strategy("UPSERT_BY_KEY", "id"))
    file = sales.project.root / "metadata/load/shop/sales.sl.yml"
    file.write_text(yaml.safe_dump({"table": yaml.safe_load(file.read_text())["table"]}))
    assert sales.deploy().load((1, 1, 5), (1, 1, 6)).success
    assert sales.rows() == [(1, 1, 6)]


@slow
def test_withdrawal_that_would_break_a_check_changes_nothing(sales):
    sales.declare(strategy("UPSERT_BY_KEY", "id"), expectations=POSITIVE).deliver((1, 1, -5))
    assert sales.load((1, 1, 5)).success
    assert "is left as it was" in failure_of(sales.load(withdraw=[2]))
    assert sales.load(withdraw=[1]).success
    assert sales.rows() == [(1, 1, 5)]


@slow
def test_rebuild_from_a_pruned_archive_is_refused_until_what_is_gone_is_withdrawn(sales):
    sales.load((1, 1, 5)), sales.load((2, 1, 6))
    sales.execute_sql("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")
    (sales.project.root / "datasets/archive/shop/sales-1.csv").unlink()
    assert "withdraw: [1]" in failure_of(sales.load(full_refresh=True))
    assert sales.load(withdraw=[1]).success
    assert sales.rows() == [(2, 1, 6)]


@slow
def test_table_whose_whole_archive_is_away_is_not_rebuilt_empty(sales):
    sales.load((1, 1, 5))
    sales.execute_sql("DROP TABLE shop.sales")
    file = sales.project.root / "datasets/archive/shop/sales-1.csv"
    away = file.rename(sales.project.root / "away")
    assert "Put back what is missing" in failure_of(sales.load(full_refresh=True))
    away.rename(file)
    assert (sales.load(full_refresh=True).success, sales.rows()) == (True, [(1, 1, 5)])


@slow
@pytest.mark.parametrize(("kind", "count"), [("OVERWRITE", 1), ("APPEND", 2)])
def test_transform_with_no_strategy_refuses_its_second_write(sales, kind, count):
    sales.project.write(
        "metadata/transform/kpi/copy.sql", "-- sl_start_date, now()\nSELECT * FROM shop.sales"
    )
    sales.deploy().load((1, 1, 5))
    assert sales.materialize("kpi.copy").success
    assert "OVERWRITE to replace them, or to APPEND" in failure_of(sales.materialize("kpi.copy"))
    sales.triggered("kpi.copy", "SELECT * FROM shop.sales", **strategy(kind)).materialize(
        "kpi.copy"
    )
    assert sales.rows("kpi.copy") == [(1, 1, 5)] * count
