"""Exported loads and transforms give on fakesnow the tables that DuckDB gets."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.export.support import SNOWFLAKE_LOAD, SNOWFLAKE_TASK

pytestmark = pytest.mark.snowflake

KEYED = {"key": ["k"]}
TIMED = KEYED | {"timestamp": "t"}
STRATEGIES = {
    "append": {"type": "APPEND"},
    "overwrite": {"type": "OVERWRITE"},
    "upsert": {"type": "UPSERT_BY_KEY"} | KEYED,
    "upsert_newest": {"type": "UPSERT_BY_KEY", "on": "SOURCE_AND_TARGET"} | TIMED,
    "upsert_timed": {"type": "UPSERT_BY_KEY_AND_TIMESTAMP"} | TIMED,
    "replace": {"type": "DELETE_THEN_INSERT", "key": ["k", "t"]},
    "replace_newest": {"type": "DELETE_THEN_INSERT", "on": "SOURCE_AND_TARGET"} | TIMED,
    "partitions": {"type": "OVERWRITE_BY_PARTITION"},
    "history": {"type": "SCD2"} | TIMED,
}
BATCHES = ["k,v,t\n1,a,5\n2,b,5\n3,c,5\n9,z,1\n", "t,v,k\n6,A,1\n5,B,2\n4,C,3\n6,D,4\n1,z,9\n"]
BY_NAME = {"options": {"SNOWFLAKE_PARSE_HEADER": "true"}}
COLUMNS = {"k": "int", "v": "string", "t": "int"}


def duckdb_cli(project, *args):
    command = [Path(sys.executable).with_name("starlake-duckdb"), *args]
    subprocess.run(command, cwd=project.root, check=True, capture_output=True)


def batch(number, name):
    """Strategies that choose among rows of one key are given such rows."""
    return BATCHES[number] + ["1,y,7\n", "8,Y,1\n"][number] * name.endswith("newest")


def assert_same(snowflake, project, table):
    query = f"SELECT k, v, t FROM {table} ORDER BY k, t, v"
    if table.endswith("history"):
        query = f"SELECT k, v, t, sl_end_ts IS NULL FROM {table} ORDER BY k, t, v"
    assert snowflake.rows(query) == project.rows(query) != []


def test_loads_write_file_by_file_under_every_strategy(snowflake, project):
    project.application(dagRef={"load": "loads"})
    project.dag("loads", SNOWFLAKE_LOAD, sl_incoming_file_stage="@files/incoming")
    for name, strategy in STRATEGIES.items():
        metadata = {"writeStrategy": strategy, "sink": {"partition": ["t"]}} | BY_NAME
        project.table(f"raw.{name}", COLUMNS, metadata, pattern=rf"{name}-\d\.csv")
        for number in range(2):
            file, rows = f"raw/{name}-{number}.csv", batch(number, name)
            project.write(f"datasets/stage/{file}", rows, age=600 - number)
            snowflake.put({f"@files/incoming/{file}": rows})
    snowflake.deploy(project.root)
    snowflake.run("LOADS")
    duckdb_cli(project, "load")
    for name in STRATEGIES:
        assert_same(snowflake, project, f"raw.{name}")
    assert {path.rpartition("/")[0] for path in snowflake.put()} == {"@files/archive/raw"}
    assert snowflake.unparsable() == []


@pytest.mark.parametrize("columns", ["k, v, t", "*"])
def test_transforms_write_under_every_strategy(snowflake, project, columns):
    project.application(dagRef={"load": "loads", "transform": "tasks"})
    project.dag("loads", SNOWFLAKE_LOAD, sl_incoming_file_stage="files")
    project.dag("tasks", SNOWFLAKE_TASK, run_dependencies_first=True)
    for source in ("plain", "newest"):
        project.table(f"raw.{source}", COLUMNS, {"writeStrategy": {"type": "OVERWRITE"}} | BY_NAME)
    for name, strategy in STRATEGIES.items():
        sql = f"SELECT {columns} FROM {'newest' if name.endswith('newest') else 'plain'}"
        project.task(f"mart.{name}", sql, writeStrategy=strategy, sink={"partition": ["t"]})
    snowflake.deploy(project.root)
    for number in range(2):
        for source in ("plain", "newest"):
            project.write(f"datasets/stage/raw/{source}{number}.csv", batch(number, source))
            snowflake.put({f"@files/raw/{source}{number}.csv": batch(number, source)})
        snowflake.run("TASKS")
        duckdb_cli(project, "load")
        for name in STRATEGIES:
            duckdb_cli(project, "transform", "--name", f"mart.{name}")
    for name in STRATEGIES:
        assert_same(snowflake, project, f"mart.{name}")
