"""What the tables of the state machine must hold. It is plain Python, and asks the product nothing.

Every project has the load `shop.sales`, whose amounts must be positive, and a few transforms.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

START = date(2026, 6, 1)
IN_INTERVAL = "day >= '{{sl_start_day}}' AND day < '{{sl_end_day}}'"
STAMPED_IN_INTERVAL = "loaded_at >= '{{sl_start_date}}' AND loaded_at < '{{sl_end_date}}'"
LABEL = "CAST('{{sl_start_day}}' AS DATE) AS day"
APPEND = {"writeStrategy": {"type": "APPEND"}}
# Those of the load, whose key is `id` and whose timestamp is `day`. Half of the projects append.
STRATEGIES = [*["APPEND"] * 3, "UPSERT_BY_KEY", "UPSERT_BY_KEY_AND_TIMESTAMP", "DELETE_THEN_INSERT"]


def keyed(kind, *key, **more):
    return {"writeStrategy": {"type": kind, "key": list(key), **more}}


class Sale(NamedTuple):
    id: int
    day: date
    amount: int


@dataclass
class Sales:
    """The deliveries that count, in their order, and the table that they make."""

    # One of STRATEGIES, and the table's `redelivery`.
    strategy: str
    redelivery: str | None
    # Each delivery that was accepted and not withdrawn, as its name and its rows.
    accepted: list = field(default_factory=list)

    @property
    def deliveries(self):
        return [self.accepted[place] for place in self._counting()]

    def deliver(self, name, rows):
        """Take in a good file. Return false if it must be refused for its name."""
        namesakes = [each for each in self.deliveries if each[0] == name]
        if (
            namesakes
            and self.redelivery != "add"
            and (self.strategy == "APPEND" or self.redelivery)
        ):
            if (name, rows) in namesakes:
                return True
            if self.redelivery != "replace" and len(namesakes) < len(self.deliveries):
                return False
        self.accepted.append((name, rows))
        return True

    def withdraw(self, place):
        """Forget one of `deliveries`, as if it had never come."""
        del self.accepted[self._counting()[place]]

    def _counting(self):
        """The places in `accepted` of those that no later one has replaced."""
        if self.redelivery != "replace":
            return range(len(self.accepted))
        return sorted({name: place for place, (name, _) in enumerate(self.accepted)}.values())

    def rows(self):
        table = []
        for _, rows in self.deliveries:
            if self.strategy == "DELETE_THEN_INSERT":
                table = [old for old in table if old.id not in {row.id for row in rows}]
            table += rows
        if self.strategy == "UPSERT_BY_KEY_AND_TIMESTAMP":
            table.sort(key=lambda row: row.day)
        is_unique = self.strategy.startswith("UPSERT")
        return list({row.id: row for row in table}.values()) if is_unique else table


def days_until(end):
    return [START + timedelta(days=n) for n in range((end - START).days)]


def totals(sales, end):
    sums = Counter()
    for sale in rows_of_days(sales, end):
        sums[sale.day] += sale.amount
    return list(sums.items())


def rows_of_days(sales, end):
    return [sale for sale in sales if START <= sale.day < end]


def running_totals(sales, end):
    return [(day, sum(s.amount for s in sales if s.day <= day)) for day in days_until(end)]


def two_day_counts(sales, end):
    return [(d, sum(0 <= (d - s.day).days <= 1 for s in sales)) for d in days_until(end)]


def last_day_by_parity(sales, end):
    found = {}
    for day in days_until(end):
        found |= {sale.amount % 2: day for sale in sales if sale.day == day}
    return list(found.items())


def every_row(sales, end):
    return list(sales)


class Transform(NamedTuple):
    """`{}` in its SQL is the table that it reads. Without `fresh_build`, it holds history."""

    sql: str
    keys: dict
    fresh_build: object = None
    is_nightly: bool = True
    reads: str | None = None


TRANSFORMS = {
    "copy": Transform("SELECT id, day, amount FROM {}", {}, every_row, False, "shop.sales"),
    "view": Transform(
        "SELECT id, day, amount FROM {}",
        {"sink": {"materializedView": "VIEW"}},
        every_row,
        False,
        "shop.sales",
    ),
    "totals": Transform(
        "SELECT day, sum(amount) AS amount FROM {} WHERE " + IN_INTERVAL + " GROUP BY day",
        keyed("DELETE_THEN_INSERT", "day"),
        totals,
    ),
    "below": Transform(
        "SELECT day, amount FROM {} WHERE " + IN_INTERVAL, APPEND, totals, True, "kpi.totals"
    ),
    "log": Transform("SELECT id, day, amount FROM {} WHERE " + IN_INTERVAL, APPEND, rows_of_days),
    "by_key": Transform(
        "SELECT id, day, amount FROM {} WHERE day = '{{sl_partition_key}}'",
        {"writeStrategy": {"type": "OVERWRITE_BY_PARTITION"}, "sink": {"partition": ["day"]}},
        rows_of_days,
    ),
    "running": Transform(
        f"SELECT {LABEL}, coalesce(sum(amount), 0) AS n FROM {{}} WHERE day < '{{{{sl_end_day}}}}'",
        keyed("DELETE_THEN_INSERT", "day"),
        running_totals,
    ),
    "two_days": Transform(
        f"SELECT {LABEL}, count(*) AS n FROM {{}} "
        "WHERE day >= CAST('{{sl_start_day}}' AS DATE) - 1 AND day < '{{sl_end_day}}'",
        APPEND,
        two_day_counts,
    ),
    "parity": Transform(
        "SELECT DISTINCT amount % 2 AS parity, day FROM {} WHERE " + IN_INTERVAL,
        keyed("UPSERT_BY_KEY", "parity"),
        last_day_by_parity,
    ),
    "stamped_log": Transform(
        "SELECT id, day, amount FROM {} WHERE " + STAMPED_IN_INTERVAL,
        APPEND,
        every_row,
        False,
        "shop.sales",
    ),
    "stamped_upsert": Transform(
        "SELECT id, day, amount FROM {} WHERE " + STAMPED_IN_INTERVAL,
        keyed("UPSERT_BY_KEY", "id"),
        every_row,
        False,
        "shop.sales",
    ),
    # One of each kind that holds history.
    "versions": Transform(
        "SELECT id, max(amount) AS amount, max(loaded_at) AS at FROM {} GROUP BY id",
        keyed("SCD2", "id", timestamp="at"),
        is_nightly=False,
        reads="shop.sales",
    ),
    "snapshot": Transform(f"SELECT {LABEL}, count(*) AS n FROM {{}}", APPEND),
    "kept": Transform("SELECT id, day FROM {} WHERE " + IN_INTERVAL, APPEND, reads="shop.stock"),
    "recent": Transform(
        "SELECT id, day FROM {} WHERE day < current_date", {}, None, False, "shop.sales"
    ),
    "below_clock": Transform(
        "SELECT id, day FROM {} WHERE " + IN_INTERVAL, APPEND, reads="kpi.recent"
    ),
    "outside": Transform("SELECT id, day FROM {} WHERE " + IN_INTERVAL, APPEND, reads="other.rows"),
}
HISTORY = {
    "versions": "id, amount",
    "snapshot": "*",
    "kept": "*",
    "below_clock": "*",
    "outside": "*",
}


class Shape(NamedTuple):
    """A project. Its nightly transforms read `copy` or `view` if it has one, and else the load."""

    transforms: tuple
    is_partitioned: bool = False
    strategy: str | None = None


SHAPES = [
    Shape(("totals", "below")),
    Shape(("copy", "totals")),
    Shape(("view", "log")),
    Shape(("copy", "running")),
    Shape(("log", "two_days"), is_partitioned=True),
    Shape(("by_key",), is_partitioned=True),
    Shape(("parity", "snapshot")),
    Shape(("stamped_log", "running"), strategy="APPEND"),
    Shape(("stamped_upsert", "versions"), strategy="UPSERT_BY_KEY"),
    Shape(("kept", "outside", "log")),
    Shape(("recent", "below_clock")),
]
