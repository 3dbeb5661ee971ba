"""Transforms, on DuckDB and in place of other warehouses."""

import re
from datetime import date

import pytest

from tests.engine.driving import attributes, duckdb_only
from tests.projects import DUCKDB

ON_BOTH_DATABASES = True
APPEND = {"type": "APPEND"}
SNOWFLAKE = {"url": "jdbc:snowflake://127.0.0.1:9", "db": "DWH", "preActions": "ALTER SESSION"}


@pytest.fixture
def run(cli):
    def declare_and_run(name, sql, *flags, **keys):
        cli.project.task(name, sql, **keys)
        return cli("transform", "--name", name, *flags)

    return declare_and_run


def test_overwrite_may_read_its_own_table_and_a_failure_changes_nothing(run, project):
    run("mart.n", "SELECT 1 AS n; -- done")
    run("mart.n", "SELECT n + 1 AS n FROM mart.n")
    call = run("mart.n", "SELECT 9 AS n", presql=["DELETE FROM n"], postsql=["SELECT error('no')"])

    assert call.code == 1
    assert project.rows("FROM mart.n") == [(2,)]


def test_appended_columns_are_written_by_name(run, project):
    run("mart.t", "SELECT 1 AS a, 2 AS b", writeStrategy=APPEND)
    run("mart.t", "SELECT 4 AS B, 3 AS a", writeStrategy=APPEND)

    assert project.rows("FROM mart.t") == [(1, 2), (3, 4)]


def test_appended_table_changes_only_as_its_attributes_say(run, project):
    run("mart.t", "SELECT 1 AS a", writeStrategy=APPEND)
    assert "lacks: b" in run("mart.t", "SELECT 2 AS a, 3 AS b", writeStrategy=APPEND).err

    declared = {"writeStrategy": APPEND, "attributes": attributes(b="long")}
    run("mart.t", "SELECT 2 AS a, 3 AS b", **declared)
    assert project.rows("FROM mart.t") == [(1, None), (2, 3)]
    run("mart.t", "SELECT 4 AS b", "--truncate", "true", syncStrategy="ALL", **declared)
    assert project.rows("FROM mart.t") == [(4,)]


def test_view_gives_way_to_a_table_and_never_the_reverse(run, project):
    view = {"sink": {"materializedView": "VIEW"}}
    run("mart.t", "SELECT 1 AS n", **view)
    run("mart.t", "SELECT 2 AS n")

    assert "mart.t is a table" in run("mart.t", "SELECT 3 AS n", **view).err
    assert project.rows("FROM mart.t") == [(2,)]


def test_bare_names_mean_ctes_then_temporary_tables_then_the_projects(run, project):
    run("raw.seed", "SELECT 1 AS n")
    run("temp.other", "SELECT 20 AS n")
    project.task("raw.shadowed", "SELECT 0 AS n")
    sql = """WITH other AS (SELECT 10 AS n)
        SELECT 'é; ${x} seed', seed.n + other.n + s.n AS n FROM seed, other, shadowed AS s"""
    call = run("mart.t", sql, presql=["CREATE TEMP TABLE shadowed AS SELECT 100 AS n"])

    assert call.err == ""
    assert project.rows("FROM mart.t") == [("é; ${x} seed", 111)]


def test_ambiguous_bare_name_is_refused(run, project):
    project.task("a.seed", "SELECT 1")
    project.task("b.seed", "SELECT 2")

    assert "a.seed or b.seed" in run("mart.t", "SELECT * FROM seed").err


def test_refs_rewrite_the_names_that_are_read(run, project):
    ref = {"input": {"table": "old"}, "output": {"domain": "raw", "table": "seed"}}
    project.yaml("refs", refs=[ref])
    run("raw.seed", "SELECT 1 AS n")
    run("mart.t", "SELECT old.n FROM old")

    assert project.rows("FROM mart.t") == [(1,)]


