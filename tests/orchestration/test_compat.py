"""One test for each use of Dagster API that is not public. A failure means that Dagster changed it."""

import os
import re
import sys
import time
from datetime import datetime, timezone

import dagster as dg
import pytest

from starlake_dagster import build_definitions
from starlake_dagster.orchestration import compat
from tests.daemon import QUIET, Deployment, Recorder, key, materialized
from tests.projects import REPOSITORY

A = dg.AssetKey("a")
JOBS = []


def latest_job():
    """Dagster uses a job's own executor only if a function of a module returns that job."""
    return JOBS[-1]


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


def test_no_other_module_imports_from_inside_dagster():
    files = (REPOSITORY / "starlake_dagster").rglob("*.py")
    assert [f.name for f in files if re.search(r"(from|import) dagster\._", f.read_text())] == [
        "compat.py"
    ]


def test_executor_is_told_the_ops_and_the_assets_of_its_run(tmp_path):
    seen = {}

    @dg.executor
    def looking(context):
        seen.update(ops=compat.ops_of_run(context), assets=compat.assets_of_run(context))
        return compat.default_executor(context, {"in_process": {"retries": {"disabled": {}}}})

    a = dg.asset(lambda: None, name="a", op_tags={"kind": "load"})
    b = dg.asset(lambda: None, name="b", deps=[a])
    job = dg.define_asset_job("job", [a, b], executor_def=looking)
    left_out = dg.asset(lambda: None, name="c")
    JOBS.append(dg.Definitions([a, b, left_out], jobs=[job]).get_repository_def().get_job("job"))
    with dg.instance_for_test(temp_dir=str(tmp_path)) as instance:
        assert dg.execute_job(dg.reconstructable(latest_job), instance, run_config=QUIET).success

    assert sorted(op.name for op in seen["ops"]) == ["a", "b"]
    assert seen["assets"] == {A: (set(), {"kind": "load"}), dg.AssetKey("b"): ({A}, {})}


def test_output_can_let_dependents_run_with_no_materialization(instance):
    @dg.asset(output_required=False)
    def a():
        yield compat.output_without_materialization("result")

    @dg.asset(deps=[a])
    def b(context: dg.AssetExecutionContext):
        assert [compat.is_in_run(context.op_execution_context, op) for op in "ac"] == [True, False]

    result = dg.materialize([a, b], instance=instance, run_config=QUIET)
    assert materialized(result) == ["b"]
    entries = compat.asset_entries(instance, [A, dg.AssetKey("b"), dg.AssetKey("c")])
    assert [(bool(e.materialization), e.last_run_id) for _, e in sorted(entries.items())] == [
        (False, result.run_id),
        (True, result.run_id),
    ]


def test_check_results_can_be_reported_and_read_back(instance):
    check = dg.AssetCheckKey(A, "c")
    assert compat.recorded_checks(instance, [check]) == {}
    compat.report_check(
        instance, A, dg.AssetCheckResult(check_name="c", passed=False, metadata={"n": "1"})
    )
    found = compat.recorded_checks(instance, [check])[check]
    assert (found.passed, found.metadata, found.at <= time.time()) == (False, {"n": "1"}, True)


def test_runs_can_be_tagged_traced_to_their_process_and_failed(instance):
    job = dg.GraphDefinition("g", node_defs=[dg.op(name="o")(lambda: None)]).to_job()
    run_id = job.execute_in_process(instance=instance, run_config=QUIET).run_id
    pid, alive_at = compat.run_process(instance, run_id)
    assert (pid, alive_at <= compat.last_event_time(instance, run_id)) == (os.getpid(), True)
    run = instance.create_run_for_job(job, tags={"t": "old"})
    compat.tag_run(instance, run.run_id, {"t": "new"}), compat.fail_run(instance, run, "Gone.")
    (found,) = instance.get_run_records(dg.RunsFilter(tags={"t": ["new"]}))
    assert found.dagster_run.is_failure


def test_partitions_tell_their_cron_and_the_key_of_a_moment():
    days = dg.DailyPartitionsDefinition("2026-01-01")
    noon = datetime(2026, 1, 2, 12, tzinfo=timezone.utc)
    assert (compat.cron_of(days), compat.partition_key_at(days, noon)) == (
        "0 0 * * *",
        "2026-01-02",
    )


def test_schedule_context_tells_whether_it_has_an_instance():
    assert compat.instance_of_schedule(dg.build_schedule_context()) is None


def test_load_with_no_file_is_not_tied_to_a_run_that_fails(project):
    project.table("shop.orders"), project.task("kpi.broken", "SELECT no_such_function(1)")
    project.write("incoming/shop/orders.csv", "id,name\n1,Alba\n")
    deployment = Deployment(project.root, runner="duckdb")
    deployment.materialize()
    failed = deployment.materialize()
    # The UI colours an asset by the run that last planned it.
    planned = deployment.instance.get_latest_planned_materialization_info
    assert [planned(key(name)).run_id for name in ("shop.orders", "kpi.broken")] == [
        "",
        failed.run_id,
    ]


def test_many_jobs_resolve_against_their_own_assets_and_keep_the_users_checks(project):
    project.dag("d", filename="{{table}}.py")
    for number in range(52):
        project.task(f"k.t{number}", f"FROM k.t{number - 1}", dagRef="d")

    @dg.asset_check(asset=key("k.t9"))
    def mine():
        return dg.AssetCheckResult(passed=True)

    defs = build_definitions(project.root, runner=Recorder())
    deployment = Deployment(dg.Definitions.merge(defs, dg.Definitions(asset_checks=[mine])))
    result = deployment.materialize(job="t9")
    assert materialized(result) == ["k.t9"]
    assert [each.check_name for each in result.get_asset_check_evaluations()] == ["mine"]


def test_pool_name_that_this_dagster_refuses_is_respelt(project):
    project.dag("d", default_pool="starlake-pool"), project.task("k.x", "SELECT 1", dagRef="d")
    pool = Deployment(project.root).repository.assets_defs_by_key[key("k.x")].op.pool
    assert pool == ("starlake-pool" if compat.accepts_pool_name("a-b") else "starlake_pool")


def test_recursion_limit_is_left_alone_unless_a_chain_needs_it(project, monkeypatch):
    monkeypatch.setattr(sys, "getrecursionlimit", lambda: 1000)
    monkeypatch.setattr(sys, "setrecursionlimit", (limits := []).append)
    compat.allow_chain_of(400), compat.allow_chain_of(3000)
    assert limits == [4000]


def test_run_tells_which_assets_it_has(instance):
    seen = {}

    @dg.asset
    def a(context: dg.AssetExecutionContext):
        seen["alone"] = compat.is_only_step(context.op_execution_context)

    @dg.asset(deps=[a])
    def b():
        pass

    both = dg.materialize([a, b], instance=instance, run_config=QUIET)
    assert (seen["alone"], compat.planned_assets(instance, both.run_id)) == (False, {A, b.key})
    one = dg.materialize([a, b], instance=instance, run_config=QUIET, selection=[a])
    assert (seen["alone"], compat.planned_assets(instance, one.run_id)) == (True, {A})
