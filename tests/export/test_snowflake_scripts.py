"""What an exported Snowflake script says, read without fakesnow or sqlfluff."""

import itertools
import re
from datetime import date, datetime, timedelta, timezone
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from starlake_dagster import build_definitions
from starlake_dagster.export.snowflake.handlers import backfill_days, interval_at
from starlake_dagster.export.snowflake.loads import stage_pattern
from starlake_dagster.export.snowflake.schedules import schedule_of
from starlake_dagster.export.snowflake.scripting import CannotExport, block, run
from starlake_dagster.export.snowflake.shape import with_relays
from starlake_dagster.planning.graph.walks import reachable
from tests.export.scripts import built_statements, split, tasks_in
from tests.export.support import SNOWFLAKE_LOAD, SNOWFLAKE_TASK, export
from tests.projects import DUCKDB, copy_example


def nested(field):
    inner = {"name": "b", "type": "struct", "attributes": [field]}
    return {"name": "a", "type": "struct", "attributes": [inner]}


@pytest.fixture
def script(project):
    def exporting(sql="SELECT 1 AS n", code=0, dialect="snowflake", options=None, **task):
        project.application(connections={"db": DUCKDB | {"_transpileDialect": dialect}})
        project.table("shop.orders")
        project.task("mart.x", sql, dagRef="d", **task)
        project.dag("d", SNOWFLAKE_TASK, **options or {})
        done = export(project.root, code=code)
        return done.said("error") if code else done.text("d.sql")

    return exporting


def test_the_edges_are_dagsters(tmp_path):
    root = copy_example(tmp_path)
    done = export(root, "--target", "snowflake")
    specs = [spec for asset in build_definitions(root).assets for spec in asset.specs]

    def label(key):
        return "_".join(key.path).upper()

    wanted = {(label(dep.asset_key), label(spec.key)) for spec in specs for dep in spec.deps}
    linked, awaited, homes = set(), set(), {}
    for file in done.files:
        for task, parents in tasks_in(done.text(file)).items():
            tables = [re.sub(r".*\$(LOAD_)?|_TASK$", "", each) for each in (task, *parents)]
            homes[tables[0]] = file
            linked |= {(p, tables[0]) for p in tables[1:] if "_TASK" in task and p != "START"}
        streams = re.findall(r"""HAS_DATA\('".*?\$ON\$(\w+)"'\)""", done.text(file))
        awaited |= {(stream.replace("__", "_"), file) for stream in streams}
    assert linked == {(up, down) for up, down in wanted if homes[up] == homes[down]} != set()
    # A graph with a cron waits for its tick, as its job does on Dagster.
    crossing = {(up, homes[down]) for up, down in wanted - linked}
    assert awaited == {pair for pair in crossing if pair[1] != "nightly.sql"} != set()


def test_a_script_suspends_first_creates_parents_first_and_resumes_the_root_last(script):
    options = {"warehouse": "etl", "retries": 3, "timezone": "Europe/Paris"}
    text = script(schedule="0 6 * * *", options=options | {"allow_overlapping_execution": True})
    on_tasks = [each for each in split(text) if " TASK " in each[:25]]
    assert on_tasks[0] == 'ALTER TASK IF EXISTS "D" SUSPEND'
    assert on_tasks[-1] == 'ALTER TASK "D" RESUME'
    assert list(tasks_in(text)) == ["D", "D$START", "D$MART_X_TASK", "D$END"]
    assert text.count('WAREHOUSE = "ETL"') == text.count(" RESUME;") == 4
    assert "SCHEDULE = 'USING CRON 0 6 * * * Europe/Paris'" in on_tasks[1]
    assert "TASK_AUTO_RETRY_ATTEMPTS = 3" in on_tasks[1]
    assert "OVERLAP_POLICY = ALLOW_CHILD_OVERLAP" in on_tasks[1]
    creations = (each for each in split(text) if each.startswith("CREATE"))
    assert all(re.match(r"CREATE (OR REPLACE|\w+ IF NOT EXISTS) ", each) for each in creations)


def test_a_triggered_root_has_a_gap_and_one_with_no_trigger_is_not_resumed(script):
    triggered = script("SELECT * FROM shop.orders", options={"min_timedelta_between_runs": 0})
    assert "USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS = 10\n" in triggered
    assert "TARGET_COMPLETION_INTERVAL" in triggered
    assert 'ALTER TASK "D" RESUME' not in script()


def test_packages_and_the_stage_serve_the_python_procedures(script):
    options = {"stage_location": "@db.s.code/py", "packages": "requests,croniter==6.0.0"}
    text = script(schedule="daily", options=options)
    assert "('snowflake-snowpark-python', 'tzdata', 'requests', 'croniter==6.0.0')" in text
    assert text.count("IMPORTS = ('@db.s.code/py/sl_d.py')") == 2


