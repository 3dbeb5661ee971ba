"""Checks on Snowflake, through its own connector and fakesnow's server on loopback."""

import base64
import uuid

import pytest

from starlake_dagster import RunError
from starlake_dagster.warehouse.snowflake.connection import connector_parameters
from tests.daemon import failure_of, materialized, metadata_of
from tests.warehouse_checks.support import (
    ScriptedCli,
    checked_project,
    checks_in,
    columns_in,
    deploy,
    everything_logged,
)

pytestmark = pytest.mark.snowflake

PASSWORD = "dummy-snowflake-password"


@pytest.fixture(scope="module")
def server():
    import fakesnow

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        with fakesnow.server(session_parameters={"CLIENT_TELEMETRY_ENABLED": False}) as parameters:
            yield parameters | {"network_timeout": 30}


class Account:
    def __init__(self, cursor, port, database):
        self._cursor, self.database = cursor, database
        self.options = {
            "url": f"jdbc:snowflake://127.0.0.1:{port}/?ssl=off",
            "account": "fakesnow",
            "user": "starlake",
            "password": PASSWORD,
            "authenticator": "user/password",
            "db": database,
            "preActions": "USE SCHEMA kpi; DROP TABLE kpi.sales",
        }
        self.connection = {"type": "jdbc", "options": self.options}

    def sql(self, script):
        return [self._cursor.execute(statement).fetchall() for statement in script.split(";")][-1]


@pytest.fixture
def snowflake(server):
    from snowflake.connector import connect

    database = f"db{uuid.uuid4().hex}"
    with connect(**server, database=database, schema="kpi") as connection:
        account = Account(connection.cursor(), server["port"], database)
        account.sql(
            "CREATE TABLE kpi.sales (amount NUMBER(10, 2), paid BOOLEAN); "
            "INSERT INTO kpi.sales VALUES (3.5, true), (-9, NULL)"
        )
        yield account


def test_expectations_block_until_the_table_is_repaired(tmp_path, snowflake):
    calls = ["as_written('SELECT count(*) FROM sales WHERE amount > 100')", "is_positive('amount')"]
    cli = ScriptedCli(
        kpi__report=lambda _: snowflake.sql(
            "CREATE VIEW kpi.report AS SELECT sum(amount) AS total FROM kpi.sales"
        )
    )
    deployment = deploy(checked_project(tmp_path, snowflake.connection, *calls), cli)
    result = deployment.materialize("kpi.sales", "kpi.report")
    assert checks_in(result) == [(True, "The query returned 0."), (False, "The query returned 1.")]
    shown = metadata_of(result, "kpi.sales")
    assert (materialized(result), shown["dagster/row_count"]) == (["kpi.sales"], 2)
    assert columns_in(shown) == [("AMOUNT", "NUMBER(10,2)"), ("PAID", "BOOLEAN")]
    assert "| 3.50 | true |" in shown["preview"]
    assert PASSWORD not in everything_logged(deployment, result)

    snowflake.sql("DELETE FROM kpi.sales WHERE amount < 0")
    assert metadata_of(deployment.materialize("kpi.report"), "kpi.report")["dagster/row_count"] == 1


def test_checks_that_would_write_or_cannot_run_fail(tmp_path, snowflake):
    calls = [
        "as_written('DELETE FROM sl_this')",
        "as_written('SELECT 0; DROP TABLE sl_this')",
        "is_positive('nope')",
    ]
    result = deploy(
        checked_project(tmp_path, snowflake.connection, *calls), ScriptedCli()
    ).materialize("kpi.sales")
    *refused, (passed, detail) = checks_in(result)
    message = "It was not run, because a check in the warehouse must be a single SELECT."
    assert (refused, passed, "NOPE" in detail) == ([(False, message)] * 2, False, True)
    assert snowflake.sql("SELECT count(*) FROM kpi.sales") == [(2,)]


