"""Checks on a real PostgreSQL: outages, retries, privileges, and queries that try to write."""

import dagster as dg
import pytest

from starlake_dagster import RunError
from tests.daemon import Deployment, failure_of, materialized, metadata_of
from tests.postgres.server import PASSWORD
from tests.warehouse_checks.support import (
    ScriptedCli,
    checked_project,
    checks_in,
    columns_in,
    deploy,
    everything_logged,
)

pytestmark = pytest.mark.postgres

POSITIVE = "is_positive('amount')"
SALES = "CREATE SCHEMA IF NOT EXISTS kpi; CREATE TABLE IF NOT EXISTS kpi.sales (amount int, paid boolean); INSERT INTO kpi.sales VALUES (5, true)"
RETRIES = {"retries": 2, "retry_delay": 0}


def allow_connections(database, allowed):
    other = type(database)(database.server, "postgres")
    other.rows(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS {allowed}")


def audit(database, job_id, *files, schema="audit", at="2026-01-05 10:00:00"):
    """Record the load of files into shop.stock. Each is a name, and rows accepted and rejected."""
    database.rows(
        f"CREATE SCHEMA IF NOT EXISTS {schema}; CREATE TABLE IF NOT EXISTS {schema}.audit (jobid text, paths text, "
        "domain text, schema text, success boolean, count bigint, countaccepted bigint, "
        "countrejected bigint, timestamp timestamp, message text, step text); "
        "CREATE SCHEMA IF NOT EXISTS shop; CREATE TABLE IF NOT EXISTS shop.stock (id int)"
    )
    for name, accepted, rejected in files:
        database.rows(
            f"INSERT INTO {schema}.audit VALUES ('{job_id}', 'gs://b/{name}', 'shop', 'stock', true, "
            f"{accepted + rejected}, {accepted}, {rejected}, '{at}', 'success', 'LOAD'); "
            f"INSERT INTO shop.stock SELECT generate_series(1, {accepted})"
        )


def test_outage_after_a_write_records_it_once_and_holds_the_readers(tmp_path, postgres):
    project = checked_project(tmp_path, postgres.connection, POSITIVE, options=RETRIES)
    project.task(
        "kpi.sales",
        "SELECT 5 AS amount",
        expectations=[{"expect": POSITIVE}],
        writeStrategy={"type": "APPEND"},
    )
    cli = ScriptedCli(
        kpi__sales=lambda _: (postgres.rows(SALES), allow_connections(postgres, False))
    )
    deployment = deploy(project, cli)
    result = deployment.materialize("kpi.sales", "kpi.report")
    assert (result.success, materialized(result)) == (False, ["kpi.sales"])
    ((passed, detail),) = checks_in(result)
    assert not passed
    assert "It could not be evaluated. Cannot connect to the database at 127.0.0.1" in detail
    assert "is held by the failed check" in failure_of(deployment.materialize("kpi.report"))
    assert not deployment.reexecute(result.dagster_run).is_success
    assert cli.subjects == ["kpi.sales"]

    allow_connections(postgres, True)
    assert deployment.materialize("kpi.report").success
    assert cli.subjects == ["kpi.sales", "kpi.report"]
    assert postgres.rows("SELECT amount FROM kpi.sales") == [(5,)]


def test_data_sensor_looks_with_the_login_of_the_resource(tmp_path, postgres):
    options = postgres.options | {"password": "only-the-container-knows"}
    project = checked_project(tmp_path, {"type": "jdbc", "options": options})
    project.task("kpi.sales", "SELECT * FROM shop.stock JOIN shop.prices USING (id)")
    project.table("shop.prices")
    cli = ScriptedCli(shop__stock=lambda c: audit(postgres, c.env["SL_JOB_ID"], ("a.csv", 1, 0)))
    deployment = deploy(project, cli, {"db": {"password": PASSWORD}})
    deployment.materialize("shop.stock")
    assert deployment.tick("kpi_trigger") == []
    assert "shop.prices" in deployment.skip_reason

    postgres.rows("CREATE TABLE shop.prices (id int)")
    assert len(deployment.tick("kpi_trigger")) == 1


def test_load_with_no_summary_is_unverified_while_the_audit_table_knows_nothing(tmp_path, postgres):
    result = deploy(checked_project(tmp_path, postgres.connection), ScriptedCli()).materialize(
        "shop.stock"
    )
    assert metadata_of(result, "shop.stock")["unverified"]


def test_check_that_has_never_been_evaluated_holds_its_readers_during_an_outage(tmp_path, postgres):
    postgres.rows(SALES)
    allow_connections(postgres, False)
    cli = ScriptedCli()
    deployment = deploy(checked_project(tmp_path, postgres.connection, POSITIVE), cli)
    assert "is held by the failed check" in failure_of(deployment.materialize("kpi.report"))
    assert cli.subjects == []


def test_steps_without_expectations_run_with_a_wrong_password_and_show_no_secret(
    tmp_path, postgres, monkeypatch
):
    from starlake_dagster.warehouse.postgres import read_only

    logins, connect = [], read_only.connect
    monkeypatch.setattr(read_only, "connect", lambda *given: logins.append(1) or connect(*given))
    monkeypatch.setenv("FOR_CHECKS", "not-the-password")
    cli = ScriptedCli(shop__stock=lambda _: "Load summary:\nData successfully loaded from a.csv\n")
    overrides = {"db": {"password": dg.EnvVar("FOR_CHECKS")}}
    deployment = deploy(checked_project(tmp_path, postgres.connection), cli, overrides)
    result = deployment.materialize()
    assert materialized(result) == ["kpi.report", "kpi.sales", "shop.stock"]
    assert "password authentication failed" in metadata_of(result, "kpi.sales")["warnings"]
    logged = everything_logged(deployment, result)
    assert "not-the-password" not in logged
    assert PASSWORD not in logged
    assert len(logins) == 2 * 3  # Once before each step, and once after it.


def test_expectations_cannot_write(tmp_path, postgres):
    postgres.rows(f"{SALES}; CREATE SEQUENCE kpi.counter")
    attempts = [
        "DELETE FROM sl_this",
        "SELECT 0; COMMIT; DELETE FROM sl_this",
        "WITH gone AS (DELETE FROM sl_this RETURNING 1) SELECT 0",
        "SELECT 0 * nextval($$counter$$)",
    ]
    project = checked_project(
        tmp_path, postgres.connection, *(f"as_written('{sql}')" for sql in attempts)
    )
    found = checks_in(deploy(project, ScriptedCli()).materialize("kpi.sales"))
    assert [passed for passed, _ in found] == [False] * 4
    assert sum("must be a single SELECT" in detail for _, detail in found) == 2
    assert sum("read-only transaction" in detail for _, detail in found) == 1
    assert postgres.rows("SELECT count(*), nextval('kpi.counter') FROM kpi.sales") == [(1, 1)]


def test_user_who_may_only_read_takes_the_place_of_the_one_in_the_url(tmp_path, postgres):
    reader = f"reader_{postgres.name}"
    postgres.rows(
        f"{SALES}; CREATE USER {reader} PASSWORD 'dummy-reader'; GRANT USAGE ON SCHEMA kpi TO {reader}"
    )
    url = f"{postgres.options['url']}?user=nobody&password=dummy-writer"
    actions = "SET TIME ZONE 'Asia/Tokyo'; CREATE TABLE kpi.made_by_an_action ()"
    in_tokyo = "as_written('SELECT extract(timezone_hour FROM now()) - 9 FROM sales; -- bare name')"
    connection = {"type": "jdbc", "options": {"url": url, "preActions": actions}}
    project = checked_project(tmp_path, connection, in_tokyo)
    deployment = deploy(
        project, ScriptedCli(), {"db": {"user": reader, "password": "dummy-reader"}, "dbb": {}}
    )
    result = deployment.materialize("kpi.sales")
    assert checks_in(result) == [(False, "permission denied for table sales")]
    assert "Did you mean db?" in metadata_of(result, "kpi.sales")["warnings"]

    postgres.rows(f"GRANT SELECT ON kpi.sales TO {reader}")
    assert checks_in(deployment.materialize("kpi.sales")) == [(True, "The query returned 0.")]


def test_missing_table_fails_its_checks(tmp_path, postgres):
    result = deploy(
        checked_project(tmp_path, postgres.connection, POSITIVE), ScriptedCli()
    ).materialize("kpi.sales")
    assert checks_in(result) == [
        (False, '"kpi"."sales" does not exist, or Dagster\'s user may not see it.')
    ]


def test_retry_reads_only_its_own_audit_rows_though_the_job_id_and_the_time_are_the_same(
    tmp_path, postgres
):
    ids = []

    def load(command):
        ids.append(command.env["SL_JOB_ID"])
        if len(ids) == 1:
            audit(postgres, ids[0], ("stock-1.csv", 0, 3))
            raise RunError("The container was stopped.")
        audit(postgres, ids[0], ("stock-2.csv", 4, 1))
        audit(postgres, "another-run", ("stock-3.csv", 0, 9))

    audit(postgres, "last-week", ("stock-0.csv", 2, 0), at="2026-01-06 09:00:00")
    project = checked_project(tmp_path, postgres.connection, options=RETRIES)
    result = deploy(project, ScriptedCli(shop__stock=load)).materialize("shop.stock")
    shown = metadata_of(result, "shop.stock")
    assert (shown["files"], shown["rows_accepted"], shown["rows_rejected"]) == ("stock-2.csv", 4, 1)
    assert ids == [result.run_id] * 2


def test_one_bad_file_among_good_ones_fails_an_append_and_the_good_are_recorded_later(
    tmp_path, postgres
):
    files = [("stock-1.csv", 2, 0), ("stock-2.csv", 0, 3)]
    cli = ScriptedCli(
        shop__stock=lambda command: audit(postgres, command.env["SL_JOB_ID"], *files, schema="ops")
    )
    deployment = deploy(
        checked_project(tmp_path, postgres.connection, audit={"domain": "ops"}), cli
    )
    failure = failure_of(deployment.materialize("shop.stock"))
    assert "All 3 row(s) of stock-2.csv were rejected" in failure
    assert "These files did load, and stay loaded: stock-1.csv" in failure

    files.clear()
    tick = deployment.materialize("shop.stock", tags={"dagster/schedule_name": "nightly"})
    assert metadata_of(tick, "shop.stock")["files"] == "stock-1.csv"
    quiet = deployment.materialize("shop.stock")
    assert (quiet.success, materialized(quiet)) == (True, [])


def test_load_stays_unverified_where_the_audit_table_lacks_one_of_its_files(tmp_path, postgres):
    project = checked_project(tmp_path, postgres.connection)
    for name in ("stock-1.csv", "stock-2.csv"):
        project.write(f"datasets/stage/shop/{name}", "id,name\n1,a\n")
    cli = ScriptedCli(shop__stock=lambda _: audit(postgres, "made-up", ("stock-1.csv", 1, 0)))
    assert metadata_of(deploy(project, cli).materialize("shop.stock"), "shop.stock")["unverified"]


def test_redshift_statements_run_on_postgresql(tmp_path, postgres):
    postgres.rows(SALES)
    url = postgres.options["url"].replace("postgresql", "redshift")
    options = {"url": url, "UID": postgres.options["user"], "PWD": PASSWORD, "ssl": "false"}
    postgres.rows("CREATE SCHEMA other; CREATE TABLE other.one AS SELECT 1 AS n")
    options["preActions"] = "SET search_path TO '$user', other"
    project = checked_project(
        tmp_path,
        {"type": "jdbc", "options": options},
        POSITIVE,
        "as_written('SELECT count(*) FROM sales, one')",
    )
    cli = ScriptedCli(
        shop__stock=lambda command: audit(postgres, command.env["SL_JOB_ID"], ("stock.csv", 7, 0))
    )
    result = deploy(project, cli).materialize("kpi.sales", "shop.stock")
    assert checks_in(result) == [(False, "The query returned 1."), (True, "The query returned 0.")]
    shown = metadata_of(result, "kpi.sales")
    assert columns_in(shown) == [("amount", "int4"), ("paid", "bool")]
    assert "| 5 | true |" in shown["preview"]
    shown = metadata_of(result, "shop.stock")
    assert (shown["rows_accepted"], shown["dagster/row_count"]) == (7, 7)


@pytest.mark.starlake
def test_shell_runner_is_checked_by_default_in_the_database_that_its_command_wrote(
    tmp_path, postgres, starlake_path, monkeypatch
):
    monkeypatch.setenv(
        "SL_STARLAKE_PATH", starlake_path.replace("starlake-duckdb", "starlake-native")
    )
    project = checked_project(tmp_path, postgres.connection)
    project.dag("checked", filename="{{domain}}.py")
    project.task("kpi.sales", "SELECT -1 AS amount", expectations=[{"expect": POSITIVE}])
    result = Deployment(project.root, runner="shell").materialize("kpi.sales", "kpi.report")
    assert (materialized(result), checks_in(result)) == (
        ["kpi.sales"],
        [(False, "The query returned 1.")],
    )