@pytest.mark.parametrize(
    ("cron", "ours"),
    [("0 0 * * 7", "0 0 * * 0"), ("0 0 * * 5-7", "0 0 * * 0,5,6"), ("7 0 L * *", "7 0 L * *")],
)
def test_a_cron_is_spelt_snowflakes_way(cron, ours):
    assert schedule_of(cron, "UTC") == f"SCHEDULE = 'USING CRON {ours} UTC'"


def test_snowflake_sql_is_kept_but_for_its_table_names(script):
    sql = "with mine as (select 1 as id) /* why */ select o.id from orders o join mine using (id)"
    text = script(sql, presql=["create temp table tmp as select 1 as n; delete from tmp"])
    assert sql.replace("from orders", 'from "SHOP".orders') in text
    assert 'create temp table "MART".tmp as' in text
    assert 'delete from "MART".tmp;' in text


def test_another_dialect_is_translated(script):
    text = script("SELECT IF(`id` > 1, 'a', 'b') AS c FROM `shop.orders`", dialect="bigquery")
    assert """IFF("ID" > 1, 'a', 'b') AS c\nFROM "SHOP"."ORDERS\"""" in text


def test_variables_come_from_the_run_the_clock_or_the_dag_file(script):
    sql = "SELECT '{{sl_start_date}}' AS a, {{sl_year}} AS b, '{{region}}' AS c"
    text = script(sql, options={"sl_env_var": '{"region": "eu"}'})
    assert next(built_statements(text)).endswith("SELECT 'x' AS a, x AS b, 'eu' AS c")
    assert "variable region, which has no value" in script(sql, code=1)


def test_a_view_is_replaced_and_unparsed_sql_runs_as_written(script):
    assert 'CREATE OR REPLACE VIEW "MART"."X"' in script(sink={"materializedView": "VIEW"})
    text = script("UPDATE a.b SET n = 1; UPDATE a.c SET n = 2", parseSQL=False)
    assert "  UPDATE a.b SET n = 1;\n  UPDATE a.c SET n = 2;\n" in text


@pytest.mark.parametrize(
    ("stage", "table", "message"),
    [
        ("", {}, "sl_incoming_file_stage is missing"),
        ("@a; b", {}, "Write it as @stage"),
        ("@s", {"metadata": {"format": "KAFKA"}}, "its format is KAFKA"),
        ("@s", {"metadata": {"writeStrategy": {"types": {"APPEND": "true"}}}}, "file by file"),
        ("@s", {"attributes": [{"name": "a", "privacy": "INITIALS"}]}, "privacy of a"),
        ("@s", {"metadata": {"encoding": "cp850"}}, "cannot read the encoding cp850"),
        ("@s", {"metadata": {"format": "JSON", "encoding": "latin1"}}, "only in UTF-8"),
        ("@s", {"metadata": {"quote": "~"}}, "its quote is ~"),
        ("@s", {"attributes": [nested({"name": "c", "rename": "d"})]}, "inside a has a `rename`"),
        ("@s", {"attributes": [nested({"name": "c", "privacy": "MD5"})]}, "has a privacy rule"),
        ("@s", {"attributes": [nested({"name": "c", "ignore": True})]}, "inside a has `ignore`"),
        ("@s", {"columns": {"a": "strnig"}}, "Did you mean string?"),
        ("@s", {"expectations": [{"expect": "absent()"}]}, "absent"),
    ],
)
def test_a_load_that_snowflake_cannot_do_is_refused(project, stage, table, message):
    project.application(dagRef={"load": "d"})
    project.dag("d", SNOWFLAKE_LOAD, sl_incoming_file_stage=stage)
    project.table("shop.t", **table)
    done = export(project.root, code=1)
    assert message in done.said("error")
    assert done.files == []


def test_a_pattern_matches_a_files_name_and_not_its_folder():
    pattern = re.compile(stage_pattern(r"^sales[.-].*\.csv$"))
    paths = ["in/sales-1.csv", "in/sales.2.csv.gz", "in/sales-eu/other.csv", "in/resales-1.csv"]
    assert [bool(pattern.fullmatch(path)) for path in paths] == [True, True, False, False]


def test_relays_keep_a_wide_graph_within_the_limits_and_in_order():
    middle = [f"m{number}" for number in range(350)]
    wide = {"root": [], **{task: ["root"] for task in middle}, "a": middle, "b": middle[:101]}
    graph = with_relays(wide, "relay")
    children = [parent for parents in graph.values() for parent in parents]
    assert max(map(len, graph.values())) == max(map(children.count, graph)) == 100
    for task in ("a", "b", "m349"):
        assert reachable([task], graph.get) & set(wide) == reachable([task], wide.get)
    with pytest.raises(CannotExport, match="Snowflake allows 1,000"):
        with_relays({"root": [], **{f"t{number}": ["root"] for number in range(995)}}, "relay")


