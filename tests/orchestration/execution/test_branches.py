"""In Dagster, a data branch or a branch deployment never reaches production."""

import pytest

from tests.daemon import Deployment, Recorder, failure_of


@pytest.fixture
def shop(project):
    project.task("kpi.t", "SELECT 1 AS n")
    project.table("shop.orders", metadata={"dagRef": "loads"})
    project.dag("loads", pre_load_strategy="ack")
    return project


@pytest.fixture
def branch_deployment(monkeypatch):
    monkeypatch.setenv("DAGSTER_CLOUD_IS_BRANCH_DEPLOYMENT", "1")
    monkeypatch.setenv("DAGSTER_CLOUD_GIT_BRANCH", "Feature/Fares")


@pytest.mark.usefixtures("branch_deployment")
def test_branch_deployment_writes_its_own_schemas_and_watches_no_files(shop):
    deployment = Deployment(shop.root, runner="native")

    assert deployment.materialize("kpi.t").success
    ((schema,),) = shop.rows("SELECT schema_name FROM duckdb_tables() WHERE table_name = 't'")
    assert schema.startswith("kpi__feature_fares_")
    assert list(deployment.defs.sensors) == []


@pytest.mark.usefixtures("branch_deployment")
def test_branch_deployment_on_the_cli_runs_only_in_an_environment_of_its_own(shop, monkeypatch):
    runner = Recorder()
    refused = Deployment(shop.root, runner=runner).materialize()
    assert "set SL_DAGSTER_BRANCH_ENV" in failure_of(refused)
    assert runner.commands == []

    shop.yaml("env.REVIEW", env={})
    shop.yaml("env.PROD", env={})
    monkeypatch.setenv("SL_DAGSTER_BRANCH_ENV", "REVIEW")
    assert Deployment(shop.root, runner=runner, env="PROD").materialize("kpi.t").success
    assert runner.commands[0].env["SL_ENV"] == "REVIEW"


@pytest.mark.parametrize("in_dag_file", [False, True])
def test_cli_is_never_given_a_branch_that_it_ignores(shop, monkeypatch, in_dag_file):
    if in_dag_file:
        shop.dag("d", sl_env_var='{"SL_DATA_BRANCH": "pr7"}')
        shop.task("kpi.t", "SELECT 1 AS n", dagRef="d")
    else:
        monkeypatch.setenv("SL_DATA_BRANCH", "pr7")
    runner = Recorder()

    assert "=native" in failure_of(Deployment(shop.root, runner=runner).materialize("kpi.t"))
    assert runner.commands == []
    assert Deployment(shop.root, runner="native").materialize("kpi.t").success
    assert shop.rows("FROM kpi__pr7.t") == [(1,)]


def test_branch_adds_no_materialization_to_productions_instance(shop, monkeypatch):
    production = Deployment(shop.root, runner="native")
    assert production.materialize("kpi.t").success
    monkeypatch.setenv("SL_DATA_BRANCH", "pr7")

    shared = Deployment(shop.root, production.instance, runner="native").materialize("kpi.t")
    assert "another DAGSTER_HOME" in failure_of(shared)
    assert not shared.get_asset_materialization_events()
    own = Deployment(shop.root, runner="native")
    assert [own.materialize("kpi.t").success for _ in range(2)] == [True, True]


@pytest.mark.slow
def test_sensor_of_a_stand_in_loads_a_file_once_and_leaves_it(project):
    project.application(connections={"db": {"type": "bigquery"}})
    project.dag("loads", pre_load_strategy="imported")
    project.table("shop.orders", metadata={"dagRef": "loads"})
    landed = project.write("incoming/shop/orders.csv", "id,name\n1,a\n")
    deployment, runs = Deployment(project.root, runner="duckdb"), []
    for _ in range(5):
        runs += map(deployment.execute, deployment.tick("loads_preload"))

    assert (len(runs), landed.exists()) == (1, True)
    assert project.rows("FROM shop.orders") == [(1, "a")]


def test_cli_runner_does_not_take_the_files_of_another_database(shop):
    shop.dag("loads", pre_load_strategy="imported")
    shop.write("incoming/shop/orders.csv", "id,name\n1,a\n")
    assert Deployment(shop.root, runner="native").materialize("shop.orders").success
    url = "jdbc:postgresql://127.0.0.1:9/dev?password=dummy-password"
    shop.application(connections={"db": {"type": "jdbc", "options": {"url": url}}})
    runner = Recorder()

    failure = failure_of(Deployment(shop.root, runner=runner).materialize("shop.orders"))
    assert "so jdbc:postgresql://127.0.0.1:9/dev may not take them" in failure
    assert runner.commands == []
