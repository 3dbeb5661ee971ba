"""Checks on BigQuery, through Google's own client and a server on loopback."""

import base64
import json

import dagster as dg
import pytest

from starlake_dagster import RunError
from starlake_dagster.warehouse.bigquery.connection import credentials_from
from starlake_dagster.warehouse.bigquery.reader import ReadOnlyBigQuery
from tests.daemon import failure_of, materialized, metadata_of
from tests.runners.support import Cancelled, need
from tests.warehouse_checks.bigquery_server import TOKEN, running_bigquery
from tests.warehouse_checks.support import (
    ScriptedCli,
    checked_project,
    checks_in,
    columns_in,
    deploy,
    everything_logged,
)


@pytest.fixture(autouse=True)
def _client_library():
    need("google.cloud.bigquery")


@pytest.fixture
def bigquery():
    with running_bigquery() as service:
        service.sql(
            """ATTACH ':memory:' AS "acme-dw"; CREATE SCHEMA "acme-dw".kpi;
            CREATE TABLE "acme-dw".kpi.sales AS
                SELECT range - 1 AS amount, ['é'] AS tags, {'city': 'Lyon'} AS place FROM range(8);
            CREATE VIEW "acme-dw".kpi.report AS SELECT 20::BIGINT AS total"""
        )
        service.options = {
            "projectId": "acme-dw",
            "location": "europe-west1",
            "authType": "ACCESS_TOKEN",
            "gcpAccessToken": TOKEN,
            "endpoint": service.endpoint,
        }
        service.connection = {"type": "bigquery", "options": service.options}
        yield service


def test_counts_and_previews_run_no_query(tmp_path, bigquery):
    deployment = deploy(checked_project(tmp_path, bigquery.connection), ScriptedCli())
    result = deployment.materialize("kpi.sales", "kpi.report")
    table, view = metadata_of(result, "kpi.sales"), metadata_of(result, "kpi.report")
    assert table["dagster/row_count"] == 8
    assert columns_in(table) == [
        ("amount", "INT64"),
        ("tags", "ARRAY<STRING>"),
        ("place", "STRUCT<city STRING>"),
    ]
    assert table["preview"].count("Lyon") == 5
    assert columns_in(view) == [("total", "INT64")]
    assert not view.keys() & {"dagster/row_count", "preview", "warnings"}

    bigquery.streaming.add("sales")
    assert "dagster/row_count" not in metadata_of(deployment.materialize("kpi.sales"), "kpi.sales")
    assert bigquery.queries == []


def test_checks_look_in_the_project_that_the_commands_variables_name(tmp_path, bigquery):
    bigquery.options["projectId"] = "acme-billing"
    options = {"sl_env_var": '{"SL_DATABASE": "acme-dw"}'}
    project = checked_project(
        tmp_path, bigquery.connection, "is_positive('amount')", options=options
    )
    result = deploy(project, ScriptedCli()).materialize("kpi.sales")
    assert checks_in(result) == [(False, "The query returned 2.")]


def test_expectations_run_in_the_project_that_database_names_and_block(tmp_path, bigquery):
    calls = [
        "as_written('DELETE FROM sl_this WHERE true')",
        "as_written('SELECT count(*) - 8 FROM sales')",
        "is_positive('amount')",
        "is_positive('nope')",
    ]
    bigquery.options["projectId"] = "acme-billing"
    project = checked_project(tmp_path, bigquery.connection, *calls, database="acme-dw")
    result = deploy(project, ScriptedCli()).materialize("kpi.sales", "kpi.report")
    deletes, bare_name, amount, nope = checks_in(result)
    assert deletes == (
        False,
        "It was not run, because a check in the warehouse must be a single SELECT.",
    )
    assert (bare_name, amount) == (
        (True, "The query returned 0."),
        (False, "The query returned 2."),
    )
    assert (nope[0], "nope" in nope[1]) == (False, True)
    assert materialized(result) == ["kpi.sales"]
    query = "SELECT * FROM (\nSELECT count(*) FROM `acme-dw`.`kpi`.`sales` WHERE amount <= 0\n) AS sl_result LIMIT 2"
    assert (query, "europe-west1") in bigquery.queries


