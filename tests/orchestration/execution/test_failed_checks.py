"""A failing blocking check holds what reads its table, however that was started."""

import dagster as dg
import duckdb
import pytest

from tests.daemon import QUIET, Deployment, checks_of, failure_of, key, materialized, metadata_of
from tests.orchestration.bikeshare import FIRST_DAY, HEADER, SECOND_DAY, TRIP, TRIP_TWICE, Bikeshare

HELD = "held by the failed check is_unique_trip_id of rides.trips"
MACRO = "{% macro positive(c) %}SELECT count(*) FROM sl_this WHERE {{ c }} <= 0{% endmacro %}"
POSITIVE = [{"expect": "positive('v')"}]


@pytest.fixture
def broken(tmp_path):
    """The example after a trip was delivered twice."""
    with dg.instance_for_test() as instance:
        example = Bikeshare(tmp_path, instance)
        assert example.materialize().success
        example.bad_file = example.deliver_trip(times=2).name
        load, *_ = example.settle()
        assert checks_of(load) == {"is_unique_trip_id": False}
        example.failed_load = load
        yield example


@pytest.fixture
def small(project):
    """`s.a` is checked, and `k.x` reads it. Delivering a key again replaces its value."""
    project.application(dagRef={"load": "l", "transform": "t"})
    project.dag("l", runner="duckdb", pre_load_strategy="imported")
    project.dag("t", runner="duckdb", min_timedelta_between_runs=0)
    project.write("metadata/expectations/m.j2", MACRO)
    upsert = {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}
    project.table("s.a", {"id": "int", "v": "int"}, upsert, expectations=POSITIVE)
    project.task("k.x", "SELECT sum(v) AS v FROM s.a")
    project.deliver = lambda value: project.write("incoming/s/a.csv", f"id,v\n1,{value}\n")
    return project


def run_checks(deployment, name):
    selection = dg.AssetSelection.checks_for_assets(key(name))
    return dg.materialize(
        deployment.defs.assets,
        selection=selection,
        instance=deployment.instance,
        run_config=QUIET,
        raise_on_error=False,
    )


@pytest.mark.slow
def test_nothing_downstream_runs_until_the_table_is_repaired(broken):
    assert broken.tick("refresh_trigger") == []
    assert broken.skip_reason.startswith("Waiting for an update")  # Nothing was published.
    again = broken.materialize()
    assert (checks_of(again), materialized(again)) == ({"is_unique_trip_id": False}, [])
    assert not broken.reexecute(broken.failed_load).is_success
    for name in ("clean.priced_trips", "kpi.overview"):
        assert HELD in failure_of(broken.materialize(name))
    assert (broken.settle(), broken.revenue()) == ([], FIRST_DAY)

    broken.deliver(broken.bad_file, HEADER + TRIP)
    assert all(result.success for result in broken.settle())
    assert broken.revenue() == SECOND_DAY


@pytest.mark.slow
@pytest.mark.parametrize(
    ("told", "revenue"), [("rides.trips", TRIP_TWICE), ("clean.priced_trips", FIRST_DAY)]
)
def test_ignore_failed_checks_lasts_one_run_and_is_recorded(broken, told, revenue):
    assets = {told, "clean.priced_trips", "mart.model_revenue", "mart.station_flow", "kpi.overview"}
    result = broken.materialize(*assets, config={told: {"ignore_failed_checks": True}})
    assert (result.success, broken.revenue()) == (True, revenue)
    for name in ("clean.priced_trips", "kpi.overview"):
        assert (
            metadata_of(result, name)["ignored_failed_checks"] == "is_unique_trip_id of rides.trips"
        )
    assert HELD in failure_of(broken.materialize("kpi.overview"))


def test_step_with_nothing_to_write_still_evaluates_its_checks(small):
    small.task("k.x", "SELECT sum(v) AS v FROM s.a", expectations=[{"expect": "positive('v - 1')"}])
    small.deliver(5)
    deployment = Deployment(small.root)
    for _ in range(2):
        assert checks_of(deployment.materialize()) == {"positive_v": True, "positive_v_1": True}
    small.task("k.x", "SELECT sum(v) AS v FROM s.a", expectations=[{"expect": "positive('v - 9')"}])
    result = deployment.reload(small.root).materialize()
    assert (checks_of(result)["positive_v_9"], materialized(result)) == (False, [])


def test_failed_check_shows_its_query_and_its_file(small):
    small.deliver(-1)
    check = Deployment(small.root).materialize().get_asset_check_evaluations()[-1]
    assert "WHERE v <= 0" in check.metadata["query"].value
    assert check.metadata["declared_in"].value == "metadata/load/s/a.sl.yml"


