"""The example in examples/lakehouse: files in a bucket become checked tables in PostgreSQL."""

import time
from decimal import Decimal

import pytest

from tests.daemon import Deployment, failure_of, materialized, metadata_of
from tests.postgres.server import postgres, postgres_server  # noqa: F401
from tests.runners.support import need

pytestmark = pytest.mark.postgres

REVENUE = "SELECT city, orders, revenue FROM mart.revenue_by_city ORDER BY city"
DAY_1 = [("Lille", 1, Decimal("64")), ("Lyon", 1, Decimal("18.5")), ("Nantes", 1, Decimal("240"))]
DAY_2 = [("Lille", 2, Decimal("76")), ("Lyon", 2, Decimal("28")), ("Nantes", 2, Decimal("226"))]


class Lakehouse:
    def __init__(self, database, bucket, monkeypatch):
        self._demo = need("moto.server", "tests.lakehouse.demo")
        self.bucket, self.rows, self._name = bucket, database.rows, bucket.uri.removeprefix("s3://")
        for name, value in self._demo.project_variables(
            database, self._name, bucket.endpoint
        ).items():
            monkeypatch.setenv(name, value)
        self.deployment = Deployment(self._demo.PROJECT)

    def deliver(self, day):
        self._demo.deliver(self.bucket.client, self._name, day)
        return self.settle()

    def settle(self):
        """Run the sensors. They take a file once they have seen it twice."""
        time.sleep(1)  # Intervals are counted in whole seconds.
        return self.deployment.settle() + self.deployment.settle()


@pytest.fixture
def lakehouse(postgres, s3, monkeypatch):  # noqa: F811
    return Lakehouse(postgres, s3, monkeypatch)


def test_two_days_of_deliveries(lakehouse):
    loads, refresh = lakehouse.deliver("day-1")
    assert (failure_of(loads), failure_of(refresh)) == ("", "")
    assert metadata_of(loads, "shop.orders")["rows_rejected"] == 1
    assert lakehouse.rows(REVENUE) == DAY_1
    # PostgreSQL's xmin names the transaction that wrote a row.
    untouched = "SELECT xmin::text FROM mart.fact_orders WHERE order_id IN (101, 103)"
    first_written = lakehouse.rows(untouched)

    loads, refresh = lakehouse.deliver("day-2")
    assert (failure_of(loads), failure_of(refresh)) == ("", "")
    checks = [*loads.get_asset_check_evaluations(), *refresh.get_asset_check_evaluations()]
    assert [each.passed for each in checks] == [True] * 8
    assert lakehouse.rows(
        "SELECT customer_id, city, sl_end_ts IS NULL FROM shop.customers ORDER BY 1, updated_at"
    ) == [
        (1, "Lyon", False),
        (1, "Nantes", True),
        (2, "Nantes", True),
        (3, "Lille", True),
        (4, "Lyon", True),
    ]
    assert lakehouse.rows("SELECT order_id, customer_key FROM mart.fact_orders ORDER BY 1") == [
        (101, "1-1"),
        (102, "2-1"),
        (103, "3-1"),
        (104, "3-1"),
        (105, "1-2"),
        (106, "4-1"),
    ]
    assert lakehouse.rows(REVENUE) == DAY_2
    assert lakehouse.rows(untouched) == first_written
    folders = {
        key.rpartition("/")[0] for key in lakehouse.bucket.contents() if key.endswith(".csv")
    }
    assert folders == {"datasets/archive/shop"}

    rebuilt = lakehouse.deployment.materialize(tags={"starlake/full_refresh": "true"})
    assert (failure_of(rebuilt), lakehouse.rows(REVENUE)) == ("", DAY_2)


def test_order_of_an_unknown_customer_holds_the_revenue_until_the_customer_comes(lakehouse):
    lakehouse.deliver("day-1")
    landing = f"{lakehouse.bucket.uri}/landing/shop"
    lakehouse.bucket.put(
        f"{landing}/orders-early.csv",
        b"order_id,customer_id,ordered_at,amount\n200,9,2026-06-02 10:00:00,5\n",
    )
    _, refresh = lakehouse.settle()
    assert (refresh.success, materialized(refresh)) == (False, [])
    assert lakehouse.rows(REVENUE) == DAY_1

    lakehouse.bucket.put(
        f"{landing}/customers-late.csv",
        b"customer_id,segment,city,updated_at\n9,home,Pau,2026-06-03 09:00:00\n",
    )
    assert {result.success for result in lakehouse.settle()} == {True}
    assert lakehouse.rows(REVENUE) == [*DAY_1, ("Pau", 1, Decimal("5"))]
