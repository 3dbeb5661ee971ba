"""The journal of writes, and what a runner tells of tables without writing them."""

import hashlib

import pytest

from starlake_dagster.model.command import RejectedRow
from starlake_dagster.model.table_state import DatabaseBusy, TableQuery, TableState
from starlake_dagster.runners.in_process import InProcessRunner
from starlake_dagster.storage import Storage
from starlake_dagster.warehouse.duckdb.locks import write_lock
from tests.engine.driving import LOAD, Log, command, duckdb_only

ON_BOTH_DATABASES = True
FEW = "{% macro few(n) %}SELECT count(*) FROM sl_this WHERE id > {{ n }}{% endmacro %}"


def test_each_write_and_each_delivery_has_an_entry(cli, project):
    cli.declare()
    cli.load("id,name\n1,a\nx,b\n", "items-1.csv")
    cli.deliver("id,name\n2,b\n", "items-2.csv", age=20)
    cli.deliver("id,name\ny,c\n", "items-'3\\.csv", age=10)
    outcome = cli.step()

    assert cli.writes("writer", "created", "accepted", "rejected") == [
        ("load:shop.items", True, 1, 1),
        ("load:shop.items", False, 1, 0),
    ]
    assert cli.fates() == [
        ("items-1.csv", "loaded"),
        ("items-2.csv", "loaded"),
        ("items-'3\\.csv", "failed"),
    ]
    assert outcome.deliveries[1].content_hash == hashlib.sha256(b"id,name\n2,b\n").hexdigest()
    result = outcome.result
    assert (outcome.status, result.table.row_count) == ("refused", 2)
    assert (result.write_id,) == cli.writes("id")[-1]
    assert (result.load.accepted, result.load.rejected) == (1, 1)
    assert result.rejected_rows == (
        RejectedRow("items-'3\\.csv", 1, result.rejected_rows[0].reason, '{"id":"y","name":"c"}'),
    )


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("SELECT 1 AS n", {"sink": {"materializedView": "VIEW"}}),
        ("CREATE TABLE IF NOT EXISTS t (n INTEGER)", {"parseSQL": False}),
    ],
    ids=["view", "script"],
)
def test_transform_has_an_entry_unless_it_is_rolled_back(cli, project, sql, keys):
    project.task("mart.T", sql, **keys)
    written = cli.step("mart.t").result.write_id
    project.task("mart.T", sql, postsql=["SELECT nothing"], **keys)
    cli.fails("transform", "--name", "mart.T")

    step = command(project, "transform", "--name", "mart.T")
    runner = InProcessRunner(cli.runner_name)
    state, other = runner.states(
        step, [TableQuery("MART", "t"), TableQuery("mart", "other")], Log()
    )
    assert cli.writes("id", "writer") == [(written, "transform:mart.T")]
    assert (state, other) == (TableState(True, written), TableState(False))
    assert runner.inspect(step, Log()).write_id == written


def test_only_the_first_hundred_rejected_rows_are_given(cli):
    cli.declare()
    cli.deliver("id,name\n1,a\n" + "x,b\n" * 150)
    result = cli.step().result

    assert [row.row_number for row in result.rejected_rows] == list(range(2, 102))
    assert result.load.rejected == 150


def test_load_with_no_file_adds_columns_and_checks_the_table_but_creates_nothing(cli, project):
    project.write("metadata/expectations/checks.j2", FEW)
    checks = [{"expect": call, "failOnError": False} for call in ("few(0)", "few(1)")]
    cli.declare(expectations=checks)
    outcome, step = cli.step(), command(project, *LOAD, expectations=("few(0)",))
    assert (outcome.status, outcome.result.table, cli.has_table()) == ("skipped", None, False)
    assert not InProcessRunner(cli.runner_name).inspect(step, Log()).expectations[0].passed
    assert not list(project.root.glob("datasets/duckdb*"))

    cli.load("id,name\n1,a\n")
    cli.declare({"id": "int", "name": "string", "colour": "string"}, expectations=checks)
    result = cli.step().result
    assert [name for name, _ in result.table.columns] == ["id", "name", "colour"]
    assert [each.passed for each in result.expectations] == [False, True]
    assert result.expectations[1].query.endswith('"shop"."items" WHERE id > 1')
    assert cli.writes("id")[-1] == (result.write_id,)


@duckdb_only
def test_sensor_is_told_of_a_busy_database_and_instances_share_a_session(cli, project):
    cli.declare()
    cli.load("id,name\n1,a\n")
    file, asked = project.root / "datasets/duckdb.db", [TableQuery("shop", "items")]
    step = command(project, *LOAD, database_file=file)
    with write_lock(file, Log()), pytest.raises(DatabaseBusy):
        InProcessRunner().states(step, asked, Log(), wait=False)

    with InProcessRunner().session():
        cli.step(storage=Storage())
        assert InProcessRunner().states(step, asked, Log(), wait=False)[0].exists
