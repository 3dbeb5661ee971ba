"""The rules that need no warehouse: the verdict on audit rows, options, and what is imported."""

import subprocess
import sys
from datetime import datetime

import dagster as dg
import pytest

from starlake_dagster import RunError
from starlake_dagster.planning.outcomes.audit_verdict import (
    AuditEntry,
    AuditSnapshot,
    entries_of_attempt,
    judge_audited_load,
)
from starlake_dagster.warehouse.connections import with_overrides
from starlake_dagster.warehouse.snowflake.connection import connector_parameters
from tests.daemon import failure_of, materialized
from tests.warehouse_checks.support import ScriptedCli, checked_project, deploy


def entry(name, accepted=1, rejected=0, *, second=0, job="run", success=True):
    started = datetime(2026, 1, 5, 10, 0, second)
    return AuditEntry(
        job, (f"gs://b/{name}",), success, None, accepted, rejected, started, "Boom.\n at x"
    )


GOOD, LATER_GOOD = entry("good.csv"), entry("later.csv", second=9)
BAD, LATER_BAD = entry("bad.csv", 0, 2), entry("bad.csv", 0, 2, second=9)


@pytest.mark.parametrize(
    ("entries", "overwrites", "rows", "outcome", "message"),
    [
        ([GOOD, entry("some.csv", 1, 5), entry("header.csv", 0, 0)], False, 2, "loaded", ""),
        ([entry("native.csv", None, None)], True, None, "loaded", ""),
        ([BAD, LATER_GOOD], False, 1, "failed", "All 2 row(s) of bad.csv were rejected."),
        ([entry("x.csv", success=False)], False, 1, "failed", "x.csv failed: Boom. Deliver"),
        ([GOOD, LATER_BAD], True, 0, "failed", "The table is now empty."),
        ([GOOD, LATER_BAD], True, None, "failed", "The table may now be empty."),
        ([GOOD, LATER_BAD], True, 1, "failed", "were rejected. The reasons"),
        ([BAD, LATER_GOOD], True, 1, "loaded", "A later file has replaced"),
        ([BAD, LATER_GOOD], True, 0, "failed", "The table is now empty."),
        ([BAD, GOOD], True, 1, "loaded", "A later file has replaced"),
        ([BAD, GOOD], True, None, "failed", "The table may now be empty."),
        ([GOOD, LATER_GOOD], True, 1, "loaded", "holds only the rows of later.csv"),
    ],
)
def test_verdict(entries, overwrites, rows, outcome, message):
    verdict = judge_audited_load(entries, overwrites=overwrites, row_count=rows)
    assert (verdict.outcome, bool(verdict.message)) == (outcome, bool(message))
    assert message in verdict.message


def test_rows_of_an_attempt_are_those_that_are_new_and_its_own():
    def own(before, after, may_lack_job_id=False, files=None):
        snapshots = AuditSnapshot(tuple(before)), AuditSnapshot(tuple(after))
        return entries_of_attempt(
            *snapshots, job_id="run", may_lack_job_id=may_lack_job_id, files=files
        )

    spark, other = entry("a%20b.csv", job="stock-1"), entry("c.csv", job="stock-2")
    assert own([GOOD], [GOOD, GOOD]) == [GOOD]
    assert own([LATER_BAD], [LATER_GOOD, LATER_BAD, other, GOOD]) == [GOOD, LATER_GOOD]
    assert own([], [other]) == []
    assert own([], [spark, other], True, ["a b.csv"]) == [spark]
    assert own([], [spark, other], True, []) == []
    assert own([other], [spark, other], True) == [spark]


def test_snowflake_options_under_all_their_names(tmp_path):
    def parameters(options, **overrides):
        return connector_parameters(with_overrides(options, overrides), tmp_path)

    url = "jdbc:snowflake://org-acct.snowflakecomputing.example/?db=DW&warehouse=BIG&role=WRITER"
    assert parameters(
        {
            "url": url,
            "user": "u",
            "password": "p",
            "authenticator": "user/password",
            "warehouse": "XS",
            "driver": "x",
        },
        role="READER",
    ) == {
        "account": "org-acct",
        "host": "org-acct.snowflakecomputing.example",
        "port": 443,
        "protocol": "https",
        "user": "u",
        "password": "p",
        "database": "DW",
        "warehouse": "XS",
        "role": "READER",
    }
    spark = {
        "sfURL": "xy123.eu-west-1.snowflakecomputing.example:8443",
        "sfUser": "writer",
        "sfPassword": "p",
    }
    found = parameters(
        spark, user="reader", password="t", authenticator="programmatic_access_token"
    )
    assert (found["account"], found["port"], found["user"], found["token"]) == (
        "xy123",
        8443,
        "reader",
        "t",
    )
    with pytest.raises(RunError, match="needs a person at a browser"):
        parameters(spark, authenticator="externalbrowser")
    with pytest.raises(RunError, match="is not of the form") as raised:
        parameters({"url": "jdbc:snowflake://me:dummy-secret@host"})
    assert "dummy-secret" not in str(raised.value)


def test_nothing_runs_on_a_kind_of_warehouse_that_cannot_be_checked(tmp_path):
    mysql = {"type": "jdbc", "options": {"url": "jdbc:mysql://127.0.0.1:9/dw"}}
    project = checked_project(tmp_path, mysql, "is_positive('amount')")
    result = deploy(project, cli := ScriptedCli()).materialize("kpi.sales", "kpi.report")
    assert (materialized(result), cli.subjects) == ([], [])
    assert "this connection is mysql" in failure_of(result)


def test_option_of_the_resource_is_read_from_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("FOR_CHECKS", "externalbrowser")
    monkeypatch.setitem(sys.modules, "snowflake.connector", object())
    snowflake = {"type": "jdbc", "options": {"url": "jdbc:snowflake://127.0.0.1:9"}}
    project = checked_project(tmp_path, snowflake, "is_positive('amount')")
    deployment = deploy(project, ScriptedCli(), {"db": {"authenticator": dg.EnvVar("FOR_CHECKS")}})
    assert "authenticator is externalbrowser" in failure_of(deployment.materialize("kpi.sales"))


def test_missing_driver_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "snowflake.connector", None)
    snowflake = {"type": "jdbc", "options": {"url": "jdbc:snowflake://127.0.0.1:9"}}
    project = checked_project(tmp_path, snowflake, "is_positive('amount')")
    result = deploy(project, cli := ScriptedCli()).materialize("kpi.sales")
    assert (cli.subjects, "the snowflake extra" in failure_of(result)) == ([], True)


@pytest.mark.slow
def test_loading_definitions_imports_no_driver(tmp_path):
    postgres = {"type": "jdbc", "options": {"url": "jdbc:postgresql://127.0.0.1:9/dw"}}
    checked_project(tmp_path, postgres, "is_positive('amount')")
    script = """
import sys
from starlake_dagster import WarehouseResource, build_definitions
resources = {"warehouse": WarehouseResource(connections={"db": {"user": "reader"}})}
graph = build_definitions(sys.argv[1], resources=resources).get_repository_def().asset_graph
drivers = ("psycopg", "snowflake.connector", "google.cloud.bigquery", "starlake_dagster.warehouse")
print(len(graph.asset_check_keys), [name for name in drivers if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    )
    assert done.stdout == "2 []\n"
