"""`query` and `preview` show rows and write nothing. `diff` compares them."""

import json

import pytest

from tests.cli.running import run
from tests.engine.driving import Driver, duckdb_only

ON_BOTH_DATABASES = True


@pytest.fixture
def engine(project, runner_name, monkeypatch, capsys):
    project.dag("d", runner="native")
    project.application(dagRef={"load": "d", "transform": "d"})
    project.task("base.n", "SELECT * FROM (VALUES (1, 'a'), (2, NULL)) AS t (n, word)")
    monkeypatch.chdir(project.root)
    driver = Driver(project, monkeypatch, capsys, runner_name)
    driver.ok("transform", "--name", "base.n")
    return driver


def test_query_shows_a_table_or_json_and_says_when_it_stops_early(engine):
    assert run("query", "SELECT * FROM n ORDER BY n;").stdout == "n  word\n1  a\n2  NULL\n"
    first = run("query", "SELECT * FROM base.n ORDER BY n", "--limit", 1, "--json")
    assert json.loads(first.stdout) == [{"n": 1, "word": "a"}]
    assert "Only the first 1 row" in first.stderr
    assert run("query", "SELECT chr(27) || '%s' AS text").stdout == "text\n\\x1b%s\n"


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM base.n",
        "SELECT 1; DELETE FROM base.n",
        "WITH gone AS (DELETE FROM base.n RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM base.n",
        "SELECT nextval('base.numbers')",
        "COPY base.n TO 'out.csv'",
    ],
)
def test_query_cannot_write(engine, project, sql):
    engine.execute("CREATE SEQUENCE base.numbers")
    result = run("query", sql)

    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert len(project.rows("FROM base.n")) == 2
    assert not (project.root / "out.csv").exists()


def test_preview_runs_the_present_sql_with_its_temporary_tables_only(engine, project):
    presql = ["CREATE TEMP TABLE t AS SELECT n FROM base.n", "DELETE FROM t WHERE n = 1"]
    sql = "DELETE FROM base.n; SELECT n, '{{sl_start_date}}' AS since FROM t"
    project.task("mart.new", sql, presql=presql, postsql=["DELETE FROM base.n"])
    result = run("preview", "mart.new", "--from", "2026-06-02", "--json")

    assert json.loads(result.stdout) == [{"n": 2, "since": "2026-06-02T00:00:00+0000"}]
    assert "A DELETE before the query is not run" in result.stderr
    assert len(project.rows("FROM base.n")) == 2
    assert not project.rows("FROM information_schema.schemata WHERE schema_name = 'mart'")

    project.task("mart.new", "SELECT n,\n  nothing FROM base.n")
    assert "metadata/transform/mart/new.sql:2: " in run("preview", "mart.new").stderr


@duckdb_only
def test_rendered_sql_needs_no_database_and_shows_no_secret(project):
    project.application(connections={"db": {"type": "bigquery"}})
    project.yaml("env", env={"api_token": "dummy-secret-token"})
    project.task("mart.t", "SELECT {{ 1 + 1 }}, '{{api_token}}'")

    assert run("preview", "mart.t", "--sql", "--root", project.root).stdout == "SELECT 2, '***'\n"
    assert "own client" in run("preview", "mart.t", "--root", project.root).stderr


def diff_after(engine, old, new, **keys):
    for sql, env in ((old, {}), (new, {"SL_DATA_BRANCH": "pr7"})):
        engine.project.task("mart.t", sql, **keys)
        engine.ok("transform", "--name", "mart.t", env=env)
    (diff,) = json.loads(run("diff", "--branch", "pr7", "--json").stdout)
    return diff


def counts(diff):
    return tuple(diff[name] for name in ("table", "added", "removed", "changed", "unchanged"))


def test_diff_by_key_counts_rows_and_columns(engine):
    diff = diff_after(
        engine,
        "SELECT *, CAST('[1]' AS JSON) AS j FROM (VALUES (1, 1, 0), (2, 2, 0), (3, NULL, 0), (4, 4, 0)) AS t (id, n, old)",
        "SELECT id, CAST(n AS FLOAT8) AS n, CAST('[1]' AS JSON) AS j, 1 AS fresh FROM (VALUES (2, 2), (3, 3.5), (4, 4), (5, 5)) AS t (id, n)",
        primaryKey=["id"],
    )

    assert counts(diff) == ("mart.t", 1, 1, 1, 2)
    changes = [list(diff[f"columns_{kind}"]) for kind in ("added", "removed", "retyped", "changed")]
    assert changes == [["fresh"], ["old"], ["n"], ["n"]]
    assert "~ id=3: n NULL -> 3.5" in run("diff", "--branch", "pr7").stdout


@pytest.mark.parametrize(
    "keys", [{}, {"writeStrategy": {"type": "DELETE_THEN_INSERT", "key": ["w"]}}]
)
def test_diff_with_no_usable_key_compares_whole_rows_with_their_repeats(engine, keys):
    same = "'z'" if keys else "NULL"
    rows = "SELECT * FROM (VALUES ('a'), ('a'), ({}), {}) AS t (w)"
    diff = diff_after(
        engine, rows.format(same, "('a'), ('b')"), rows.format(same, "('```')"), **keys
    )

    assert counts(diff) == ("mart.t", 1, 2, 0, 3)
    comment = run("diff", "--branch", "pr7", "--markdown").stdout
    assert "| mart.t | 1 | 2 | 0 | 3 | whole rows |" in comment
    assert "+ w=```\n- w=a\n- w=b\n````" in comment


def test_branch_is_queried_listed_and_dropped_and_a_lookalike_schema_stays(engine, project):
    engine.execute("CREATE SCHEMA own__pr7; CREATE TABLE own__pr7.t AS SELECT 1 AS n")
    project.task("mart.t", "SELECT 7 AS n")
    engine.ok("transform", "--name", "mart.t", env={"SL_DATA_BRANCH": "pr7"})
    both = "SELECT t.n + max(n.n) AS n FROM mart.t, base.n GROUP BY t.n"

    assert run("query", both, "--branch", "PR7").stdout == "n\n9\n"
    assert "Production does not have this table" in run("diff", "--branch", "pr7").stdout
    assert json.loads(run("branches", "--json").stdout) == [{"branch": "pr7", "tables": ["mart.t"]}]
    assert "Did you mean pr7?" in run("branches", "--drop", "pr77").stderr
    assert run("branches", "--drop", "pr7").exit_code == 0
    left = "SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE '%pr7'"
    assert project.rows(left) == [("own__pr7",)]


@duckdb_only
@pytest.mark.parametrize("name", ["", "feature/x", "a__b"])
def test_bad_branch_name_never_means_production(engine, name):
    assert "cannot name a data branch" in run("run", "--branch", name).stderr
