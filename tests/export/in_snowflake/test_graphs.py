"""Exported graphs, parsed by sqlfluff and run around fakesnow."""

import pytest

from tests.export.dag_shapes import write_examples
from tests.export.scripts import built_statements
from tests.export.support import AWKWARD, SNOWFLAKE_TASK, verbatim
from tests.projects import DUCKDB, copy_example

pytestmark = pytest.mark.snowflake

INTERVAL = "SELECT '{{sl_start_date}}' AS since, {{sl_data_interval_end}} AS until"
APPEND = {"writeStrategy": {"type": "APPEND"}}


def test_the_parser_does_find_faults_inside_bodies(snowflake):
    assert snowflake.unparsable("EXECUTE IMMEDIATE $$\nBEGIN\n  SELEC 1 FROM;\nEND;\n$$;")


def test_the_example_parses_and_its_transforms_run(snowflake, tmp_path):
    root = copy_example(tmp_path)
    snowflake.deploy(root)
    files = {f"rides/{name}" for name in ("tariffs.csv", "trips-2026-06-03.csv")} | {
        "fleet/bikes.csv"
    }
    snowflake.put(
        {f"@starlake_incoming/{f}": (root / "sample-data" / f).read_text() for f in files}
    )
    for graph in ("LOAD_FLEET", "LOAD_RIDES", "REFRESH", "NIGHTLY"):
        snowflake.run(graph)
    assert snowflake.rows("SELECT closed_on, trips_so_far FROM kpi.daily_totals") == [
        ("2026-06-03", 8)
    ]
    assert snowflake.unparsable() == []


def test_dag_files_of_every_shape_parse(snowflake, project):
    assert write_examples(project, "snowflake") == 3
    snowflake.deploy(project.root)
    assert snowflake.unparsable() == []


@pytest.mark.parametrize("stage", [{}, {"stage_location": "@code/sl", "warehouse": "etl"}])
def test_a_tick_and_a_backfill_get_intervals_in_the_zone(snowflake, project, stage):
    project.dag("days", SNOWFLAKE_TASK, timezone="Europe/Paris", **stage)
    project.task("kpi.days", INTERVAL, dagRef="days", schedule="daily", **APPEND)
    snowflake.deploy(project.root)
    snowflake.run("DAYS", "2025-06-03 22:00:00 +0000")
    assert snowflake.backfill("DAYS", "2025-10-25", "2025-10-26") == "Intervals run: 2."
    assert snowflake.rows("SELECT * FROM kpi.days ORDER BY 1") == [
        ("2025-06-02T22:00:00+0000", "2025-06-03T22:00:00+0000"),
        ("2025-10-24T22:00:00+0000", "2025-10-25T22:00:00+0000"),
        ("2025-10-25T22:00:00+0000", "2025-10-26T23:00:00+0000"),
    ]
    assert snowflake.backfill("DAYS", "2990-01-01", "2990-01-09") == "Intervals run: 0."
    assert snowflake.unparsable() == []


def test_one_graph_triggers_another_and_a_load_with_no_file_does_not(snowflake, project, loads):
    for name in "abc":
        project.table(f"raw.{name}", metadata={"schedule": "daily"})
    options = {"dataset_triggering_strategy": "raw.a & (raw.b | raw.c)", "retries": 2}
    project.dag("marts", SNOWFLAKE_TASK, allow_overlapping_execution=True, **options)
    sql = f"{INTERVAL} FROM (SELECT count(*) AS n FROM raw.a, raw.b, raw.c) AS counted"
    project.task("mart.x", sql, dagRef="marts", **APPEND)
    snowflake.deploy(project.root)

    def due_after(table, day, *, landed=True):
        snowflake.put({f"@files/raw/{table}.csv": "id,name\n1,a\n"} if landed else {})
        snowflake.run(table.upper(), f"2026-06-0{day} 00:00:00 +0000")
        return snowflake.is_due("MARTS")

    assert not due_after("a", 1)
    assert not due_after("c", 1, landed=False)
    assert due_after("b", 1)
    snowflake.run("MARTS")
    assert [due_after("c", 2), due_after("a", 3)] == [False, True]
    snowflake.run("MARTS")
    assert snowflake.rows("SELECT * FROM mart.x ORDER BY 1") == [
        ("1970-01-01T00:00:00+0000", "2026-06-01T00:00:00+0000"),
        ("2026-06-01T00:00:00+0000", "2026-06-03T00:00:00+0000"),
    ]
    assert snowflake.unparsable() == []


