import sys
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest

from starlake_dagster import StarlakeError, build_definitions
from starlake_dagster.orchestration.compat import HAS_FRESHNESS_POLICIES
from tests.daemon import QUIET, Deployment, Recorder, failure_of, key, materialized, metadata_of

SQL = "SELECT id FROM shop.orders JOIN crm.people USING (id) WHERE id > {{least}}"


@pytest.fixture
def shop(project):
    project.table("shop.orders", comment="All orders", tags=["core", "a b"])
    project.task("kpi.big", SQL, comment="Big ones")
    return project


def test_assets_show_what_the_project_says(shop):
    deployment = Deployment(shop.root, declare_externals=True)
    assert deployment.edges() == {
        "shop.orders": [],
        "crm.people": [],
        "kpi.big": ["crm.people", "shop.orders"],
    }
    load, transform = deployment.spec("shop.orders"), deployment.spec("kpi.big")
    assert (load.group_name, load.description, load.kinds) == (
        "shop",
        "All orders",
        {"csv", "duckdb"},
    )
    assert {"core", "a_b"} <= load.tags.keys()
    assert [(c.name, c.type) for c in load.metadata["dagster/column_schema"].columns] == [
        ("id", "int"),
        ("name", "string"),
    ]
    assert transform.description == f"Big ones\n\n```sql\n{SQL}\n```"
    links = transform.metadata["dagster/code_references"].code_references
    assert Path(links[0].file_path).read_text() == SQL
    assert deployment.spec("crm.people").group_name == "crm"
    assert not deployment.repository.asset_graph.get(key("crm.people")).is_executable


def test_code_version_follows_the_sql_and_not_the_comment(shop):
    def version(sql, **keys):
        shop.task("kpi.big", sql, **keys)
        return Deployment(shop.root).spec("kpi.big").code_version

    assert version("SELECT {{sl_milli}}") == version(
        "SELECT {{sl_milli}}", comment="New", schedule="daily"
    )
    assert version("SELECT 1") != version("SELECT 2")


def test_loading_starts_no_process_and_writes_nothing(shop, monkeypatch):
    before = sorted(shop.root.rglob("*"))
    for name in ("subprocess.Popen", "socket.socket", "duckdb.connect"):
        monkeypatch.setattr(name, None)
    assert len(build_definitions(shop.root).assets) == 2
    assert sorted(shop.root.rglob("*")) == before


def test_names_that_dagster_refuses_reach_the_cli_unchanged(project):
    project.application(dagRef={"load": "d"})
    project.dag("d", filename="{{domain}}.py")
    tables = ["ventes_été.order-lines", "ventes_été.order_lines", "config.Order Lines"]
    for name in tables:
        project.table(name)
    project.task("kpi.x", 'FROM "ventes_été"."order-lines", "ventes_été".order_lines')
    runner = Recorder()
    deployment = Deployment(project.root, runner=runner)
    assert materialized(deployment.materialize()) == sorted(["kpi.x", *map(str.lower, tables)])
    loads = [f"{c.args[2]}.{c.args[4]}" for c in runner.commands if c.args[0] == "load"]
    assert sorted(loads) == sorted(tables)
    assert sorted(job.name for job in deployment.defs.jobs) == ["config_job", "ventes_ete"]


def test_faulty_asset_fails_with_its_problem_and_the_rest_runs(shop):
    shop.task("kpi.bad", "SELECT FROM WHERE")
    shop.task("kpi.after", "FROM kpi.bad")
    result = Deployment(shop.root, runner=(runner := Recorder())).materialize()
    assert materialized(result) == runner.subjects[::-1] == ["kpi.big", "shop.orders"]
    assert "metadata/transform/kpi/bad.sql:1: its duckdb SQL cannot be analysed" in failure_of(
        result
    )


def test_retries_apply_to_one_asset(shop):
    shop.dag("d", retries=2, retry_delay=0)
    shop.task("kpi.flaky", "FROM shop.orders", dagRef="d")
    runner = Recorder(failing=["kpi.flaky", "kpi.big"])
    assert not Deployment(shop.root, runner=runner).materialize().success
    assert sorted(runner.subjects) == ["kpi.big", *["kpi.flaky"] * 3, "shop.orders"]


def test_pool_and_retry_delay(shop):
    shop.dag("d", default_pool="warehouse", retries=1, retry_delay=7)
    shop.dag("c", "dagster_cloud_run", cloud_run_job_name="j", retries=1, retry_delay=7)
    shop.task("kpi.x", "SELECT 1", dagRef="d"), shop.task("kpi.y", "SELECT 1", dagRef="c")
    ops = {
        k.path[1]: d.op
        for k, d in Deployment(shop.root).repository.assets_defs_by_key.items()
        if d.is_executable
    }
    assert (ops["x"].pool, ops["x"].retry_policy.delay, ops["y"].retry_policy.delay) == (
        "warehouse",
        7,
        10,
    )
    assert (ops["big"].pool, ops["big"].retry_policy) == (None, None)


@pytest.mark.parametrize(
    ("options", "fix"),
    [({}, "Give it in run config"), ({"leest": 1}, "The option leest"), ({"least": 1}, None)],
)
def test_variable_with_no_value_is_warned_of(shop, options, fix):
    deployment = Deployment(shop.root, runner=Recorder())
    result = deployment.materialize("kpi.big", config={"kpi.big": {"options": options}})
    logged = (entry.user_message for entry in deployment.instance.all_logs(result.run_id))
    warnings = [text for text in logged if "the variable least, which has no value" in text]
    assert [fix in text for text in warnings] == ([True] if fix else [])