def test_spark_options_lead_to_the_audit_table(tmp_path, snowflake, server):
    snowflake.sql(
        "CREATE SCHEMA audit; CREATE SCHEMA shop; CREATE TABLE shop.stock (id INT); "
        "CREATE TABLE audit.audit (jobid TEXT, paths TEXT, domain TEXT, schema TEXT, success BOOLEAN, count BIGINT, "
        "countAccepted BIGINT, countRejected BIGINT, timestamp TIMESTAMP_NTZ, message TEXT, step TEXT)"
    )
    counts = iter(["-1, -1, -1", "2, 0, 2"])

    def load(command):
        snowflake.sql(
            f"INSERT INTO audit.audit VALUES ('{command.env['SL_JOB_ID']}', 's3a://b/stock.csv', 'shop', 'stock', "
            f"true, {next(counts)}, '2026-01-05 10:00:00', 'success', 'LOAD')"
        )

    options = {
        "sfUrl": f"http://127.0.0.1:{server['port']}",
        "sfAccount": "fakesnow",
        "SFUSER": "a",
        "sfPassword": PASSWORD,
        "sfDatabase": snowflake.database,
    }
    connection = {"type": "jdbc", "sparkFormat": "snowflake", "options": options}
    deployment = deploy(
        checked_project(tmp_path, connection),
        ScriptedCli(shop__stock=load),
    )
    shown = metadata_of(deployment.materialize("shop.stock"), "shop.stock")
    assert shown["files"] == "stock.csv"
    assert not shown.keys() & {"unverified", "rows_accepted", "warnings"}
    assert "All 2 row(s) of stock.csv were rejected" in failure_of(
        deployment.materialize("shop.stock")
    )


def test_database_of_a_task_beats_that_of_the_connection(tmp_path, snowflake):
    snowflake.options |= {"db": "elsewhere", "preActions": ""}
    project = checked_project(tmp_path, snowflake.connection)
    expectations = [{"expect": "is_positive('amount')"}]
    project.task("kpi.sales", "SELECT 1", database=snowflake.database, expectations=expectations)
    result = deploy(project, ScriptedCli()).materialize("kpi.sales")
    assert checks_in(result) == [(False, "The query returned 1.")]


def test_table_that_another_role_cannot_see_is_not_rebuilt(tmp_path, snowflake):
    project = checked_project(tmp_path, snowflake.connection)
    deployment = deploy(project, ScriptedCli(), {"db": {"role": "checks"}})
    assert metadata_of(deployment.materialize("kpi.sales"), "kpi.sales")["dagster/row_count"] == 2
    snowflake.sql("DROP TABLE kpi.sales")
    assert "full_refresh" not in metadata_of(deployment.materialize("kpi.sales"), "kpi.sales")


def test_server_that_is_down_fails_the_step_and_shows_no_password(tmp_path, snowflake, monkeypatch):
    import socket

    monkeypatch.setattr("starlake_dagster.warehouse.snowflake.connection._LOGIN_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        snowflake.options["url"] = f"jdbc:snowflake://127.0.0.1:{closed.getsockname()[1]}/?ssl=off"
        deployment = deploy(
            checked_project(tmp_path, snowflake.connection, "is_positive('amount')"), ScriptedCli()
        )
        result = deployment.materialize("kpi.sales")
    assert materialized(result) == []
    assert "Cannot connect to Snowflake at 127.0.0.1" in failure_of(result)
    assert PASSWORD not in everything_logged(deployment, result)


def test_each_way_of_giving_a_private_key_logs_in(tmp_path, snowflake):
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    locked, plain = (
        key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, lock)
        for lock in (formats.BestAvailableEncryption(b"dummy-phrase"), formats.NoEncryption())
    )
    project = checked_project(tmp_path, snowflake.connection)
    project.write("key.p8", locked)
    for options in (
        {"private_key_file": "key.p8", "private_key_file_pwd": "dummy-phrase"},
        {
            "private_key_base64": base64.b64encode(locked).decode(),
            "private_key_pwd": "dummy-phrase",
        },
        {"pem_private_key": plain.decode()},
    ):
        parameters = connector_parameters(snowflake.options | options, tmp_path)
        assert parameters["private_key"].private_numbers() == key.private_numbers()
        assert "password" not in parameters
        result = deploy(project, ScriptedCli(), {"db": options}).materialize("kpi.sales")
        assert metadata_of(result, "kpi.sales")["dagster/row_count"] == 2
    with pytest.raises(RunError, match="is locked"):
        connector_parameters(snowflake.options | {"private_key_file": "key.p8"}, tmp_path)