def test_repair_in_sql_counts_once_the_checks_are_run(small):
    small.deliver(-1)
    deployment = Deployment(small.root)
    deployment.materialize("s.a", config={"s.a": {"ignore_failed_checks": True}})
    with duckdb.connect(small.root / "datasets/duckdb.db") as database:
        database.execute("UPDATE s.a SET v = 4")
    assert deployment.settle() == []
    assert run_checks(deployment, "s.a").success
    assert (len(deployment.settle()), small.rows("FROM k.x")) == (1, [(4,)])


def test_held_part_of_a_pipeline_catches_up_after_the_rest_has_run(small):
    small.table("s.b"), small.task("k.y", "SELECT count(*) AS n FROM s.b")
    small.deliver(-1), small.write("incoming/s/b.csv", "id,name\n1,Alba\n")
    deployment = Deployment(small.root)
    assert list(map(materialized, deployment.settle())) == [["s.b"], ["k.y"]]
    small.deliver(4)
    assert list(map(materialized, deployment.settle())) == [["s.a"], ["k.x"]]


def test_readers_of_a_transform_catch_up_when_it_is_mended_by_hand(small):
    small.task("k.x", "SELECT -sum(v) AS v FROM s.a", expectations=POSITIVE)
    small.task("k.y", "FROM k.x"), small.deliver(3)
    deployment = Deployment(small.root)
    assert list(map(materialized, deployment.settle())) == [["s.a"], []]
    assert "k.x failed in run" in deployment.skip_reason
    assert "k.y is held by the failed check positive_v of k.x" in failure_of(
        deployment.materialize("k.y")
    )
    small.task("k.x", "SELECT sum(v) AS v FROM s.a", expectations=POSITIVE)
    assert deployment.reload(small.root).materialize("k.x").success
    assert (len(deployment.settle()), small.rows("FROM k.y")) == (1, [(3,)])


def test_another_writer_of_the_table_may_repair_it(small):
    small.task("s.mend", "SELECT id, abs(v) AS v FROM s.a", table="a")
    small.deliver(-2)
    deployment = Deployment(small.root)
    deployment.materialize("s.a", config={"s.a": {"ignore_failed_checks": True}})
    deployment.settle()
    assert small.rows("FROM k.x") == [(2,)]


def test_blocking_check_that_a_run_leaves_out_still_guards_the_table(small):
    small.deliver(1)
    deployment = Deployment(small.root)
    deployment.materialize(), small.deliver(-1)
    selection = dg.AssetSelection.assets(key("s.a")).without_checks()
    arguments = {"instance": deployment.instance, "run_config": QUIET, "raise_on_error": False}
    assert not dg.materialize(deployment.defs.assets, selection=selection, **arguments).success
    assert "positive_v of s.a" in failure_of(deployment.materialize("k.x"))
    assert (deployment.settle(), small.rows("FROM k.x")) == ([], [(1,)])


def test_automation_conditions_wait_for_the_check_and_then_catch_up(small):
    deployment, cursor = Deployment(small.root, automation_conditions=True), None
    requested = []
    for value in (None, -1, None, 6):
        if value:
            small.deliver(value), deployment.materialize("s.a")
        result = dg.evaluate_automation_conditions(
            deployment.defs, deployment.instance, cursor=cursor
        )
        cursor = result.cursor
        requested.append(result.total_requested)
    assert requested == [0, 0, 0, 1]
    assert deployment.materialize("k.x", tags={"dagster/auto_materialize": "true"}).success
    assert small.rows("FROM k.x") == [(6,)]


@pytest.mark.parametrize("slip", ["table: [", "table: {name: a, type: UPSERT_BY_KEY}"])
def test_slip_in_the_failing_tables_yaml_does_not_lift_the_hold(small, slip):
    small.deliver(2)
    deployment = Deployment(small.root)
    deployment.settle(), small.deliver(-1), deployment.settle()
    small.write("metadata/load/s/a.sl.yml", slip)
    assert deployment.reload(small.root).settle() == []
    assert "held by the failed check positive_v" in failure_of(deployment.materialize("k.x"))
    assert small.rows("FROM k.x") == [(2,)]


def test_misspelt_expectations_stop_the_table_and_do_not_remove_its_check(small):
    small.table("s.a", {"id": "int", "v": "int"}, expectation=POSITIVE), small.deliver(-1)
    result = Deployment(small.root).materialize()
    assert ("Did you mean expectations?" in failure_of(result), materialized(result)) == (True, [])
