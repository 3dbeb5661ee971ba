"""The built-in engine against DuckDB alone: a large load, a small one, and many files."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import yaml

from benchmarks.measuring import Cost, Measure, cost_of, medians

COMMAND = Path(sys.executable).with_name("starlake-duckdb")
ROWS = 10_000_000
BAD_ROW_EVERY = 100_000
# Each column's type, and its value in row i.
COLUMNS = {
    "id": ("long", "i"),
    "customer": ("string", "'customer ' || (i * 7919 % 100000)"),
    "quantity": ("int", "i * 31 % 1000"),
    "price": ("double", "(i * 13 % 100000) / 100"),
    "due_on": ("date", "DATE '2020-01-01' + CAST(i % 2000 AS INTEGER)"),
    "ordered_at": ("timestamp", "TIMESTAMP '2020-01-01' + to_seconds(i * 7)"),
    "paid": ("boolean", "i % 3 = 0"),
}
BARE_LOAD = """
import duckdb, sys
with duckdb.connect(sys.argv[1]) as database:
    database.execute("SET enable_progress_bar = false")
    database.execute("CREATE TABLE orders AS FROM read_csv(?)", [sys.argv[2]])
"""


def measures() -> Iterator[Measure]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        _write_project(root)
        yield _large_load(root, has_bad_rows=False)
        yield _large_load(root, has_bad_rows=True)
        yield _small_load(root)
        yield _many_files(root)


def _large_load(root: Path, *, has_bad_rows: bool) -> Measure:
    file = _write_orders(root / "orders.csv", ROWS, has_bad_rows)

    def bare() -> Cost:
        (root / "bare.db").unlink(missing_ok=True)
        cost = cost_of([sys.executable, "-c", BARE_LOAD, root / "bare.db", file])
        with duckdb.connect(root / "bare.db", read_only=True) as database:
            if (stored := database.sql("SELECT count(*) FROM orders").fetchall()) != [(ROWS,)]:
                raise RuntimeError(f"read_csv stored {stored} rows.")
        return cost

    def ours() -> Cost:
        return _load(root, file, good_rows=ROWS - ROWS // BAD_ROW_EVERY * has_bad_rows)

    costs = medians({"ours": ours, "bare": bare}, rounds=3)
    name = "Load and validate 10 million CSV rows into DuckDB" + ", 100 of them bad" * has_bad_rows
    against = "`read_csv` into a table"
    return Measure(name, against, costs["ours"].seconds, costs["bare"].seconds, target=1.35)


def _small_load(root: Path) -> Measure:
    file = _write_orders(root / "orders-small.csv", 100)
    contenders = {
        "ours": lambda: _load(root, file, good_rows=100),
        "bare": lambda: cost_of([sys.executable, "-c", "import duckdb"]),
    }
    costs = medians(contenders, rounds=9)
    name, against = "`starlake-duckdb load` of 100 rows", "Starting Python and importing duckdb"
    return Measure(name, against, costs["ours"].seconds, costs["bare"].seconds, target=5)


def _many_files(root: Path, files: int = 500, rows: int = 20) -> Measure:
    header, *lines = _write_orders(root / "orders-whole.csv", files * rows).read_text().splitlines()
    (folder := root / "parts").mkdir()
    for number in range(files):
        part = [header, *lines[number * rows :][:rows]]
        (folder / f"orders-{number:03}.csv").write_text("\n".join(part) + "\n")
    contenders = {
        "many": lambda: _load(root, *folder.iterdir(), good_rows=files * rows),
        "one": lambda: _load(root, root / "orders-whole.csv", good_rows=files * rows),
    }
    many, one = (each.cpu_seconds for each in medians(contenders, rounds=3).values())
    name = f"Load {files} small files into one table, in processor time"
    return Measure(name, "One file with as many rows", many, one, target=5)


def _load(root: Path, *files: Path, good_rows: int) -> Cost:
    shutil.rmtree(root / "datasets", ignore_errors=True)
    (stage := root / "datasets/stage/shop").mkdir(parents=True)
    for file in files:
        os.link(file, stage / file.name)
    env = {"SL_ROOT": str(root), "SL_DAGSTER_DUCKDB_MEMORY_LIMIT": "1GB"}
    cost = cost_of([COMMAND, "load", "--domains", "shop", "--tables", "orders"], env)
    with duckdb.connect(root / "datasets/duckdb.db", read_only=True) as database:
        [(stored,)] = database.sql("SELECT count(*) FROM shop.orders").fetchall()
        rejected = database.sql("SELECT row_number FROM audit.dagster_rejected").fetchall()
    if stored != good_rows or any(row % BAD_ROW_EVERY for (row,) in rejected):
        raise RuntimeError(f"The load stored {stored} rows, and rejected {rejected}.")
    return cost


def _write_orders(file: Path, rows: int, has_bad_rows: bool = False) -> Path:
    """The bad rows lack a required value, which leaves the bare load its column types."""
    values = {name: value for name, (_, value) in COLUMNS.items()}
    if has_bad_rows:
        values["id"] = f"if((i + 1) % {BAD_ROW_EVERY} = 0, NULL, i)"
    select = ", ".join(f"{value} AS {name}" for name, value in values.items())
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.sql(f"SELECT {select} FROM range({rows}) AS t(i)").write_csv(str(file))
    return file


def _write_project(root: Path) -> None:
    url = "jdbc:duckdb:{{SL_ROOT}}/datasets/duckdb.db"
    connections = {"db": {"type": "jdbc", "options": {"url": url}}}
    attributes = [
        {"name": name, "type": kind, "required": True} for name, (kind, _) in COLUMNS.items()
    ]
    table = {"name": "orders", "pattern": "orders.*", "attributes": attributes}
    documents = {
        "application": {"application": {"connectionRef": "db", "connections": connections}},
        "load/shop/orders": {"table": table | {"metadata": {"separator": ","}}},
    }
    for name, document in documents.items():
        path = root / f"metadata/{name}.sl.yml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({"version": 1, **document}))
