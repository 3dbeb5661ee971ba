"""The advice that the manual gives in tables, with no commands to type, works when followed."""

import dagster as dg
import duckdb
import pytest

from tests.daemon import Deployment, failure_of, key

pytestmark = pytest.mark.manual

MACRO = "{% macro is_positive(c) %}SELECT count(*) FROM sl_this WHERE {{c}} <= 0{% endmacro %}"
COLUMNS = {"id": "int", "amount": "int"}


def declare_orders(project, strategy, *, blocking=True):
    project.table(
        "shop.orders",
        COLUMNS,
        {"writeStrategy": {"type": strategy, "key": ["id"]}},
        expectations=[{"expect": "is_positive('amount')", "failOnError": blocking}],
    )


def correct_the_delivery(project, dagster):
    project.write("incoming/shop/orders-2.csv", "id,amount\n2,7\n")
    assert dagster.materialize("shop.orders").success


def remove_the_file(project, dagster):
    (project.root / "datasets/ingesting/shop/orders-2.csv").unlink()


def publish_anyway(dagster):
    dagster.materialize("shop.orders", config={"shop.orders": {"ignore_failed_checks": True}})


def withdraw_what_was_published(project, dagster):
    publish_anyway(dagster)
    config = {"shop.orders": {"withdraw": ["orders-2.csv"]}}
    assert dagster.materialize("shop.orders", config=config).success


def correct_the_rows(project, dagster):
    publish_anyway(dagster)
    with duckdb.connect(project.root / "datasets/duckdb.db") as database:
        database.execute("UPDATE shop.orders SET amount = 7 WHERE id = 2")
    check = dg.AssetCheckKey(key("shop.orders"), "is_positive_amount")
    checks_alone = dagster.job("__ASSET_JOB").get_subset(
        asset_selection=set(), asset_check_selection={check}
    )
    assert checks_alone.execute_in_process(instance=dagster.instance).success


def let_the_check_warn(project, dagster):
    declare_orders(project, "APPEND", blocking=False)
    assert dagster.reload(project.root, runner="duckdb").materialize("shop.orders").success


@pytest.mark.parametrize(
    ("strategy", "repair", "total"),
    [
        ("UPSERT_BY_KEY", correct_the_delivery, 12),
        ("OVERWRITE", correct_the_delivery, 7),
        ("APPEND", correct_the_delivery, 12),
        ("APPEND", remove_the_file, 5),
        ("APPEND", withdraw_what_was_published, 5),
        ("APPEND", correct_the_rows, 12),
        ("APPEND", let_the_check_warn, -2),
    ],
)
def test_each_repair_of_a_failed_check_frees_what_was_held(project, strategy, repair, total):
    project.write("metadata/expectations/checks.j2", MACRO)
    declare_orders(project, strategy)
    project.task("kpi.total", "SELECT sum(amount) AS total FROM shop.orders")
    dagster = Deployment(project.root, runner="duckdb")
    project.write("incoming/shop/orders-1.csv", "id,amount\n1,5\n", age=900)
    assert dagster.materialize().success
    project.write("incoming/shop/orders-2.csv", "id,amount\n2,-7\n", age=800)
    assert not dagster.materialize().success

    repair(project, dagster)

    assert dagster.materialize().success
    assert project.rows("FROM kpi.total") == [(total,)]


@pytest.mark.parametrize(
    ("strategy", "declared", "rows"),
    [
        ("OVERWRITE", [], [(2, "x")]),
        (
            "APPEND",
            [{"name": "id", "type": "int"}, {"name": "note", "type": "string"}],
            [(1, None), (2, "x")],
        ),
        ("APPEND", [], None),
    ],
)
def test_transform_that_gets_a_new_column(project, strategy, declared, rows):
    project.task("kpi.notes", "SELECT 1 AS id", writeStrategy={"type": strategy})
    dagster = Deployment(project.root, runner="duckdb")
    assert dagster.materialize().success

    sql = "SELECT 2 AS id, 'x' AS note"
    project.task("kpi.notes", sql, writeStrategy={"type": strategy}, attributes=declared)
    result = dagster.reload(project.root, runner="duckdb").materialize()

    assert ("the query has columns that" in failure_of(result)) == (rows is None)
    assert project.rows("FROM kpi.notes ORDER BY id") == (rows or [(1,)])
