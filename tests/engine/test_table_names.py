"""In a data branch, the project's SQL reads what it should and changes nothing in production."""

import pytest

from tests.engine.driving import duckdb_only

ON_BOTH_DATABASES = True
IN_BRANCH = {"SL_DATA_BRANCH": "pr7"}


@pytest.fixture
def built(cli, project):
    """Production has `base.n` with 1, `mart.t` with 1, and a log that no step owns."""
    project.task("base.n", "SELECT 1 AS n")
    project.task("mart.t", "SELECT n FROM base.n")
    for name in ("base.n", "mart.t"):
        cli.ok("transform", "--name", name)
    cli.execute(
        "CREATE SCHEMA ops; CREATE TABLE ops.log (n INT PRIMARY KEY, note TEXT DEFAULT 'x');"
        "INSERT INTO ops.log VALUES (0, 'old'); CREATE SEQUENCE ops.numbers"
    )
    yield
    assert project.rows("FROM base.n") == project.rows("FROM mart.t") == [(1,)]
    assert project.rows("FROM ops.log") == [(0, "old")]


def build(cli, name):
    return cli.ok("transform", "--name", name, env=IN_BRANCH)


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM n",
        'SELECT base.n.n FROM "base".n',
        "WITH n AS (SELECT * FROM BASE.N) SELECT * FROM n",
        "CREATE TEMP TABLE n AS SELECT * FROM base.n; UPDATE n SET n = n; SELECT * FROM n",
    ],
)
def test_table_is_read_from_production_until_the_branch_has_it(cli, project, sql):
    project.task("base.n", "SELECT 2 AS n")
    project.task("mart.t", sql)
    build(cli, "mart.t")
    assert project.rows("FROM mart__pr7.t") == [(1,)]

    build(cli, "base.n")
    build(cli, "mart.t")
    assert project.rows("FROM mart__pr7.t") == [(2,)]


@pytest.mark.usefixtures("built")
def test_hooks_change_a_copy_of_the_table_that_they_write(cli, project):
    upsert = "INSERT INTO ops.log (n) SELECT n FROM t ON CONFLICT (n) DO NOTHING"
    project.task(
        "mart.t",
        "SELECT 5 AS n",
        presql=["CREATE SCHEMA IF NOT EXISTS ops", "DELETE FROM mart.t WHERE n = 5"],
        postsql=[upsert, "UPDATE ops.log SET note = 'new' WHERE n = 0", "GRANT ALL ON t TO PUBLIC"],
        writeStrategy={"type": "APPEND"},
    )
    build(cli, "mart.t")

    assert project.rows("FROM ops__pr7.log ORDER BY ALL") == [(0, "new"), (5, "x")]
    assert project.rows("FROM mart__pr7.t") == [(5,)]


@pytest.mark.usefixtures("built")
def test_script_makes_its_table_in_the_branch(cli, project):
    script = "DROP TABLE mart.t; CREATE TABLE t AS SELECT 7 AS n; TRUNCATE ops.log"
    project.task("mart.t", f"{script}; CREATE INDEX by_n ON mart.t (n)", parseSQL=False)
    build(cli, "mart.t")

    assert (project.rows("FROM mart__pr7.t"), project.rows("FROM ops__pr7.log")) == ([(7,)], [])


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize(
    "hook",
    [
        "CALL ops.tidy()",
        "DROP SCHEMA ops CASCADE",
        "SET search_path = 'ops'",
        "SELECT nextval('ops.numbers')",
        "COPY ops.log TO 'log.csv'",
        "ALTER TABLE ops.log SET SCHEMA mart",
        "CREATE TABLE mart.child (n INT REFERENCES ops.log (n))",
        "DELETE FROM ops.log WHERE +* 1",
    ],
)
def test_sql_that_cannot_be_redirected_is_refused(cli, project, hook):
    project.task("mart.t", "SELECT 2 AS n", postsql=[hook])
    error = cli.fails("transform", "--name", "mart.t", env=IN_BRANCH)

    assert "mart/t.sl.yml:6: this SQL cannot run in the data branch pr7" in error


@duckdb_only
@pytest.mark.usefixtures("built")
def test_name_given_as_text_and_an_attached_database_are_not_written_or_misread(cli, project):
    project.task("mart.t", "FROM query_table('base.n')")
    build(cli, "mart.t")
    build(cli, "base.n")
    error = cli.fails("transform", "--name", "mart.t", env=IN_BRANCH)
    assert "passes the name of base.n to a function" in error

    url = "jdbc:duckdb:{{SL_ROOT}}/datasets/duckdb.db"
    options = {"url": url, "preActions": "ATTACH ':memory:' AS other; DELETE FROM ops.log"}
    project.application(connections={"db": {"type": "jdbc", "options": options}})
    project.task("mart.t", "FROM duckdb.base.n", postsql=["CREATE TABLE other.t (n INT)"])
    error = cli.fails("transform", "--name", "mart.t", env=IN_BRANCH)
    assert "it writes to the database other" in error


@pytest.mark.usefixtures("built")
def test_users_own_schema_is_never_taken_for_a_branch(cli, project):
    cli.execute("CREATE SCHEMA mart__pr7; CREATE TABLE mart__pr7.t AS SELECT 9 AS n")

    assert "no data branch made it" in cli.fails("transform", "--name", "mart.t", env=IN_BRANCH)
    assert project.rows("FROM mart__pr7.t") == [(9,)]


@pytest.mark.usefixtures("built")
def test_postgres_functions_sequences_and_default_privileges(cli, project, runner_name):
    if runner_name == "duckdb":
        pytest.skip("DuckDB has no procedures, serial columns or privileges")
    cli.execute(
        "CREATE FUNCTION ops.tidy() RETURNS int LANGUAGE sql AS 'DELETE FROM ops.log RETURNING 1';"
        "CREATE TABLE ops.runs (id serial, n int); INSERT INTO ops.runs (n) VALUES (1);"
        "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO PUBLIC"
    )
    project.task("mart.t", "SELECT ops.tidy() AS n")
    error = cli.fails("transform", "--name", "mart.t", env=IN_BRANCH)
    assert "tidy() is not declared STABLE" in error

    project.task("mart.t", "SELECT 2 AS n", postsql=["INSERT INTO ops.runs (n) VALUES (2)"])
    build(cli, "mart.t")
    assert project.rows("FROM ops__pr7.runs ORDER BY ALL") == [(1, 1), (2, 2)]
    assert project.rows("SELECT last_value FROM ops.runs_id_seq") == [(1,)]
    assert project.rows("SELECT has_schema_privilege('public', 'mart__pr7', 'USAGE')") == [(False,)]