def test_transform_gets_its_interval_then_jobs_then_run_config(shop):
    options = {"day": lambda interval: interval.start.date(), "a": "jobs", "b": "jobs"}
    deployment = Deployment(
        shop.root, runner=(runner := Recorder()), jobs={"KPI.big": {"options": options}}
    )
    config = {
        "interval_start": "2026-06-01",
        "interval_end": "2026-06-02T02:00:00+02:00",
        "options": {"b": "x y=z"},
    }
    result = deployment.materialize("kpi.big", config={"kpi.big": config})
    assert runner.commands[0].args[:5] == (
        "transform",
        "--name",
        "kpi.big",
        "--scheduledDate",
        "2026-06-02T00:00:00+0000",
    )
    assert runner.options() == {
        "sl_data_interval_start": "'2026-06-01T00:00:00+0000'",
        "sl_data_interval_end": "'2026-06-02T00:00:00+0000'",
        "sl_start_date": "2026-06-01T00:00:00+0000",
        "sl_end_date": "2026-06-02T00:00:00+0000",
        "sl_start_day": "2026-06-01",
        "sl_end_day": "2026-06-02",
        "day": "2026-06-01",
        "a": "jobs",
        "b": "x y=z",
    }
    assert metadata_of(result, "kpi.big")["command"].startswith("starlake transform --name kpi.big")


@pytest.mark.parametrize(
    "entry", [{"options": "a=1"}, lambda _: "a=1", {"options": lambda _: {"a": 1}}]
)
def test_forms_of_a_jobs_entry(shop, entry):
    Deployment(shop.root, runner=(runner := Recorder()), jobs={"kpi.big": entry}).materialize(
        "kpi.big"
    )
    assert runner.options()["a"] == "1"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"options": {"a": "x,b=y"}}, "The option a holds a comma"),
        ({"options": "a=x,y"}, "not a key=value pair"),
        ({"interval_end": "yesterday"}, "Write it as 2026-06-01"),
        ({"interval_start": "2026-06-02", "interval_end": "2026-06-01"}, "ends before it starts"),
    ],
)
def test_run_config_that_cannot_be_passed_on_is_refused(shop, config, message):
    result = Deployment(shop.root, runner=(runner := Recorder())).materialize(
        "kpi.big", config={"kpi.big": config}
    )
    assert message in failure_of(result)
    assert runner.commands == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"jobs": {"kpi.bug": {}}}, "Did you mean kpi.big"),
        ({"resources": {"cloudrun": 1}}, "Did you mean cloud_run"),
        ({"runner": 3}, "an object with run"),
        ({"select": ["tag:cor"]}, "Did you mean tag:core"),
    ],
)
def test_wrong_argument_is_named(shop, arguments, message):
    with pytest.raises(StarlakeError, match=message):
        build_definitions(shop.root, **arguments)


def test_column_lineage_is_recorded_under_any_runner(shop):
    shop.task("kpi.all", "WITH t AS (SELECT * FROM shop.orders) SELECT * FROM t")
    result = Deployment(shop.root, runner=Recorder(), key_prefix="p").materialize()
    lineage = metadata_of(result, "p.kpi.all")["dagster/column_lineage"].deps_by_column
    assert lineage == {
        name: [dg.TableColumnDep(key("p.shop.orders"), name)] for name in ("id", "name")
    }


@pytest.mark.skipif(not HAS_FRESHNESS_POLICIES, reason="this Dagster has no freshness policies")
def test_freshness_becomes_a_policy(shop):
    shop.task("kpi.big", SQL, freshness={"warn": "6h", "error": "2 days"})
    policy = Deployment(shop.root).spec("kpi.big").freshness_policy
    assert policy == dg.FreshnessPolicy.time_window(timedelta(days=2), timedelta(hours=6))


def test_branch_deployment_chooses_its_environment(shop, monkeypatch):
    monkeypatch.setenv("SL_ENV", "PROD")
    monkeypatch.setenv("SL_DAGSTER_BRANCH_ENV", "REVIEW")
    for name in ("PROD", "REVIEW"):
        shop.yaml(f"env.{name}", env={})
    for in_branch, expected in (("0", "PROD"), ("1", "REVIEW")):
        monkeypatch.setenv("DAGSTER_CLOUD_IS_BRANCH_DEPLOYMENT", in_branch)
        Deployment(shop.root, runner=(runner := Recorder())).materialize("kpi.big")
        assert runner.commands[0].env["SL_ENV"] == expected


@pytest.fixture
def own_recursion_limit():
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.slow
def test_long_chain_and_wide_join_load(project, own_recursion_limit):
    project.application(dagRef={"transform": "d"})
    project.dag("d")
    tasks = [{"name": f"t{n + 1}", "sql": f"FROM c.t{n}"} for n in range(5000)]
    tasks.append({"name": "wide", "sql": "FROM " + ", ".join(f"c.t{n}" for n in range(1000))})
    project.yaml("transform/c/_config", transform={"tasks": tasks})
    deployment = Deployment(project.root)
    assert len(deployment.selection_of("__ASSET_JOB")) == 5001
    assert len(deployment.edges()["c.wide"]) == 1000


def test_assets_can_be_materialized_without_the_definitions(shop):
    shop.task("kpi.one", "SELECT 1 AS n")
    assets = build_definitions(shop.root, runner="duckdb", select=["kpi.one"]).assets
    assert dg.materialize(assets, run_config=QUIET).success
    assert shop.rows("FROM kpi.one") == [(1,)]
