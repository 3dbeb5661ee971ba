"""The next run or tick catches up with runs that were killed, failed or made elsewhere."""

import signal
import subprocess
import sys
import time

import dagster as dg
import pytest

from starlake_dagster import LoadSummary, RunError, RunResult
from starlake_dagster.orchestration.history import runs
from starlake_dagster.runners.in_process import InProcessRunner
from tests.daemon import (
    Deployment,
    Killed,
    Recorder,
    checks_of,
    failure_of,
    key,
    killed_after_commit,
    materialized,
    metadata_of,
)
from tests.orchestration.bikeshare import FIRST_DAY, Bikeshare
from tests.orchestration.shop import after_one_day
from tests.projects import REPOSITORY


@pytest.mark.parametrize("next_run", ["by hand", "by the sensors"])
@pytest.mark.parametrize("victim", ["s.a", "k.log"])
@pytest.mark.slow
def test_run_killed_after_its_commit_is_caught_up(shop, victim, next_run):
    deployment = after_one_day(shop)
    shop.deliver(2)
    with killed_after_commit(victim):
        for sensor in ("l_preload", "t_trigger"):
            [deployment.execute(request) for request in deployment.tick(sensor)]
    assert shop.ids(victim) == [1, 2]
    results = [deployment.materialize()] if next_run == "by hand" else deployment.settle()
    assert victim in materialized(results[0])
    assert victim != "s.a" or checks_of(results[0]) == {"unique_id": True}
    assert (shop.ids("k.log"), shop.rows("FROM k.n"), deployment.settle()) == ([1, 2], [(2,)], [])


def kill_next_load(deployment):
    (request,) = deployment.tick("l_preload")
    with killed_after_commit("s.a"):
        deployment.execute(request)


@pytest.mark.slow
def test_killed_load_is_repeated_although_an_earlier_repeat_has_failed(shop):
    deployment = after_one_day(shop)
    shop.write("incoming/s/a-bad.csv", "id,day\nno number,\n", age=10**8)
    kill_next_load(deployment)
    assert [result.success for result in deployment.settle()] == [False]
    shop.deliver(2), kill_next_load(deployment), deployment.settle()
    assert shop.ids("k.log") == [1, 2]


@pytest.mark.slow
def test_overlapping_loads_that_both_fail_are_not_taken_for_killed_ones(shop, monkeypatch):
    def after_another_run(*arguments, **keywords):
        monkeypatch.setattr(InProcessRunner, "run_step", run_step)
        deployment.launch("__ASSET_JOB", {key("s.a")})
        return run_step(*arguments, **keywords)

    deployment, run_step = after_one_day(shop), InProcessRunner.run_step
    shop.write("incoming/s/a-bad.csv", "id,day\nno number,\n", age=10**8)
    monkeypatch.setattr(InProcessRunner, "run_step", after_another_run)
    deployment.launch("__ASSET_JOB", {key("s.a")})
    assert deployment.tick("l_preload") == []
    assert "s.a failed in run" in deployment.skip_reason


@pytest.mark.slow
def test_load_that_is_killed_twice_in_a_row_is_left_to_a_person(shop):
    deployment = after_one_day(shop)
    shop.deliver(2), kill_next_load(deployment), kill_next_load(deployment)
    assert deployment.tick("l_preload") == []
    assert "or materialize it" in deployment.skip_reason
    deployment.materialize("s.a"), deployment.settle()
    assert shop.ids("k.log") == [1, 2]


@pytest.mark.slow
def test_load_made_outside_dagster_is_noticed(shop, starlake_path):
    deployment = after_one_day(shop)
    shop.deliver(2)
    for verb in ("stage", "load"):
        subprocess.run(
            [sys.prefix + "/bin/starlake-duckdb", verb],
            cwd=shop.root,
            check=True,
            capture_output=True,
        )
    result = deployment.materialize()
    assert (metadata_of(result, "s.a")["files"], checks_of(result)) == (
        "a.csv",
        {"unique_id": True},
    )
    assert (shop.ids("k.log"), materialized(deployment.materialize())) == ([1, 2], [])


