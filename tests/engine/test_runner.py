"""What `InProcessRunner` hands to Dagster."""

import struct

import duckdb
import pytest

from starlake_dagster.errors import ProjectError, RunError
from starlake_dagster.model.command import LoadSummary, TableReport
from starlake_dagster.runners.in_process import InProcessRunner
from tests.engine.driving import LOAD, Log, command

MACROS = """
{% macro above(n) %}SELECT count(*) FROM sl_this WHERE id > {{ n }};{% endmacro %}
{% macro each() %}SELECT 0 FROM items{% endmacro %}
{% macro broken() %}SELECT nothing FROM sl_this{% endmacro %}
"""


def test_load_reports_its_counts_its_table_and_each_expectation(cli, project):
    project.write("metadata/expectations/checks.j2", MACROS)
    cli.deliver("id,name\n1,\n2,b\nx,c\n")
    calls = ("Sizes.above(2)", "above(1)", "each()", "broken()", "unknown()")
    cli.declare(expectations=[{"expect": call, "failOnError": False} for call in calls])
    result = cli.step(preview_rows=1).result

    file = f"{project.root}/datasets/ingesting/shop/items.csv"
    assert result.load == LoadSummary((file,), read=3, accepted=2, rejected=1)
    columns = (("id", "INTEGER"), ("name", "VARCHAR"))
    assert result.table == TableReport("shop.items", 2, columns, (("1", None),))
    assert tuple(each.expect for each in result.expectations) == calls
    assert [each.passed for each in result.expectations] == [True, False, False, False, False]
    for each, word in zip(
        result.expectations, ["0", "1", "several", "nothing", "unknown"], strict=True
    ):
        assert word in each.detail


def test_load_with_no_file_says_so(cli, project):
    cli.declare()
    outcome = cli.step()

    assert (outcome.status, outcome.result.table) == ("skipped", None)


def test_table_that_a_cli_wrote_can_be_inspected(cli, project):
    project.write("metadata/expectations/checks.j2", MACROS)
    cli.declare()
    cli.load("id,name\n1,a\n")
    result = InProcessRunner().inspect(
        command(project, *LOAD, preview_rows=0, expectations=("above(0)",)), Log()
    )

    assert (result.table.row_count, result.table.preview) == (1, ())
    assert not result.expectations[0].passed


def test_secrets_reach_neither_errors_nor_previews(cli, project):
    env = {"API_TOKEN": "hunter2-hunter2"}
    project.task("mart.shown", "SELECT '{{API_TOKEN}}' AS t")
    project.task("mart.fails", "SELECT CAST('{{API_TOKEN}}' AS INTEGER)")

    shown = cli.step("mart.shown", env=env).result
    assert shown.table.preview == (("***",),)
    with pytest.raises(RunError, match=r"mart\.fails failed") as caught:
        cli.step("mart.fails", env=env)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_steps_of_a_session_share_no_state_and_the_file_is_free_after_it(project):
    project.task("mart.a", "SELECT 1 AS n", presql=["ATTACH ':memory:' AS side"])
    project.task("mart.b", "SELECT n + 1 AS n FROM a")
    runner = InProcessRunner()
    with runner.session():
        for name in ("mart.a", "mart.a", "mart.b", "mart.b"):
            runner.run(command(project, "transform", "--name", name), Log())

    assert project.rows("FROM mart.b") == [(2,)]


def test_database_keeps_the_storage_version_that_starlakes_driver_reads(cli, project):
    cli.declare()
    cli.load("id,name\n1,a\n")
    cli.load("id,name\n2,b\n")

    header = (project.root / "datasets/duckdb.db").read_bytes()[8:20]
    assert struct.unpack("<4sQ", header) == (b"DUCK", 64)
    [(tags,)] = project.rows("SELECT tags FROM duckdb_databases() WHERE NOT internal")
    assert tags["storage_version"] == "v1.0.0+"


def test_starlakes_own_audit_tables_are_left_alone(cli, project):
    with duckdb.connect(project.root / "datasets/duckdb.db") as database:
        database.execute("CREATE SCHEMA audit; CREATE TABLE audit.rejected AS SELECT 'theirs'")
    cli.declare()
    cli.load("id,name\n1,a\nx,b\n")

    assert project.rows("FROM audit.rejected") == [("theirs",)]
    assert len(cli.rejected()) == 1


def test_file_that_is_no_database_is_named_and_kept(cli, project):
    file = project.write("datasets/duckdb.db", "not a database" * 1000)
    project.task("mart.a", "SELECT 1")

    assert f"Cannot open {file}" in cli.fails("transform", "--name", "mart.a")
    assert file.read_text().startswith("not a database")


def test_native_runner_writes_a_duckdb_connections_file_and_refuses_other_kinds_by_name(project):
    project.task("mart.a", "SELECT 1")
    step = command(project, "transform", "--name", "mart.a")
    InProcessRunner("native").run(step, log := Log())
    assert "stands in" not in str(log)
    assert project.rows("FROM mart.a") == [(1,)]

    project.application(connections={"db": {"type": "bigquery"}})
    with pytest.raises(ProjectError, match="PostgreSQL, and the connection db is bigquery"):
        InProcessRunner("native").run(step, Log())
