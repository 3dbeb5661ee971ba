"""The native runner on a PostgreSQL server of its own: a large load, and a graph of 100 assets."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import yaml

from benchmarks.embedded import COLUMNS, ROWS
from benchmarks.loading import DBT_PYTHON
from benchmarks.measuring import Cost, Measure, cost_of, medians
from benchmarks.projects import write_dbt, write_starlake
from tests.postgres.projects import PostgresProject
from tests.postgres.server import (
    PASSWORD,
    USER,
    PostgresDatabase,
    PostgresServer,
    find_programs,
    running_server,
)

COMMAND = Path(sys.executable).with_name("starlake-native")
ASSETS = 100
PLAIN_TABLE = (
    "CREATE TABLE orders (id bigint, customer text, quantity bigint, price float8, "
    "due_on date, ordered_at timestamptz, paid boolean)"
)
# The run is in one process, which spares dbt the start of a second one.
DBT_RUN = """
import os, pathlib, time
import dagster as dg
from benchmarks.contender import dbt

defs = dbt()
with dg.instance_for_test() as instance:
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    start = time.perf_counter()
    result = dg.materialize(defs.assets, quiet, instance, defs.resources)
    pathlib.Path("seconds").write_text(str(time.perf_counter() - start))
    assert len(result.get_asset_materialization_events()) == int(os.environ["ASSETS"])
"""


def measures(sizes: list[int], rounds: int) -> Iterator[Measure]:
    with running_server() as server:
        yield from large_load(server, rounds)
        yield many_assets(server, rounds)
        yield few_assets(server, rounds)


def large_load(server: PostgresServer, rounds: int, rows: int = ROWS) -> Iterator[Measure]:
    def ours() -> Cost:
        with _empty_places(server) as (root, database):
            types = {name: kind for name, (kind, _) in COLUMNS.items()}
            PostgresProject(root, database).table("shop.orders", types)
            (stage := root / "datasets/stage/shop").mkdir(parents=True)
            os.link(file, stage / file.name)
            cost = cost_of([COMMAND, "load"], {"SL_ROOT": str(root)})
            if (stored := database.rows("SELECT count(*) FROM shop.orders")) != [(rows,)]:
                raise RuntimeError(f"The load stored {stored} rows.")
            return cost

    def plain() -> Cost:
        with _empty_places(server) as (_, database):
            url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{server.port}/{database.name}"
            database.rows(PLAIN_TABLE)
            copy = f"\\copy orders FROM '{file}' (FORMAT csv, HEADER)"
            cost = cost_of([find_programs() / "psql", "--no-psqlrc", url, "--command", copy])
            if (stored := database.rows("SELECT count(*) FROM orders")) != [(rows,)]:
                raise RuntimeError(f"COPY stored {stored} rows.")
            return cost

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "orders.csv")
        select = ", ".join(f"{value} AS {name}" for name, (_, value) in COLUMNS.items())
        with duckdb.connect() as local:
            local.execute("SET enable_progress_bar = false")
            local.sql(f"SELECT {select} FROM range({rows}) AS t(i)").write_csv(str(file))
        costs = medians({"ours": ours, "plain": plain}, rounds)
    name = "Load and validate 10 million CSV rows into PostgreSQL"
    yield Measure(name, "A plain `COPY`", costs["ours"].seconds, costs["plain"].seconds, 0.8)
    yield Measure(f"{name}: peak memory", "1 GB", costs["ours"].megabytes, 1024, 1, unit="MB")


def few_assets(server: PostgresServer, rounds: int) -> Measure:
    contenders = {name: partial(_our_run, server, 10, name) for name in ("our_job", "in_process")}
    default, in_process = (each.cpu_seconds for each in medians(contenders, rounds).values())
    name = "10 small steps on PostgreSQL with default settings, in processor time"
    return Measure(name, "The same run with `in_process`", default, in_process, target=1.5)


def _our_run(server: PostgresServer, assets: int, action: str) -> Cost:
    with _empty_places(server) as (root, database):
        write_starlake(root, assets, rows=20)
        PostgresProject(root, database, dagRef={"load": "load", "transform": "transform"})
        env = {"SL_DAGSTER_RUNNER": "native", "SL_DAGSTER_CACHE_DIR": str(root / "cache")}
        cost = _timed_run([sys.executable, "-m", "benchmarks.contender", action], root, env)
        _check_rows(database, assets)
        return cost


def _check_rows(database: PostgresDatabase, assets: int) -> None:
    """Every table of a generated project has the 20 rows of its first parent."""
    tables = database.rows(
        "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE tablename ~ '^t[0-9]+$'"
    )
    counts = [database.rows(f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables]
    if counts != [20] * assets:
        raise RuntimeError(f"The run left tables with {counts} rows.")


def many_assets(server: PostgresServer, rounds: int) -> Measure:
    ours = partial(_our_run, server, ASSETS, "our_job")

    def dbt() -> Cost:
        with _empty_places(server) as (root, database):
            write_dbt(root, ASSETS)
            write_starlake(twin := root / "twin", ASSETS, rows=20)
            for file in twin.glob("datasets/stage/*/*.csv"):
                shutil.copy(file, root / "seeds" / file.parent.name)
            target = {"type": "postgres", "host": "127.0.0.1", "port": server.port, "threads": 4}
            target |= {"user": USER, "password": PASSWORD, "dbname": database.name, "schema": "a"}
            profiles = {"twin": {"target": "t", "outputs": {"t": target}}}
            (root / "profiles.yml").write_text(yaml.safe_dump(profiles))
            cost = _timed_run([DBT_PYTHON, "-c", DBT_RUN], root, {"ASSETS": str(ASSETS)})
            _check_rows(database, ASSETS)
            return cost

    costs = medians({"ours": ours, "dbt": dbt}, rounds)
    name, against = f"Materialize {ASSETS} assets on PostgreSQL", "dagster-dbt with dbt-postgres"
    return Measure(name, against, costs["ours"].seconds, costs["dbt"].seconds, target=0.7)


@contextmanager
def _empty_places(server: PostgresServer) -> Iterator[tuple[Path, PostgresDatabase]]:
    database = server.new_database()
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder), database
    database.drop()


def _timed_run(argv: list[object], root: Path, env: dict[str, str]) -> Cost:
    """Run a contender in its project, and take the time that it noted for the run itself."""
    for file in root.rglob("*.sql"):
        # PostgreSQL rounds only numerics to a number of decimals.
        sql = file.read_text().replace("round(", "round((")
        file.write_text(sql.replace(", 2) AS value", ")::numeric, 2) AS value"))
    paths = {"SL_ROOT": str(root), "PYTHONPATH": str(Path(__file__).parent.parent)}
    cost = cost_of(argv, env | paths | {"DO_NOT_TRACK": "1"}, cwd=root)
    return cost._replace(seconds=float((root / "seconds").read_text()))
