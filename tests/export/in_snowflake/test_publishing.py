"""An exported procedure publishes nothing that fails a check, and never guesses between rows."""

import pytest

from tests.export.support import SNOWFLAKE_TASK, export

pytestmark = pytest.mark.snowflake

CHECKS = """
{% macro is_unique(c) %}SELECT count(*) - count(DISTINCT {{c}}) FROM sl_this{% endmacro %}
{% macro sums_to_zero(c) %}SELECT sum({{c}}) FROM sl_this{% endmacro %}
"""
UNIQUE = [{"expect": "is_unique('id')"}]
ROWS = "SELECT * FROM raw.t ORDER BY 1, 2"
ANNOUNCED = 'SELECT count(*) FROM "STARLAKE_UPDATES$RAW__T"'
VERDICTS = "SELECT expectation, passed FROM starlake_expectations ORDER BY 1, 2"
SCD2 = {"writeStrategy": {"type": "SCD2", "key": ["id"], "timestamp": "t"}}


@pytest.fixture(autouse=True)
def macros(project, loads):
    project.write("metadata/expectations/checks.j2", CHECKS)
    project.dag("tasks", SNOWFLAKE_TASK)


def deliver(snowflake, **files):
    snowflake.put({f"@files/raw/{name}.csv": f"id,name\n{rows}\n" for name, rows in files.items()})
    return snowflake.attempt("T")


def test_check_that_only_warns_is_recorded(snowflake, project):
    project.table(
        "raw.t", expectations=[*UNIQUE, {"expect": "is_unique('name')", "failOnError": False}]
    )
    snowflake.deploy(project.root)
    assert deliver(snowflake, t1="1,a\n2,a") is None
    assert snowflake.rows(VERDICTS) == [("is_unique('id')", True), ("is_unique('name')", False)]
    assert snowflake.unparsable() == []


@pytest.mark.parametrize(("repair", "added"), [(None, []), ("id,name\n2,b\n", [(2, "b")])])
def test_refused_file_changes_nothing_until_it_is_repaired(snowflake, project, repair, added):
    presql = ["UPDATE raw.t SET name = name || '+'"]
    project.table("raw.t", expectations=UNIQUE, presql=presql)
    snowflake.deploy(project.root)
    message = deliver(snowflake, t1="1,a", t2="1,b")
    assert "is_unique(''id'') failed on raw.t. Nothing of that write was published" in message
    assert snowflake.attempt("T") == message
    assert (snowflake.rows(ROWS), snowflake.rows(ANNOUNCED)) == ([(1, "a")], [(0,)])
    assert snowflake.rows(VERDICTS) == [("is_unique('id')", False)] * 2

    snowflake.put({"@files/ingesting/raw/t/t2.csv": repair})
    snowflake.run("T"), snowflake.run("T")
    assert snowflake.rows(ROWS) == [(1, "a" + "+" * len(added)), *added]
    assert snowflake.rows(ANNOUNCED) == [(1,)]


def test_check_that_needs_two_files_passes_once_they_are_grouped(snowflake, project):
    project.table("raw.t", expectations=[{"expect": "sums_to_zero('id')"}])
    snowflake.deploy(project.root)
    assert "set grouped: true" in deliver(snowflake, t1="5,a", t2="-5,b")
    project.application(dagRef={"load": "loads"}, grouped=True)
    snowflake.deploy(project.root)
    snowflake.run("T")
    assert snowflake.rows(ROWS) == [(-5, "b"), (5, "a")]


def test_table_that_fails_already_is_repaired_in_parts(snowflake, project):
    replacing = {"writeStrategy": {"type": "DELETE_THEN_INSERT", "key": ["id"]}}
    project.table("raw.t", metadata=replacing)
    snowflake.deploy(project.root)
    deliver(snowflake, t1="1,a\n1,b\n2,c\n2,d")
    project.table("raw.t", metadata=replacing, expectations=UNIQUE)
    snowflake.deploy(project.root)
    assert "failed on raw.t" in deliver(snowflake, t2="1,a")
    assert snowflake.rows(ANNOUNCED) == [(1,)]
    assert deliver(snowflake, t3="2,c") is None
    assert (snowflake.rows(ROWS), snowflake.rows(ANNOUNCED)) == ([(1, "a"), (2, "c")], [(2,)])


def test_transform_that_breaks_its_check_keeps_its_old_rows(snowflake, project):
    project.table("raw.t")
    project.task("mart.x", "SELECT id FROM raw.t", dagRef="tasks", expectations=UNIQUE)
    snowflake.deploy(project.root)
    deliver(snowflake, t1="1,a"), snowflake.run("TASKS"), deliver(snowflake, t2="1,b")
    assert "Correct its inputs or its SQL" in snowflake.attempt("TASKS")
    assert snowflake.rows("SELECT * FROM mart.x") == [(1,)]

    snowflake.rows("UPDATE raw.t SET id = 2 WHERE name = 'b'"), snowflake.run("TASKS")
    assert snowflake.rows("SELECT * FROM mart.x ORDER BY 1") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("rows", "cause"), [("1,a\n1,b", "one id twice"), ("1,a\n,b", "NULL in the key (id)")]
)
def test_upsert_refuses_rows_that_it_cannot_tell_apart(snowflake, project, rows, cause):
    project.table("raw.t", metadata={"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}})
    snowflake.deploy(project.root)
    assert cause in deliver(snowflake, t1=rows)
    assert snowflake.rows(ROWS) == []

    snowflake.put({"@files/ingesting/raw/t/t1.csv": "id,name\n1,a\n1,a\n"}), snowflake.run("T")
    assert snowflake.rows(ROWS) == [(1, "a")]
    assert snowflake.unparsable() == []


def test_scd2_takes_a_correction_and_no_repetition_whatever_the_stamps(snowflake, project):
    project.table("raw.t", metadata={"writeStrategy": {"type": "OVERWRITE"}})
    stamped = "SELECT {}, 5 AS t, '{{{{sl_end_day}}}}' AS seen FROM raw.t"
    project.task("mart.x", stamped.format("*"), dagRef="tasks", schedule="daily", **SCD2)
    assert "Name each of the query's columns" in export(
        project.root, "--target", "snowflake", code=1
    ).said("error")
    project.task("mart.x", stamped.format("id, name"), dagRef="tasks", schedule="daily", **SCD2)
    snowflake.deploy(project.root)
    for day, name in enumerate("aaba", 1):
        deliver(snowflake, t=f"1,{name}")
        snowflake.run("TASKS", f"2026-06-0{day} 00:00:00 +0000")
    assert snowflake.rows("SELECT name, seen, sl_end_ts IS NULL FROM mart.x ORDER BY seen") == [
        ("a", "2026-06-01", False),
        ("b", "2026-06-03", False),
        ("a", "2026-06-04", True),
    ]
    assert snowflake.unparsable() == []
