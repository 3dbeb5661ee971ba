"""The project's own SQL: where it is cut, and where its errors are said to be."""

import pytest

from starlake_dagster.sql.scripts import split_statements
from tests.engine.driving import Driver, duckdb_only
from tests.projects import ProjectFolder

ON_BOTH_DATABASES = True


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
@pytest.mark.parametrize(
    "statement",
    [
        "SELECT /* a /* b; */ c; */ 1",
        "SELECT ';', 'it''s;', \"a;b\", E'\\';', $$;$$, $tag$ $$; $tag$ -- ;\n, 2",
        "SELECT 'ends in \\'",
        "SHOW search_path",
    ],
)
def test_only_a_semicolon_between_statements_cuts(statement, dialect):
    script = f"/* ; /* ; */ */ {statement};;\n-- ;\nforce checkpoint; /* end */"
    found = [(each.sql, each.keyword) for each in split_statements(script, dialect)]

    assert found == [(statement, statement.split()[0]), ("force checkpoint", "CHECKPOINT")]


def test_nested_comment_that_holds_a_semicolon_is_a_comment(cli, project):
    project.task(
        "mart.t", "/* old /* DROP TABLE t; */ version; */\nSELECT 1 AS n; /* a /* b */ c; */"
    )
    cli.ok("transform", "--name", "mart.t")

    assert project.rows("FROM mart.t") == [(1,)]


@pytest.mark.parametrize(
    ("sql", "line"),
    [
        ("-- why\nSELECT 1;\nSELECT 1 AS a,\n  nothing AS b\nFROM (SELECT 1) AS one", 4),
        (
            "\n\n{% if true %}\n{% set n = 1 %}\n{% endif %}SELECT\n  {{ n }} +* 2 AS broken_sum,\n  3",
            6,
        ),
        ("SELECT *\nFROM (SELECT 1) AS one,\n  mart.nowhere", 3),
    ],
    ids=["column", "syntax after a template", "table"],
)
def test_error_names_the_sql_file_and_the_line(cli, project, sql, line):
    project.task("mart.t", sql)

    assert f"metadata/transform/mart/t.sql:{line}: " in cli.fails("transform", "--name", "mart.t")


@duckdb_only
def test_error_is_located_in_translated_sql_and_in_a_hook(cli, project):
    project.application(connections={"db": {"type": "bigquery"}})
    project.task("mart.t", "SELECT 1 AS a,\n  2 AS b,\n  `nothing` AS c")
    assert "mart/t.sql:3: " in cli.fails("transform", "--name", "mart.t")

    project.task("mart.t", "SELECT 1", presql=["SELECT 2", "SELECT nothing"])
    assert "mart/t.sl.yml:7: " in cli.fails("transform", "--name", "mart.t")


@pytest.mark.parametrize("folder", ["back\\slash", 'a "quote" [1]*', "what?x=1"])
def test_project_folder_may_have_any_name_but_duckdbs_own_file_may_not(
    tmp_path, monkeypatch, capsys, folder
):
    project = ProjectFolder(tmp_path / folder)
    cli = Driver(project, monkeypatch, capsys)
    cli.declare()
    project.write("incoming/shop/items.csv", "id,name\r\n1,a\r\n")
    project.task("mart.t", "SELECT * FROM items")
    if '"' not in folder:
        assert "name a file elsewhere in the connection's url" in cli.fails(
            "transform", "--name", "mart.t"
        )
        elsewhere = {"type": "jdbc", "options": {"url": f"jdbc:duckdb:{tmp_path}/elsewhere.db"}}
        project.application(connections={"db": elsewhere})
    cli.ok("stage")
    cli.ok("load")
    cli.load("id,name\n2,b\n")
    cli.refresh()

    assert cli.step("mart.t").result.table.preview == (("1", "a"), ("2", "b"))