def test_cli_load_that_was_cut_off_is_recorded_by_the_next_run(shop):
    class Cli(Recorder):
        def run(self, command, log):
            if command.args[0] == "load" and not self.commands:
                self.commands.append(command)
                raise Killed

            return RunResult(load=LoadSummary(()))

    deployment = Deployment(shop.root, runner=Cli())
    assert not deployment.materialize("s.a").success
    assert [materialized(deployment.materialize("s.a")) for _ in range(2)] == [["s.a"], []]


@pytest.mark.slow
def test_step_whose_parent_was_run_by_hand_follows(shop):
    shop.task("k.twice", "SELECT 2 * n AS n FROM k.n")
    deployment = after_one_day(shop)
    shop.deliver(2), deployment.materialize("s.a", "k.n", "k.log")
    assert (list(map(materialized, deployment.settle())), shop.rows("FROM k.twice")) == (
        [["k.twice"]],
        [(4,)],
    )


def test_failed_transform_is_named_and_runs_again_once_its_sql_changes(shop):
    shop.task("k.n", "SELECT nothing FROM s.a")
    deployment = after_one_day(shop)
    assert "k.n failed in run" in deployment.skip_reason
    shop.task("k.n", "SELECT count(*) AS n FROM s.a")
    assert (len(deployment.reload(shop.root).settle()), shop.rows("FROM k.n")) == (1, [(1,)])


@pytest.mark.slow
def test_first_delivery_waits_for_the_tables_that_were_never_loaded(tmp_path):
    example = Bikeshare(tmp_path)
    for domain in ("rides", "fleet"):
        for file in (example.root / "sample-data" / domain).iterdir():
            example.deliver(file.name, file.read_text(), domain)
        assert all(result.success for result in example.settle())
        if domain == "rides":
            assert example.tick("refresh_trigger") == []
            assert "tables that do not exist yet: fleet.bikes" in example.skip_reason
    assert example.revenue() == FIRST_DAY


KILLED_RUN = """
import os, signal, sys
import dagster as dg
from starlake_dagster.runners.in_process import InProcessRunner
from tests.daemon import Deployment

run = InProcessRunner.run_step
def run_then_die(*arguments, **keywords):
    run(*arguments, **keywords)
    os.kill(os.getpid(), signal.SIGKILL)
InProcessRunner.run_step = run_then_die
Deployment(sys.argv[1], dg.DagsterInstance.get()).materialize()
"""


@pytest.mark.slow
def test_run_whose_process_was_killed_is_not_waited_for(shop):
    with dg.instance_for_test() as instance:
        deployment = after_one_day(shop, instance=instance)
        shop.deliver(2)
        child = subprocess.run(
            [sys.executable, "-c", KILLED_RUN, shop.root], cwd=REPOSITORY, check=False
        )
        (dead,) = instance.get_runs(limit=1)
        assert (child.returncode, dead.status.value) == (-signal.SIGKILL, "STARTED")
        deployment.settle()
        assert instance.get_run_by_id(dead.run_id).is_failure
    assert (shop.ids("k.log"), shop.rows("FROM k.n")) == ([1, 2], [(2,)])


def test_silent_run_from_elsewhere_is_described_and_forced_termination_frees_the_sensor(
    shop, monkeypatch
):
    deployment = after_one_day(shop)
    shop.deliver(2), deployment.materialize("s.a")
    run = deployment.instance.create_run_for_job(
        deployment.job("t"), status=dg.DagsterRunStatus.STARTED, tags={"starlake/host": "another"}
    )
    assert deployment.settle() == []
    assert deployment.skip_reason == f"Waiting for run {run.run_id[:8]} to end."
    monkeypatch.setattr(runs, "last_event_time", lambda *_: time.time() - 630)
    assert deployment.settle() == []
    assert "It has been silent for 10 minutes" in deployment.skip_reason
    assert "forced termination" in deployment.skip_reason
    deployment.instance.report_run_canceled(run)
    assert (len(deployment.settle()), shop.ids("k.log")) == (1, [1, 2])


def test_live_run_is_still_waited_for(shop):
    deployment = Deployment(shop.root, runner=(runner := Recorder()))

    def tick_meanwhile(command, log):
        assert deployment.tick("t_trigger") == []
        raise RunError(deployment.skip_reason)

    runner.run = tick_meanwhile
    assert "Waiting for run" in failure_of(deployment.materialize("k.n"))
