import dagster as dg
import pytest

from tests.daemon import QUIET, Deployment, Recorder, key, materialized

MACRO = "{% macro above(n) %}SELECT count(*) FROM sl_this WHERE v <= {{ n }}{% endmacro %}"


@pytest.fixture
def checked(project):
    def make(*expectations):
        project.write("metadata/expectations/m.j2", MACRO)
        items = [{"expect": call, "failOnError": blocking} for call, blocking in expectations]
        project.task("a.x", "SELECT 5 AS v", expectations=items)
        project.task("a.y", "SELECT v FROM a.x")
        return project

    return make


def outcomes(result):
    return {
        e.check_name: (e.passed, e.severity.value) for e in result.get_asset_check_evaluations()
    }


@pytest.mark.parametrize("runner", ["duckdb", pytest.param("shell", marks=pytest.mark.starlake)])
def test_failed_expectation_blocks_only_with_fail_on_error(
    checked, runner, starlake_path, monkeypatch
):
    monkeypatch.setenv("SL_STARLAKE_PATH", starlake_path)
    result = Deployment(
        checked(("above(1)", True), ("above(9)", False)).root, runner=runner
    ).materialize()
    assert outcomes(result) == {"above_1": (True, "ERROR"), "above_9": (False, "WARN")}
    assert (result.success, materialized(result)) == (True, ["a.x", "a.y"])
    result = Deployment(checked(("above(9)", True)).root, runner=runner).materialize()
    assert (result.success, materialized(result)) == (False, ["a.x"])


def test_check_runs_alone_and_writes_nothing(checked):
    project = checked(("above(1)", True), ("above(-1)", True))
    deployment = Deployment(project.root, runner="duckdb")
    assert len(outcomes(deployment.materialize("a.x"))) == 2
    project.task("a.x", "SELECT 6 AS v", expectations=[{"expect": "above(9)"}])
    result = dg.materialize(
        Deployment(project.root, runner="duckdb").defs.assets,
        selection=dg.AssetSelection.checks_for_assets(key("a.x")),
        run_config=QUIET,
        raise_on_error=False,
    )
    assert (outcomes(result), materialized(result)) == ({"above_9": (False, "ERROR")}, [])
    assert project.rows("FROM a.x") == [(5,)]


def test_no_check_is_declared_where_its_result_cannot_be_read(checked):
    project = checked(("above(1)", True))

    def declared(**arguments):
        return len(Deployment(project.root, **arguments).repository.asset_graph.asset_check_keys)

    assert (declared(), declared(runner="dataproc"), declared(runner=Recorder())) == (1, 0, 0)
    project.application(connections={"db": {"type": "bigquery"}})
    assert (declared(), declared(runner="duckdb")) == (1, 1)
