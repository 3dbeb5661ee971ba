import os
from datetime import datetime

import pytest

from starlake_dagster.orchestration import tags
from tests.orchestration.sales import Sales
from tests.orchestration.shop import APPEND, MACRO, NEW_ROWS
from tests.postgres.projects import PostgresProject


class Clock:
    def __init__(self):
        self.moment = None

    def set(self, text):
        """Take `20 10:05` for that time on 20 December 2026, in UTC."""
        self.moment = datetime.fromisoformat(f"2026-12-{text}+00:00")
        return self.moment


@pytest.fixture
def clock(monkeypatch):
    """The time that sensors and steps see."""
    clock = Clock()
    monkeypatch.setattr(tags, "now", lambda: clock.moment)
    return clock


@pytest.fixture
def shop(project, clock):
    """`k.log` appends the rows of each interval, and `k.n` counts them all."""
    project.application(dagRef={"load": "l", "transform": "t"})
    project.dag("l", runner="duckdb", pre_load_strategy="imported")
    project.dag("t", runner="duckdb", min_timedelta_between_runs=0)
    project.write("metadata/expectations/m.j2", MACRO)
    project.table("s.a", {"id": "int", "day": "string"}, expectations=[{"expect": "unique('id')"}])
    project.task("k.log", NEW_ROWS, writeStrategy=APPEND)
    project.task("k.n", "SELECT count(*) AS n FROM s.a")

    def deliver(day, name="a.csv"):
        """On the morning after a day of December, deliver one row whose id is that day."""
        file = project.write(f"incoming/s/{name}", f"id,day\n{day},2026-12-{day:02}\n")
        os.utime(file, (clock.set(f"{day + 1:02} 06:00").timestamp() - 600,) * 2)

    clock.set("01 00:00")
    project.deliver = deliver
    project.ids = lambda table: [
        row[0] for row in project.rows(f"SELECT id FROM {table} ORDER BY 1")
    ]
    return project


@pytest.fixture
def stamped(project):
    """`s.a` stamps its rows with the clock, and `k.log` appends those of each interval."""
    project.application(dagRef={"load": "l", "transform": "t"})
    project.dag("l", runner="duckdb", pre_load_strategy="imported")
    project.dag("t", runner="duckdb", min_timedelta_between_runs=0)
    stamp = {"name": "loaded_at", "type": "timestamp", "script": "current_timestamp"}
    project.table("s.a", attributes=[{"name": "id", "type": "int"}, stamp])
    since, until = "loaded_at >= {{sl_data_interval_start}}", "loaded_at < {{sl_data_interval_end}}"
    project.task("k.log", f"SELECT id FROM s.a WHERE {since} AND {until}", writeStrategy=APPEND)


@pytest.fixture
def sales(project, runner_name, clock, request):
    """A project with the load `shop.sales`, in DuckDB or in PostgreSQL."""
    if runner_name == "native":
        project = PostgresProject(project.root, request.getfixturevalue("postgres"))
    return Sales(project, runner_name, clock)
