"""A shop's sales in December 2026, and nightly tables on them, on either database."""

import os
from datetime import date

import duckdb

from tests.daemon import Deployment, failure_of
from tests.postgres.projects import PostgresProject

MACROS = """
{% macro positive(c) %}SELECT count(*) FROM sl_this WHERE {{ c }} <= 0{% endmacro %}
{% macro sums_to_zero(c) %}SELECT abs(sum({{ c }})) FROM sl_this{% endmacro %}
"""
POSITIVE = [{"expect": "positive('amount')"}]
COLUMNS = {"id": "int", "day": "date", "amount": "int"}
IN_INTERVAL = "day >= '{{sl_start_day}}' AND day < '{{sl_end_day}}'"
LABEL = "CAST('{{sl_start_day}}' AS DATE) AS day"
ROWS = f"SELECT id, day, amount FROM shop.sales WHERE {IN_INTERVAL}"
TOTALS = f"SELECT day, sum(amount) AS amount FROM shop.sales WHERE {IN_INTERVAL} GROUP BY day"
FULL_REFRESH = {"starlake/full_refresh": "true"}


def strategy(kind, *key, **more):
    return {"writeStrategy": {"type": kind, "key": list(key), **more}}


APPEND, BY_DAY = strategy("APPEND"), strategy("DELETE_THEN_INSERT", "day")


class Sales(Deployment):
    """`shop.sales` loads when files come. A row is `(id, day of December, amount)`."""

    def __init__(self, project, runner_name, clock):
        self.project, self.runner_name, self.clock, self.files = project, runner_name, clock, 0
        project.application(dagRef={"load": "load", "transform": "refresh"})
        project.dag("load", pre_load_strategy="imported", preview_rows=5)
        project.dag("refresh", min_timedelta_between_runs=0, preview_rows=5)
        project.dag("nightly", start_date="2026-12-01")
        project.write("metadata/expectations/m.j2", MACROS)
        project.table("shop.sales", COLUMNS)
        clock.set("01 09:00")
        super().__init__(project.root, runner=runner_name)

    def deploy(self):
        return self.reload(self.project.root, runner=self.runner_name)

    def declare(self, metadata=None, **keys):
        self.project.table("shop.sales", COLUMNS, metadata, **keys)
        return self.deploy()

    def nightly(self, name, sql, keys):
        self.project.task(name, sql, schedule="daily", dagRef="nightly", **keys)
        return self.deploy()

    def triggered(self, name, sql, **keys):
        self.project.task(name, sql, **keys)
        return self.deploy()

    def deliver(self, *rows, name=None):
        self.files += 1
        text = "".join(f"{id},2026-12-{day:02},{amount}\n" for id, day, amount in rows)
        name = name or f"sales-{self.files}.csv"
        file = self.project.write(f"incoming/shop/{name}", f"id,day,amount\n{text}")
        os.utime(file, (self.clock.moment.timestamp() - 600 + self.files,) * 2)

    def load(self, *rows, name=None, **config):
        if rows:
            self.deliver(*rows, name=name)
        return self.materialize("shop.sales", config={"shop.sales": config})

    def night(self, day):
        """Run the tick at the end of a day."""
        (request,) = self.schedule_tick("nightly_schedule", self.clock.set(f"{day + 1:02} 00:00"))
        return self.execute(request)

    def rows(self, table="shop.sales"):
        """A table's rows in order, with each date as its day of the month."""
        rows = self.project.rows(f"FROM {table} ORDER BY ALL")
        return [tuple(cell.day if isinstance(cell, date) else cell for cell in row) for row in rows]

    def execute_sql(self, sql):
        if isinstance(self.project, PostgresProject):
            self.project.rows(sql)
        else:
            with duckdb.connect(self.project.root / "datasets/duckdb.db") as database:
                database.execute(sql)

    def assert_fresh(self, table, expected):
        """The table holds these rows, and so does a build of it from nothing."""
        assert self.rows(table) == expected
        is_partitioned = self.spec(table).partitions_def
        arguments = {"partition_key": "2026-12-01"} if is_partitioned else {}
        result = self.materialize(table, config={table: {"full_refresh": True}}, **arguments)
        assert (failure_of(result), self.rows(table)) == ("", expected)