@given(st.text(st.sampled_from("$'\\\n\r;-a{"), max_size=12))
def test_a_statement_comes_out_of_its_block_as_it_went_in(text):
    statement = f"SELECT $${text}"
    script = f"EXECUTE IMMEDIATE {block(['sl_statement STRING'], run(statement))};"
    assert list(built_statements(script)) == [statement]


def test_a_graph_is_never_suspended_for_its_failures_unless_that_is_asked(script):
    assert script().count("SUSPEND_TASK_AFTER_NUM_FAILURES = 0\n") == 1
    assert "NUM_FAILURES = 5\n" in script(options={"suspend_task_after_num_failures": 5})


@pytest.mark.parametrize(
    ("written", "exported"),
    [
        ("s.place.district", "CAST(s.place:District AS STRING) AS district"),
        ("place.gps.lat + 1 AS n", "CAST(place:gps.lat AS DOUBLE) + 1 AS n"),
        ("(s.place).gps AS g", "s.place:gps AS g"),
        ('s."place"."zip code" AS z', 'CAST(s."PLACE":"zip code" AS STRING) AS z'),
        ("s.place.other AS o", "s.place:other AS o"),
        ("s.place AS p", "s.place AS p"),
    ],
)
def test_a_field_of_a_struct_is_reached_with_a_colon(script, project, written, exported):
    gps = {"name": "gps", "type": "struct", "attributes": [{"name": "lat", "type": "double"}]}
    fields = [{"name": "District"}, {"name": "zip code"}, gps]
    project.table(
        "fleet.stations", attributes=[{"name": "place", "type": "struct", "attributes": fields}]
    )
    for source in ("fleet.stations", "(SELECT * FROM fleet.stations)"):
        assert f"  {exported}\n" in script(f"SELECT {written} FROM {source} AS s", dialect="duckdb")


def test_a_column_after_its_schema_and_table_is_no_struct(script):
    assert "shop.orders.id\n" in script("SELECT shop.orders.id FROM shop.orders", dialect="duckdb")


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, "SKIP_HEADER = 1", "MATCH_BY"),
        ({"SNOWFLAKE_SKIP_HEADER": "3"}, "SKIP_HEADER = 3", "PARSE_HEADER"),
        ({"ENCODING": "ISO-8859-1"}, "ENCODING = 'ISO88591'", "UTF8"),
        ({"NULL_IF": "('NA', '')"}, "NULL_IF = ('NA', '')", "NULL_IF = ()"),
        ({"ENCODING": "cp1252"}, "ENCODING = 'WINDOWS1252'", "UTF8"),
        ({"ENCODING": "latin1"}, "ENCODING = 'ISO88591'", "UTF8"),
        ({"ENCODING": "US-ASCII"}, "ENCODING = 'UTF8'", "ASCII"),
        ({"skip_header": "2", "SNOWFLAKE_SKIP_HEADER": "3"}, "SKIP_HEADER = 2", "HEADER = 3"),
        ({"NULL_IF": "NA"}, "NULL_IF = ('NA')", "NULL_IF = ()"),
        ({"SNOWFLAKE_PARSE_HEADER": "true"}, "MATCH_BY_COLUMN_NAME", "SKIP_HEADER"),
    ],
)
def test_a_csv_file_is_copied_by_position_with_starlakes_options(project, options, present, absent):
    project.table("shop.t", metadata={"options": options})
    text = export(project.root, "--target", "snowflake").text("starlake_load_shop.sql")
    (copy,) = (each for each in built_statements(text) if each.startswith("COPY INTO"))
    assert (present in copy, absent in copy) == (True, False)


def test_a_separator_beyond_ascii_is_written_as_its_bytes(project):
    project.table("shop.t", metadata={"separator": "§"})
    text = export(project.root, "--target", "snowflake").text("starlake_load_shop.sql")
    (copy,) = (each for each in built_statements(text) if each.startswith("COPY INTO"))
    assert r"FIELD_DELIMITER = '\xC2\xA7'" in copy


