"""What `validate` finds beyond the problems of a plan."""

import json
import os
import pty
import subprocess
import sys

import pytest

from starlake_dagster import build_definitions
from tests.cli.running import run
from tests.projects import EXAMPLE, copy_example, shared

POSTGRES = {"type": "jdbc", "options": {"url": "jdbc:postgresql://127.0.0.1:9/shop"}}


def findings(root):
    return run("validate", "-q", "--root", root).stdout.splitlines()[:-1]


def materialize(project):
    definitions = build_definitions(project.root, runner="duckdb")
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process().success


def test_example_passes_strictly():
    result = run("validate", "--strict", "--root", EXAMPLE)
    assert (result.exit_code, "Not used" in result.stdout) == (0, False)


def test_renamed_column_fails_strict_and_names_each_file_that_breaks(tmp_path):
    root = copy_example(tmp_path)
    bikes = root / "metadata/load/fleet/bikes.sl.yml"
    bikes.write_text(bikes.read_text().replace("name: bike_id,", "name: bike_id, rename: bike_no,"))
    assert run("validate", "--root", root).exit_code == 0
    assert run("validate", "--strict", "--root", root).exit_code == 1
    said = ": the column bike_id does not exist in fleet.bikes. Did you mean bike_no?"
    assert sorted(findings(root)) == [
        "warning: metadata/transform/clean/docking.sql:1" + said,
        "warning: metadata/transform/clean/priced_trips.sql:10" + said,
    ]


def test_columns_are_carried_through_stars_to_the_line_of_a_template(project):
    project.table("shop.orders")
    project.yaml("external/ext/rates", table={"name": "rates", "attributes": [{"name": "rate"}]})
    project.task("a.one", "SELECT * FROM shop.orders, ext.rates")
    project.task("a.two", "SELECT o.* FROM a.one AS o")
    loop = "\n{% for n in [1, 2] %}\n  {{ n }} AS c{{ n }},\n{% endfor %}\n"
    project.task("a.three", f"\n-- rates\nSELECT{loop}  rates + {{{{ 1 }}}} AS r\nFROM a.two")
    project.task("a.four", "SELECT anything FROM a.two, somewhere.unknown")
    (found,) = findings(project.root)
    assert found.endswith(
        "three.sql:7: the column rates does not exist in a.two. Did you mean rate?"
    )


def test_columns_that_a_strategy_or_a_hook_adds_are_not_missed(project):
    history = {"type": "SCD2", "key": ["id"], "timestamp": "at"}
    project.table("shop.kept", {"id": "int", "at": "timestamp"}, {"writeStrategy": history})
    project.table("shop.hooked", postsql=["ALTER TABLE shop.hooked ADD COLUMN extra INT"])
    project.task("a.x", "SELECT k.sl_end_ts, h.extra FROM shop.kept k, shop.hooked h")
    assert findings(project.root) == []


def test_keys_and_expectations_are_checked(project):
    macro = "{% macro filled(c) %}SELECT count({{ c }}) FROM sl_this{% endmacro %}"
    project.write("metadata/expectations/all.j2", macro)
    project.table("shop.orders", primaryKey=["idd"])
    strategy = {"type": "UPSERT_BY_KEY", "key": ["name"]}
    checks = [{"expect": "filled('id')"}, {"expect": "filled('ident')"}]
    project.task("a.x", "SELECT id FROM shop.orders", writeStrategy=strategy, expectations=checks)
    primary, key, expectation = findings(project.root)
    assert "in primaryKey, the column idd does not exist in shop.orders" in primary
    assert "x.sl.yml:6: in writeStrategy.key, the column name does not exist in a.x" in key
    assert "x.sl.yml:9: in the expectation filled('ident'), the column ident does" in expectation


@pytest.mark.parametrize("name", ["bootstrap", "snowflake", "duckdb", "any-engine"])
def test_no_query_of_the_public_projects_is_blamed(name):
    lines = findings(shared(f"corpus/{name}"))
    assert [line for line in lines if " the column " in line and "accessPolicy" not in line] == []


def test_the_one_public_query_that_cannot_run_is_blamed():
    lines = findings(shared("corpus/starbake"))
    assert {line.split(":")[1].strip() for line in lines if " the column " in line} == {
        "metadata/transform/kpi/order_items_analysis.sql"  # Its table has no customer_id.
    }


def test_transform_that_appends_by_default_is_a_warning_whose_advice_works(project):
    project.write("metadata/transform/a/x.sql", "SELECT 1 AS n")
    project.task("a.meant", "SELECT 1", writeStrategy={"type": "APPEND"})
    project.task("a.view", "SELECT 1", writeStrategy={}, sink={"materializedView": "VIEW"})
    (found,) = findings(project.root)
    assert "In x.sl.yml, set task.writeStrategy.type to OVERWRITE" in found
    project.yaml("transform/a/x", task={"writeStrategy": {"type": "OVERWRITE"}})
    materialize(project), materialize(project)
    assert (findings(project.root), project.rows("FROM a.x")) == ([], [(1,)])