def test_a_failed_load_keeps_its_file_and_fails_again(snowflake, project, loads):
    project.table("sales.sales")
    snowflake.deploy(project.root)
    snowflake.put({"@files/sales/sales.csv": "id,name\nx,a\n", "@files/sales/other.csv": ""})
    assert snowflake.attempt("SALES")
    assert snowflake.attempt("SALES")
    assert snowflake.put() == ["@files/ingesting/sales/sales/sales.csv", "@files/sales/other.csv"]
    assert snowflake.rows("SELECT * FROM sales.sales") == []


def test_numbers_are_read_in_their_locale(snowflake, project, loads):
    euros = {"name": "euros", "primitiveType": "double", "zone": "de_DE"}
    project.yaml("types/types", types=[euros])
    project.table("raw.t", {"id": "int", "v": "euros"}, {"separator": ";"})
    snowflake.deploy(project.root)
    snowflake.put({"@files/raw/t1.csv": "id;v\n1;1.200\n2;5,5\n3;1.000.000,25\n4;\n"})
    snowflake.run("T")
    snowflake.put({"@files/raw/t2.csv": "id;v\n5;1.5\n"})
    assert "not a de_DE number" in snowflake.attempt("T")
    stored = snowflake.rows("SELECT v FROM raw.t ORDER BY id")
    assert stored == [(1200,), (5.5,), (1_000_000.25,), (None,)]


def test_column_rules_apply_in_starlakes_order(snowflake, project, loads):
    project.yaml(
        "types/types", types=[{"name": "day", "primitiveType": "date", "pattern": "dd/MM/yyyy"}]
    )
    attributes = [
        {"name": "id", "type": "int", "rename": "n"},
        {"name": "name", "trim": "BOTH", "default": "nobody"},
        {"name": "born", "type": "day"},
        {"name": "card", "privacy": "HIDE10X"},
        {"name": "note", "ignore": True},
        {"name": "label", "script": "concat(note, '-', n)"},
    ]
    project.table("raw.t", metadata={"withHeader": False}, attributes=attributes, filter="n > 0")
    snowflake.deploy(project.root)
    snowflake.put({"@files/raw/t.csv": "1, Ada ,31/01/2000,42,x\n2,,,,y\n0,Zed,,,z\n"})
    snowflake.run("T")
    assert snowflake.rows("SELECT * FROM raw.t ORDER BY n") == [
        (1, "Ada", "2000-01-31", "XXXXXXXXXX", "x-1"),
        (2, "nobody", None, None, "y-2"),
    ]
    assert snowflake.unparsable() == []


def test_every_format_parses(snowflake, project, loads):
    cut = [{"name": "id", "type": "int", "position": {"first": 0, "last": 3}}]
    for form in ("JSON", "PARQUET", "POSITION", "XML"):
        metadata = {"format": form, "array": True, "options": {"SNOWFLAKE_COMPRESSION": "GZIP"}}
        project.table(f"raw.{form.lower()}_file", metadata=metadata, attributes=cut)
    snowflake.deploy(project.root)
    built = [each for script in snowflake.scripts for each in built_statements(script)]
    assert sum(each.startswith("COPY INTO") for each in built) == 4
    assert snowflake.unparsable(";\n".join(built) + ";") == []


def test_awkward_text_stays_text(snowflake, project):
    project.application(connections={"db": DUCKDB | {"_transpileDialect": "snowflake"}})
    literal = AWKWARD.replace("\\", "\\\\").replace("'", "''")
    dag = {"template": SNOWFLAKE_TASK, "comment": verbatim(AWKWARD)}
    project.yaml("dags/odd", dag=dag)
    sql = verbatim(f"SELECT '{literal}' AS said, $$a;b$$ AS quoted -- it's the end")
    project.task("mart.odd", sql, dagRef="odd", table="odd $$ t")
    snowflake.deploy(project.root)
    snowflake.run("ODD")
    assert snowflake.rows('''SELECT * FROM mart."odd $$ t"''') == [(AWKWARD, "a;b")]
    assert snowflake.unparsable() == []


def test_fields_of_a_struct_have_their_values_and_types(snowflake, project):
    fields = [{"name": "District"}, {"name": "altitude", "type": "int"}]
    project.table("raw.s", attributes=[{"name": "place", "type": "struct", "attributes": fields}])
    project.dag("d", SNOWFLAKE_TASK)
    project.task(
        "mart.x", "SELECT s.place.district, place.altitude + 1 AS up FROM raw.s AS s", dagRef="d"
    )
    snowflake.deploy(project.root)
    place = """PARSE_JSON('{"District": "Centre", "altitude": 4}')"""
    snowflake.rows(f"CREATE TABLE raw.s AS SELECT {place} AS place")
    snowflake.run("D")
    assert snowflake.rows("SELECT district, up FROM mart.x") == [("Centre", 5)]