def test_load_is_judged_from_the_audit_table_with_no_job_id_and_no_log(tmp_path, bigquery):
    bigquery.sql(
        """CREATE SCHEMA "acme-dw".audit; CREATE TABLE "acme-dw".audit.audit (jobid TEXT, paths TEXT,
        domain TEXT, schema TEXT, success BOOLEAN, count BIGINT, countAccepted BIGINT,
        countRejected BIGINT, timestamp TIMESTAMP, message TEXT, step TEXT)"""
    )
    rows = iter(
        [
            "'gs://b/a,1.csv,gs://b/b.csv', 'shop', 'stock', true, 3, 2, 1",
            "'gs://b/c.csv', 'shop', 'stock', true, 4, 0, 4",
        ]
    )
    insert = """INSERT INTO "acme-dw".audit.audit VALUES ('stock-1', {}, '2026-01-05 10:00:00', 'success', 'LOAD')"""
    cli = ScriptedCli(shop__stock=lambda _: bigquery.sql(insert.format(next(rows))))
    deployment = deploy(checked_project(tmp_path, bigquery.connection), cli)
    shown = metadata_of(deployment.materialize("shop.stock"), "shop.stock")
    assert (shown["file_count"], shown["rows_accepted"], "unverified" in shown) == (2, 2, False)
    assert "All 4 row(s) of c.csv were rejected" in failure_of(deployment.materialize("shop.stock"))


def test_refused_token_fails_the_step_and_is_not_shown(tmp_path, bigquery, monkeypatch):
    monkeypatch.setenv("FOR_CHECKS", "dummy-expired")
    project = checked_project(tmp_path, bigquery.connection, "is_positive('amount')")
    deployment = deploy(project, ScriptedCli(), {"db": {"gcpAccessToken": dg.EnvVar("FOR_CHECKS")}})
    result = deployment.materialize("kpi.sales")
    assert (materialized(result), "Access Denied: Bearer ***" in failure_of(result)) == ([], True)
    assert "dummy-expired" not in everything_logged(deployment, result)


def test_interrupt_cancels_the_query(tmp_path, bigquery, monkeypatch):
    def interrupted(*_, **__):
        raise Cancelled

    bigquery.jobs_finish = False
    monkeypatch.setattr("google.cloud.bigquery.QueryJob.result", interrupted)
    with pytest.raises(Cancelled):
        ReadOnlyBigQuery(bigquery.options, tmp_path, lambda *_: None).query("SELECT 1")
    assert len(bigquery.cancelled) == 1


def test_keys_and_refresh_tokens_become_credentials(tmp_path):
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    )
    key = {
        "project_id": "acme-dw",
        "client_email": "checks@acme.example",
        "token_uri": "http://127.0.0.1:9",
        "private_key": pem.decode(),
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    (tmp_path / "metadata/.keys").mkdir(parents=True)
    (tmp_path / "metadata/.keys/kept.json").write_text(json.dumps(key))
    for options in (
        {"authType": "SERVICE_ACCOUNT_JSON_KEYFILE", "jsonKeyfile": "kept.json"},
        {"authType": "SERVICE_ACCOUNT_JSON_KEYFILE", "jsonKeyfile": "key.json"},
        {
            "authType": "service_account_json_key_base64",
            "jsonKeyBase64": base64.encodebytes(json.dumps(key).encode()).decode(),
        },
    ):
        credentials, project = credentials_from(options | {"authScopes": "one, two"}, tmp_path)
        assert (credentials.service_account_email, credentials.scopes, project) == (
            "checks@acme.example",
            ["one", "two"],
            "acme-dw",
        )
    user, _ = credentials_from(
        {"authType": "USER_CREDENTIALS", "clientId": "a", "clientSecret": "b", "refreshToken": "c"},
        tmp_path,
    )
    assert (user.client_id, user.client_secret, user.refresh_token) == ("a", "b", "c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Dagster has no default Google credentials"),
        ({"authType": "ACCES_TOKEN"}, "Did you mean ACCESS_TOKEN?"),
        ({"authType": "USER_CREDENTIALS", "clientId": "a"}, "needs `clientSecret`"),
        (
            {"authType": "SERVICE_ACCOUNT_JSON_KEYFILE", "jsonKeyfile": "absent.json"},
            "No such file",
        ),
        (
            {"authType": "SERVICE_ACCOUNT_JSON_KEY_BASE64", "jsonKeyBase64": "W10="},
            "not a key in JSON",
        ),
    ],
)
def test_unusable_credentials_are_explained(tmp_path, options, message):
    with pytest.raises(RunError) as raised:
        credentials_from(options, tmp_path)
    assert message in str(raised.value)