@pytest.mark.parametrize("first_day", [date(2025, 3, 28), date(2025, 10, 24)])
@pytest.mark.parametrize(
    ("cron", "times"), [("0 2 * * *", ["02:00"]), ("30 1-2 * * *", ["01:30", "02:30"])]
)
def test_intervals_follow_on_when_the_clocks_change(cron, times, first_day):
    """Snowflake runs a task whenever the local clock shows its time: so never, or twice."""
    zone, midnight = (
        "Europe/Paris",
        datetime(*first_day.timetuple()[:3], tzinfo=ZoneInfo("Europe/Paris")),
    )
    moments = (midnight.astimezone(timezone.utc) + timedelta(minutes=30 * n) for n in range(48 * 5))
    runs = [each for each in moments if f"{each.astimezone(midnight.tzinfo):%H:%M}" in times]
    stamps = [f"{each:%Y-%m-%dT%H:%M:%S%z}" for each in runs]
    wanted = [f"{start}/{end}" for start, end in itertools.pairwise(stamps)]
    assert [interval_at(cron, zone, each.timestamp()) for each in runs[1:]] == wanted
    called = []
    session = SimpleNamespace(call=lambda _, *bounds: called.append("/".join(bounds)))
    backfill_days(session, cron, zone, ["step"], first_day, first_day + timedelta(days=4))
    assert called[:-1] == wanted


def test_waiting_for_an_input_that_outlasts_a_stream_is_reported(project):
    project.table("raw.a", metadata={"schedule": "daily"})
    project.table("raw.b", metadata={"schedule": "yearly"})
    project.task("mart.x", "SELECT 1 AS n FROM raw.a, raw.b", dagRef="d")
    project.dag("d", SNOWFLAKE_TASK, dataset_triggering_strategy="all")
    assert "waiting for raw.b may take over 90 days" in export(project.root).said("warning")


@pytest.mark.parametrize("dialect", ["snowflake", "duckdb"])
@pytest.mark.parametrize(
    ("env", "sql"),
    [
        (
            {"db_password": "it's-Hunter2"},
            """SELECT '{{ db_password | replace("'", "''") }}' AS p""",
        ),
        ({"DB_PASS": 'say-"Hunter2"'}, "SELECT '{{DB_PASS}}' AS p"),
        ({"DATABASE_URL": "postgres://u:Hunter2x@h/d"}, "SELECT '{{DATABASE_URL}}' AS p"),
        ({"pwd": "Hunter2x"}, "SELECT '{{LOGIN}}' AS p"),
        ({"pwd": "Hunter2x", "token": "orders"}, "SELECT '{{pwd}}' AS p FROM shop.orders"),
    ],
)
def test_sql_that_holds_a_secret_is_refused(script, project, dialect, env, sql):
    project.yaml("env", env=env)
    said = script(sql, code=1, dialect=dialect, options={"sl_env_var": '{"LOGIN": "{{pwd}}"}'})
    assert ("holds the value of a secret" in said, "Hunter2" in said) == (True, False)
    assert list(project.root.rglob("generated/*")) == []


def test_a_word_of_the_sql_that_happens_to_be_a_password_is_exported(script, project):
    project.yaml("env", env={"db_password": "orders"})
    assert "shop.orders" in script("SELECT * FROM shop.orders")


def test_graph_that_leaves_the_project_is_suspended_by_its_script(project):
    def suspended(name):
        done = export(project.root)
        return re.findall(r'"(\w+)" SUSPEND; -- This graph has left', done.text(name))

    project.dag("d", SNOWFLAKE_TASK), project.dag("e", SNOWFLAKE_TASK)
    project.task("a.x", "SELECT 1", dagRef="d", schedule="daily")
    project.task("a.y", "SELECT 1", dagRef="d", schedule="hourly")
    project.task("a.z", "SELECT 1", dagRef="e", schedule="daily")
    assert suspended("d.sql") == []
    for name in "yz":
        project.task(f"a.{name}", "SELECT 1", dagRef="d", schedule="daily")
    assert (suspended("d.sql"), suspended("e.sql")) == (["D_DAILY", "D_HOURLY"], ["E"])
    assert "RESUME" not in export(project.root, "--check").text("e.sql")
    assert export(project.root, "--clean").files == ["d.sql"]
    project.task("a.y", "SELECT 1", dagRef="d", schedule="hourly")
    assert suspended("d.sql") == ["D"]


def test_pattern_that_snowflake_cannot_check_is_refused(project):
    project.yaml("types/types", types=[{"name": "code", "pattern": "(?!X).+"}])
    project.table("shop.orders", {"id": "code"})
    assert "cannot check" in export(project.root, "--target", "snowflake", code=1).said("error")
    project.table("shop.orders", {"id": "code"}, {"loader": "native"})
    assert "no value is checked" in export(project.root, "--target", "snowflake").said("warning")


@pytest.mark.parametrize(
    "keys",
    [{"rls": [{"name": "own"}]}, {"attributes": [{"name": "n", "accessPolicy": "PII"}]}],
)
def test_table_whose_restrictions_would_be_lost_is_refused(script, keys):
    assert "which the script would not apply" in script(code=1, **keys)