def test_expectations_that_will_not_be_enforced_are_named(project, monkeypatch):
    project.application(connections={"db": POSTGRES})
    project.write("metadata/expectations/all.j2", "{% macro fine() %}SELECT 0{% endmacro %}")
    project.task("a.x", "SELECT 1", expectations=[{"expect": "fine()"}])
    assert findings(project.root) == []
    monkeypatch.setenv("SL_DAGSTER_WAREHOUSE_CHECKS", "false")
    (found,) = findings(project.root)
    assert "the expectations of a.x will not be enforced" in found
    assert found.endswith("leave warehouse_checks unset.")


def test_notes_name_a_stand_in_and_an_unused_folder_and_do_not_fail_strict(project, monkeypatch):
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "duckdb")
    project.application(connections={"db": POSTGRES})
    project.task("a.x", "SELECT 1"), project.write("metadata/extract/crm.sl.yml", "")
    result = run("validate", "--strict", "--json", "--root", project.root)
    _, stand_in, unused = json.loads(result.stdout)["notes"]
    assert stand_in.startswith("The duckdb runner stands in for the postgres connection db")
    assert (result.exit_code, unused) == (0, "Not used: the folder metadata/extract.")


def test_native_runner_on_another_warehouse_is_an_error(project, monkeypatch):
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "native")
    project.application(connections={"db": POSTGRES, "bq": {"type": "bigquery"}})
    project.task("a.x", "SELECT 1"), project.task("a.y", "SELECT 1", connectionRef="bq")
    (found,) = findings(project.root)
    assert found.startswith("error: metadata/transform/a/y.sl.yml: the native runner needs")


def test_files_in_a_folder_that_no_load_watches_are_a_warning_whose_advice_works(project):
    project.table("shop.orders")
    project.yaml("load/shop/_config", load={"name": "shop"})
    project.write("datasets/incoming/shop/orders-1.csv", "id,name\n1,tea\n")
    project.write("datasets/incoming/shop/notes.txt", "")
    (found,) = findings(project.root)
    assert "orders-1.csv in datasets/incoming/shop will not be loaded" in found
    project.domain("shop", {"directory": found.split('"')[1]})
    assert findings(project.root) == []
    materialize(project)
    assert project.rows("FROM shop.orders") == [(1, "tea")]


def test_progress_shows_on_a_terminal():
    reader, terminal = pty.openpty()
    script = "from starlake_dagster.cli import main; main()"
    argv = [sys.executable, "-c", script, "validate", "-q", "--root", EXAMPLE]
    env = os.environ | {"TERM": "xterm"}
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=terminal, env=env, text=True)
    shown = os.read(reader, 100_000).decode(errors="replace")
    os.close(reader), os.close(terminal)
    assert ("Checking columns" in shown, done.stdout.count("\n")) == (True, 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"owner": "me"},
        {"metadata": {"fillWithDefaultValue": True}},
        {"metadata": {"sink": {"zone": 1}}},
    ],
)
def test_unknown_key_is_an_error_where_the_starlake_cli_runs(project, monkeypatch, keys):
    project.table("shop.orders", **keys)
    (finding,) = findings(project.root)
    assert (finding[:6], "so its CLI refuses this file" in finding) == ("error:", True)
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "duckdb")
    assert run("validate", "--root", project.root).exit_code == 0


def test_named_privacy_is_refused_on_the_cli_and_its_sql_form_hides_the_value(project):
    project.table("shop.orders", attributes=[{"name": "mail", "privacy": "SHA256"}])
    (finding,) = findings(project.root)
    assert "for which the Starlake CLI stores the clear value" in finding
    assert run("export", "--target", "snowflake", "--root", project.root).exit_code == 0
    project.table("shop.orders", attributes=[{"name": "mail", "privacy": finding.split('"')[1]}])
    assert findings(project.root) == []
    project.write("incoming/shop/orders.csv", "mail\nada\n")
    materialize(project)
    assert project.rows("SELECT mail = sha256('ada') FROM shop.orders") == [(True,)]


def test_settings_that_would_be_ignored_are_errors(project, monkeypatch):
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "native")
    project.application(privacyOnly=True), project.table("shop.orders")
    project.task("a.files", "SELECT 1 AS n", sink={"path": "out"})
    project.task("a.private", "SELECT 1 AS n", attributes=[{"name": "n", "privacy": "MD5"}])
    said = [line.split(": ")[2].split()[:2] for line in findings(project.root)]
    assert said == [["application.privacyOnly", "is"], ["sink.path", "asks"], ["the", "privacy"]]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "is a DuckDB file, which cloud_run cannot reach"),
        ({"cloud_run_job_region": "europe west"}, "Name a region, such as europe-west1"),
        ({"incoming_path": "gs:/lake/in"}, "Write it as gs://bucket/folder"),
        ({"sl_env_var": '{"SL_ROOT": "s3://My Lake"}'}, "Write it as gs://bucket/folder"),
    ],
)
def test_cloud_runner_that_cannot_work_is_an_error(project, options, said):
    project.dag("d", runner="cloud_run", cloud_run_job_name="starlake", **options)
    project.task("a.x", "SELECT 1 AS n", dagRef="d")
    assert any(line.startswith("error") and said in line for line in findings(project.root))


def test_misspelt_keyword_gets_its_line(project):
    project.task("a.x", "{# A remark #}\nSELECT {{ 1 + 1 }} AS n,\n  id\nFORM\n  shop.orders")
    assert findings(project.root) == [
        "error: metadata/transform/a/x.sql:4: its SQL has FORM, which does not parse. Write FROM."
    ]
