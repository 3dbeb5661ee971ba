"""Incremental tables: a backfill against SQLMesh, and what a quiet night reads of its source."""

import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import duckdb

from benchmarks.measuring import Cost, Measure, cost_of, medians
from tests.postgres.projects import PostgresProject
from tests.postgres.server import PostgresServer, running_server
from tests.projects import ProjectFolder

BIN = Path(sys.executable).parent
SQLMESH = Path(__file__).parent.parent / ".venvs/sqlmesh/bin/sqlmesh"
FIRST_DAY, DAYS, ROWS_A_DAY = date(2020, 1, 1), 60, 100
QUERY = "SELECT day, count(*) AS n, sum(amount) AS amount FROM shop.sales WHERE {} GROUP BY day"
IN_INTERVAL = "day >= '{{sl_start_day}}' AND day < '{{sl_end_day}}'"
SQLMESH_CONFIG = """
gateways: {local: {connection: {type: duckdb, database: warehouse.db}}}
default_gateway: local
model_defaults: {dialect: duckdb}
disable_anonymized_analytics: true
"""
SQLMESH_MODEL = """
MODEL (name kpi.daily, start '{first}', end '{last}',
  kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 1));
"""
ROWS_READ = """SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables
WHERE relname = 'sales'"""


def measures(sizes: list[int], rounds: int) -> Iterator[Measure]:
    yield backfill(rounds)
    with running_server() as server:
        long, short = (_rows_read_in_a_night(server, days) for days in (10 * DAYS, DAYS))
    name = f"Rows of an indexed source that a quiet night reads, after {10 * DAYS} days"
    yield Measure(name, f"The same after {DAYS} days", long, short, target=1, unit="rows")


def backfill(rounds: int) -> Measure:
    """Both build the days once, and are then timed while they build them again."""
    first, last = str(FIRST_DAY), str(_day(DAYS - 1))
    with tempfile.TemporaryDirectory() as folder:
        project, twin = ProjectFolder(Path(folder, "ours")), Path(folder, "twin")
        file = _write_project(project, DAYS)
        (twin / "models").mkdir(parents=True)
        (twin / "config.yaml").write_text(SQLMESH_CONFIG)
        model = SQLMESH_MODEL.format(first=first, last=last)
        (twin / "models/daily.sql").write_text(
            model + QUERY.format("day BETWEEN @start_date AND @end_date")
        )
        # SQLMesh may have an older DuckDB.
        old_format = {"storage_compatibility_version": "v1.0.0"}
        with duckdb.connect(twin / "warehouse.db", config=old_format) as database:
            database.execute(f"CREATE SCHEMA shop; CREATE TABLE shop.sales AS FROM '{file}'")
        run = [BIN / "starlake-dagster", "run", "--from", first, "--to", last]
        plan = [SQLMESH, "plan", "--auto-apply", "--no-prompts"]
        env = {"SL_DAGSTER_CACHE_DIR": f"{folder}/cache", "SQLMESH_HOME": f"{folder}/sqlmesh"}
        cost_of(run, env, project.root), cost_of(plan, env, twin)
        restate = ["--restate-model", "kpi.daily", "--start", first, "--end", last]

        def contend(argv: list[object], root: Path, database_file: str) -> Cost:
            """Raise every amount, so that the rows show whether each day was built again."""
            with duckdb.connect(root / database_file) as database:
                database.execute("UPDATE shop.sales SET amount = amount + 1")
            cost = cost_of(argv, env, root)
            with duckdb.connect(root / database_file) as database:
                stored = database.sql("FROM kpi.daily ORDER BY day").fetchall()
                if stored != database.sql(QUERY.format("true") + " ORDER BY day").fetchall():
                    raise RuntimeError(f"{argv[0]} left wrong rows.")
            return cost

        contenders = {
            "ours": lambda: contend([*run, "kpi.daily"], project.root, "datasets/duckdb.db"),
            "SQLMesh": lambda: contend([*plan, *restate], twin, "warehouse.db"),
        }
        seconds = [each.seconds for each in medians(contenders, rounds).values()]
    name = f"A backfill of {DAYS} days of one small table, as a whole command"
    return Measure(name, "SQLMesh restating them with `batch_size 1`", *seconds, target=1.5)


def _rows_read_in_a_night(server: PostgresServer, days: int) -> int:
    """Count what the transform of one new day reads of its source, less that day's own rows."""
    database = server.new_database()
    with tempfile.TemporaryDirectory() as folder:
        project, env = PostgresProject(folder, database), {"SL_ROOT": folder}
        _write_project(project, days)

        def transform(start: int, end: int) -> int:
            options = f"sl_start_date={_day(start)},sl_end_date={_day(end)}"
            cost_of(
                [BIN / "starlake-native", "transform", "--name", "kpi.daily", "--options", options],
                env,
            )
            time.sleep(1)  # The server counts a session's reads once it has ended.
            return database.rows(ROWS_READ)[0][0]

        cost_of([BIN / "starlake-native", "load"], env)
        database.rows("CREATE INDEX ON shop.sales (day); ANALYZE shop.sales")
        transform(0, days)
        _deliver(project, range(days, days + 1))
        cost_of([BIN / "starlake-native", "load"], env)
        time.sleep(1)
        before = database.rows(ROWS_READ)[0][0]
        read = transform(days, days + 1) - before
        if database.rows("SELECT count(*), sum(n) FROM kpi.daily") != [
            (days + 1, (days + 1) * ROWS_A_DAY)
        ]:
            raise RuntimeError("The night left wrong rows.")
    database.drop()
    return read - ROWS_A_DAY


def _write_project(project: ProjectFolder, days: int) -> Path:
    project.dag("nightly", runner="native", partitioned=True, start_date=str(FIRST_DAY))
    project.dag("load", runner="native")
    project.table("shop.sales", {"id": "long", "day": "date", "amount": "long"}, {"dagRef": "load"})
    by_day = {"type": "DELETE_THEN_INSERT", "key": ["day"]}
    sql = QUERY.format(IN_INTERVAL)
    project.task("kpi.daily", sql, schedule="daily", dagRef="nightly", writeStrategy=by_day)
    return _deliver(project, range(days))


def _deliver(project: ProjectFolder, days: range) -> Path:
    rows = (f"{n},{_day(day)},{n % 7}\n" for day in days for n in range(ROWS_A_DAY))
    name = f"datasets/stage/shop/sales-{days.start}.csv"
    return project.write(name, "id,day,amount\n" + "".join(rows))


def _day(number: int) -> date:
    return FIRST_DAY + timedelta(days=number)