@pytest.mark.parametrize(
    ("connection", "sql"),
    [
        ({"type": "jdbc", "options": SNOWFLAKE}, "SELECT IFF(n > 0, 'a', 'b') v FROM DWH.RAW.SEED"),
        (
            {"type": "bigquery"},
            'SELECT IF(SAFE_DIVIDE(n, 0) IS NULL, "a", "b") v FROM `p-1.raw.seed`',
        ),
        ({"type": "fs"}, 'SELECT nvl(NULL, "a") AS v FROM `raw`.`seed`'),
    ],
    ids=["snowflake", "bigquery", "spark"],
)
@duckdb_only
def test_other_warehouses_sql_and_expectations_run_on_the_local_file(
    run, cli, project, connection, sql
):
    project.application(connections={"db": connection})
    macro = "{% macro one() %}SELECT count(*) - 1 FROM SL_THIS{% endmacro %}"
    project.write("metadata/expectations/checks.j2", macro)
    run("raw.seed", "SELECT 1 AS n")
    call = run("mart.t", sql + ";\n-- end", expectations=[{"expect": "one()"}])

    assert (call.code, call.err) == (0, "")
    assert project.rows("FROM mart.t") == [("a",)]
    assert "stands in for" in call.out
    assert "stands in for" in cli.step("mart.t").result.metadata["stand_in"]


@duckdb_only
def test_script_runs_as_written_and_downloads_no_extension(run, project):
    script = """BEGIN; INSTALL nothing FROM 'a-local-folder';
        CREATE TABLE made AS SELECT $$a;b$$, current_setting('autoinstall_known_extensions');
        COMMIT;"""

    assert "INSTALL is skipped" in run("mart.t", script, parseSQL=False).err
    assert project.rows("FROM mart.made") == [("a;b", False)]
    assert "parseSQL: false" in run("mart.t", "DELETE FROM made").err


@duckdb_only
def test_connections_actions_and_the_memory_setting_apply(cli, project):
    options = DUCKDB["options"] | {"preActions": "SET VARIABLE v = 7"}
    project.application(connections={"db": DUCKDB | {"options": options}})
    project.task("mart.t", "SELECT getvariable('v'), current_setting('memory_limit')")
    cli.ok("transform", "--name", "mart.t", env={"SL_DAGSTER_DUCKDB_MEMORY_LIMIT": "512MiB"})

    assert project.rows("FROM mart.t") == [(7, "512.0 MiB")]


def test_macro_works_with_a_warning_and_pyspark_is_refused_by_name(run, cli, project):
    project.write("metadata/macros/m.j2", "{% macro twice(x) %}{{ x }} * 2{% endmacro %}")
    project.write("metadata/transform/mart/spark.py", "print()")

    assert "Starlake CLI would fail" in run("mart.t", "SELECT {{ twice(21) }} AS n").err
    assert project.rows("FROM mart.t") == [(42,)]
    assert "mart.spark is a PySpark task" in cli.fails("transform", "--name", "mart.spark")


def test_blocking_expectation_fails_the_command_unless_the_caller_checks(run, cli, project):
    project.write("metadata/expectations/c.j2", "{% macro bad() %}SELECT 1{% endmacro %}")

    warned = run("mart.t", "SELECT 1", expectations=[{"expect": "bad()", "failOnError": False}])
    assert (warned.code, "returned 1" in warned.err) == (0, True)
    assert run("mart.t", "SELECT 1", expectations=[{"expect": "bad()"}]).code == 1
    assert cli.ok("transform", "--name", "mart.t", env={"SL_DAGSTER_CHECKS": "1"}).err == ""


def test_command_with_no_interval_says_how_to_give_one(cli):
    cli.project.task("kpi.day", "SELECT CAST('{{sl_start_day}}' AS DATE) AS day")
    said = cli("transform", "--name", "kpi.day").err
    options = re.search(r"--options (\S+)\.", said)[1]

    cli.ok("transform", "--name", "kpi.day", "--options", options)
    assert cli.project.rows("FROM kpi.day") == [(date(2026, 6, 1),)]
