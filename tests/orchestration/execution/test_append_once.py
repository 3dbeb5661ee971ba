"""A transform that appends covers each interval once, however its runs are repeated or cut off."""

from unittest import mock

import pytest

from starlake_dagster.errors import OutcomeUnknown
from starlake_dagster.runners.in_process import InProcessRunner
from tests.daemon import (
    Deployment,
    Killed,
    Recorder,
    failure_of,
    materialized,
)
from tests.orchestration.shop import APPEND, FULL_REFRESH, NEW_ROWS, after_one_day


class CliThatIsCutOff:
    """Writes the real tables, as a runner of which Dagster knows nothing. It can die in `k.log`."""

    dies = None

    def run(self, command, log):
        dies = self.dies if command.subject == "k.log" else None
        if dies == "before the commit":
            raise Killed
        result = InProcessRunner().run(command, log)
        if dies == "after the commit":
            raise Killed
        if dies == "out of sight":
            raise OutcomeUnknown("The service no longer answers.", retryable=False)
        return result


@pytest.mark.parametrize(
    ("moment", "advice", "remedy"),
    [
        ("before the commit", "materialize k.log alone", {}),
        ("after the commit", "full_refresh: true", FULL_REFRESH),
    ],
)
@pytest.mark.slow
def test_cli_append_that_was_cut_off_is_left_to_a_person(shop, moment, advice, remedy):
    deployment = after_one_day(shop, runner=(cli := CliThatIsCutOff()))
    shop.deliver(2)
    cli.dies = moment
    cut_off = deployment.settle()[-1]
    cli.dies, rows = None, shop.ids("k.log")
    assert advice in deployment.skip_reason

    assert advice in deployment.log_of(deployment.reexecute(cut_off))
    assert advice in failure_of(deployment.materialize())
    shop.deliver(3), deployment.settle()
    assert shop.ids("k.log") == rows

    assert deployment.materialize("k.log", tags=remedy).success
    assert deployment.reexecute(cut_off).is_success
    shop.deliver(4), deployment.settle()
    assert shop.ids("k.log") == [1, 2, 3, 4]


@pytest.mark.parametrize("moment", ["after the commit", "out of sight"])
@pytest.mark.slow
def test_cut_off_cli_append_holds_the_next_night_until_a_person_has_looked(shop, clock, moment):
    shop.task("k.log", NEW_ROWS, writeStrategy=APPEND, schedule="daily", dagRef="n")
    shop.dag("n", runner="duckdb", start_date="2026-12-01")
    deployment = Deployment(shop.root, runner=(cli := CliThatIsCutOff()))

    def night(day):
        shop.deliver(day), deployment.materialize("s.a")
        (request,) = deployment.schedule_tick("n_schedule", clock.set(f"{day + 1:02} 00:00"))
        return deployment.execute(request)

    cli.dies = moment
    night(1)
    cli.dies = None
    assert "If they are, rebuild it" in failure_of(night(2))
    assert shop.ids("k.log") == [1]
    assert failure_of(deployment.materialize("k.log", tags=FULL_REFRESH)) == ""
    assert (failure_of(night(3)), shop.ids("k.log")) == ("", [1, 2, 3])


def test_cli_appends_that_ended_well_block_nothing_in_another_environment(shop, monkeypatch):
    shop.write("metadata/env.PROD.sl.yml", "env: {}")
    deployment = Deployment(shop.root, runner=Recorder())
    assert deployment.materialize().success
    monkeypatch.setenv("SL_ENV", "PROD")
    assert "k.log" in materialized(deployment.reload(shop.root, runner=Recorder()).materialize())


@pytest.mark.parametrize("first_day", [True, False])
def test_two_runs_that_start_one_append_together_write_it_once(shop, first_day):
    deployment = Deployment(shop.root) if first_day else after_one_day(shop)
    shop.deliver(2), deployment.materialize("s.a")
    run, rivals = InProcessRunner.run_step, []

    def let_a_rival_in_first(*arguments, **keywords):
        with mock.patch.object(InProcessRunner, "run_step", run):
            rivals.append(deployment.materialize("k.log"))
        return run(*arguments, **keywords)

    with mock.patch.object(InProcessRunner, "run_step", let_a_rival_in_first):
        result = deployment.materialize("k.log")
    assert (result.success, materialized(result), materialized(*rivals)) == (True, [], ["k.log"])
    assert shop.ids("k.log") == ([2] if first_day else [1, 2])


@pytest.mark.slow
def test_reexecuting_an_older_run_overlaps_no_interval(shop):
    deployment = after_one_day(shop)
    shop.deliver(2), deployment.settle()
    for run in deployment.first_runs:
        assert deployment.reexecute(run).is_success
    shop.deliver(3), deployment.settle()
    assert (shop.ids("k.log"), shop.rows("FROM k.n")) == ([1, 2, 3], [(3,)])


@pytest.mark.slow
def test_runs_by_hand_go_on_from_where_the_table_ends_even_with_a_new_instance(shop):
    after_one_day(shop)
    shop.deliver(2)
    for _ in range(2):
        assert Deployment(shop.root).materialize().success
    assert shop.ids("k.log") == [1, 2]


def test_scheduled_interval_is_appended_once(shop, clock):
    shop.task("k.log", NEW_ROWS, writeStrategy=APPEND, schedule="daily", dagRef="n")
    shop.dag("n", runner="duckdb"), shop.deliver(1)
    deployment = Deployment(shop.root)
    deployment.materialize("s.a")
    night = deployment.execute(*deployment.schedule_tick("n_schedule", clock.set("02 00:00")))
    again = deployment.reexecute(night)
    assert "is already built" in deployment.log_of(again)
    assert (materialized(deployment.materialize("k.log")), shop.ids("k.log")) == ([], [1])


def test_rows_stamped_by_their_load_fall_in_the_interval_that_it_triggers(project, stamped):
    deployment = Deployment(project.root)
    for number in (1, 2):
        project.write("incoming/s/a.csv", f"id\n{number}\n"), deployment.settle()
        assert project.rows("SELECT count(*), max(id) FROM k.log") == [(number, number)]