def test_a_respelt_header_loses_no_column(snowflake, project, loads):
    project.table("raw.t")
    project.table("raw.u", metadata={"options": {"SKIP_HEADER": "2"}})
    snowflake.deploy(project.root)
    snowflake.put(
        {
            "@files/raw/t.csv": "id,full name\n1,Ada\n",
            "@files/raw/u.csv": "a,title\nid,name\n2,Bob\n",
        }
    )
    snowflake.run("T"), snowflake.run("U")
    assert snowflake.rows("SELECT * FROM raw.t UNION ALL SELECT * FROM raw.u") == [
        (1, "Ada"),
        (2, "Bob"),
    ]


def test_columns_in_another_order_fail_until_they_are_matched_by_name(snowflake, project, loads):
    project.table("raw.t", {"first": "string", "last": "string"})
    snowflake.deploy(project.root)
    snowflake.put({"@files/raw/t.csv": "Last,First\nByron,Ada\n"})
    assert "set SNOWFLAKE_PARSE_HEADER to true" in snowflake.attempt("T")
    assert snowflake.unparsable() == []
    by_name = {"options": {"SNOWFLAKE_PARSE_HEADER": "true"}}
    project.table("raw.t", {"first": "string", "last": "string"}, by_name)
    snowflake.deploy(project.root)
    snowflake.run("T")
    assert snowflake.rows("SELECT * FROM raw.t") == [("Ada", "Byron")]


def test_a_stream_outlasts_a_month_and_a_stale_one_is_renewed_with_its_update(
    snowflake, project, loads
):
    for name in "ab":
        project.table(f"raw.{name}", metadata={"schedule": "daily"})
    project.dag("marts", SNOWFLAKE_TASK, dataset_triggering_strategy="all")
    sql = f"{INTERVAL} FROM (SELECT count(*) AS n FROM raw.a, raw.b) AS counted"
    project.task("mart.x", sql, dagRef="marts", **APPEND)
    snowflake.deploy(project.root)

    def deliver(table, day):
        snowflake.put({f"@files/raw/{table}.csv": "id,name\n1,a\n"})
        snowflake.run(table.upper(), f"2026-06-0{day} 00:00:00 +0000")

    deliver("a", 5)
    snowflake.pass_days(31)
    assert snowflake.is_due("MARTS") is False
    snowflake.pass_days(91)
    deliver("b", 5)
    assert snowflake.is_due("MARTS") == "stale"
    snowflake.deploy(project.root)
    assert snowflake.is_due("MARTS") is True
    snowflake.run("MARTS")
    # Late data appends nothing twice.
    deliver("a", 4), deliver("b", 4)
    snowflake.run("MARTS")
    assert snowflake.rows("SELECT until FROM mart.x") == [("2026-06-05T00:00:00+0000",)]


def test_days_are_those_of_the_dags_zone(snowflake, project):
    project.dag("days", SNOWFLAKE_TASK, timezone="Europe/Paris")
    sql = "SELECT '{{sl_start_day}}' AS since, '{{sl_end_day}}' AS until"
    project.task("kpi.days", sql, dagRef="days", schedule="daily", **APPEND)
    snowflake.deploy(project.root)
    snowflake.run("DAYS", "2025-06-03 22:00:00 +0000")
    assert snowflake.rows("SELECT * FROM kpi.days") == [("2025-06-03", "2025-06-04")]
    assert snowflake.unparsable() == []


def test_offsets_count_and_a_value_must_match_its_types_pattern(snowflake, project, loads):
    project.yaml("types/types", types=[{"name": "code", "pattern": r"(?:[A-Z]\d)+"}])
    project.table("raw.t", {"code": "code", "seen": "iso_date_time"})
    snowflake.deploy(project.root)
    rows = "code,seen\nA1,2026-06-01T12:00:00+02:00\nB2,2026-06-01T12:00:00\n"
    snowflake.put({"@files/raw/t1.csv": rows, "@files/raw/t2.csv": rows.replace("B2", "B2b")})
    assert "not a valid code" in snowflake.attempt("T")
    assert snowflake.rows("SELECT code, HOUR(seen) FROM raw.t ORDER BY 1") == [
        ("A1", 10),
        ("B2", 12),
    ]
    assert snowflake.unparsable() == []
