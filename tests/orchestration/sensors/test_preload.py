import os
from pathlib import Path

import dagster as dg
import pytest

from starlake_dagster.orchestration.history import runs
from tests.daemon import Deployment, Recorder, failure_of, materialized, names

SENSOR = "d_preload"
CSV = "id,name\n1,Alba\n"


def gated(project, strategy, metadata=None, runner="duckdb", **options):
    project.application(dagRef={"load": "d"})
    project.dag("d", pre_load_strategy=strategy, **options)
    project.table("shop.orders", metadata=metadata), project.table("shop.people", metadata=metadata)
    return Deployment(project.root, runner=runner)


def put(project, path, moment, content=CSV):
    os.utime(file := project.write(path, content), (moment.timestamp(),) * 2)
    return file


def test_timeline_9_one_run_for_each_delivery(project):
    deployment = gated(project, "imported")
    assert deployment.tick(SENSOR) == []
    assert (
        f"Waiting for a file in {project.root}/incoming/shop that matches orders"
        in deployment.skip_reason
    )
    for delivery in (1, 2):
        landed = project.write("incoming/shop/orders.csv", f"id,name\n{delivery},tea\n")
        (request,) = deployment.tick(SENSOR)
        assert (deployment.tick(SENSOR), landed.exists()) == ([], True)
        assert materialized(deployment.execute(request)) == ["shop.orders"]
        assert deployment.tick(SENSOR) == []
        assert project.rows("SELECT count(*) FROM shop.orders") == [(delivery,)]


def test_imported_stages_then_loads(project):
    deployment = gated(project, "imported", runner=(runner := Recorder()))
    project.write("incoming/shop/orders.csv", CSV)
    assert len(deployment.settle()) == 1
    assert [command.args[:5] for command in runner.commands] == [
        (verb, "--domains", "shop", "--tables", "orders") for verb in ("stage", "load")
    ]
    assert "A run was already launched for what waits for orders" in deployment.skip_reason


@pytest.mark.parametrize("folder", ["datasets/stage/shop", "datasets/pending/shop"])
def test_pending_looks_in_both_waiting_folders_and_not_in_the_landing_one(project, folder):
    deployment = gated(project, "pending")
    project.write("incoming/shop/people.csv", CSV), project.write(f"{folder}/orders.csv", CSV)
    assert list(map(materialized, deployment.settle())) == [["shop.orders"]]


def test_file_being_written_is_not_taken(project):
    deployment = gated(project, "imported")
    project.write("incoming/shop/orders-2.csv", "id,name\n2,Bri", age=0)
    assert deployment.tick(SENSOR) == []
    assert "orders-2.csv is new" in deployment.skip_reason
    project.write("incoming/shop/orders-2.csv", "id,name\n2,Bris", age=0)
    project.write("incoming/shop/orders-1.csv", CSV)
    deployment.execute(*deployment.tick(SENSOR))
    assert project.rows("FROM shop.orders") == [(1, "Alba")]
    project.write("incoming/shop/orders-2.csv", "id,name\n2,Brisa\n", age=0)
    assert deployment.tick(SENSOR) == []
    deployment.execute(*deployment.tick(SENSOR))
    assert project.rows("FROM shop.orders ORDER BY 1") == [(1, "Alba"), (2, "Brisa")]


@pytest.mark.parametrize("options", [{}, {"incoming_path": "drop"}])
def test_file_waits_for_its_own_ack(project, options):
    deployment, folder = (
        gated(project, "imported", {"ack": "ok"}, **options),
        options.get("incoming_path", "incoming/shop"),
    )
    project.write(f"{folder}/orders.csv", CSV)
    assert deployment.settle() == []
    assert "with its .ok file" in deployment.skip_reason
    ack = project.write(f"{folder}/orders.ok", "")
    assert (list(map(materialized, deployment.settle())), ack.exists()) == (
        [["shop.orders"]],
        False,
    )


@pytest.mark.parametrize(("arrival", "runs"), [("19 23:20", 1), ("20 00:10", 0)])
def test_timeline_10_ack_is_waited_for_until_the_timeout(project, clock, arrival, runs):
    deployment = gated(project, "ack", {"schedule": "daily"}, timezone="Europe/Paris")
    put(project, "datasets/pending/shop/orders.csv", clock.set("19 23:00"))
    assert deployment.tick(SENSOR) == []
    assert (
        "pending/shop/2026-12-20.ack. The wait ends at 2026-12-20 00:00 UTC"
        in deployment.skip_reason
    )
    ack = put(project, "datasets/pending/shop/2026-12-20.ack", clock.set(arrival), "")
    requests = deployment.tick(SENSOR)
    assert (len(requests), ack.exists(), deployment.tick(SENSOR)) == (runs, True, [])
    for request in requests:
        assert request.tags["starlake/interval_end"] == "2026-12-19T23:00:00+00:00"
        assert (materialized(deployment.execute(request)), ack.exists()) == (["shop.orders"], False)


def test_ack_is_consumed_once_and_a_later_one_is_kept(project):
    deployment = gated(
        project, "ack", runner=Recorder(), global_ack_file_path="acks/{{domain}}/GO.ack"
    )
    project.write("acks/shop/GO.ack", "")
    (request,) = deployment.tick(SENSOR)
    later = project.write("acks/shop/GO.ack", "", age=5)
    assert (deployment.execute(request).success, later.exists()) == (True, True)
    assert (len(deployment.settle()), later.exists()) == (1, False)


def test_cron_gives_one_run_a_tick_and_a_tick_missed_while_down_gets_one_look(project, clock):
    deployment = gated(project, "imported", {"schedule": "daily"})
    put(project, "incoming/shop/orders-1.csv", clock.set("19 12:00"))
    assert deployment.settle() == []
    assert "before this sensor was started" in deployment.skip_reason
    clock.set("20 00:01")
    assert len(deployment.settle()) == 1
    put(project, "incoming/shop/orders-2.csv", clock.set("20 00:02"))
    clock.set("20 00:30")
    assert deployment.settle() == []
    clock.set("21 09:00")
    assert len(deployment.settle()) == 1


@pytest.mark.parametrize(("soft", "failures"), [(False, 1), (True, 0)])
def test_wait_that_ends_with_nothing_fails_when_asked_to(project, clock, soft, failures):
    options = {"pre_load_sensor": True, "pre_load_timeout": 600, "pre_load_sensor_soft_fail": soft}
    deployment = gated(project, "imported", {"schedule": "daily"}, **options)
    clock.set("20 00:09")
    assert deployment.settle() == []
    clock.set("20 00:10")
    assert [
        "Nothing came by 2026-12-20 00:10" in failure_of(each) for each in deployment.settle()
    ] == [True] * failures


def test_max_active_runs_defers_a_domain(project):
    project.table("crm.leads")
    deployment = gated(project, "imported", max_active_runs=1)
    project.write("incoming/shop/orders.csv", CSV), project.write("incoming/crm/leads.csv", CSV)
    assert [names(r.asset_selection) for _ in range(2) for r in deployment.tick(SENSOR)] == [
        ["crm.leads"],
        ["shop.orders"],
    ]
    project.write("incoming/shop/people.csv", CSV)
    deployment.instance.create_run_for_job(deployment.job("d"))
    assert (deployment.tick(SENSOR), deployment.skip_reason) == (
        [],
        "max_active_runs is 1, and all are going.",
    )


def test_folder_that_cannot_be_read_fails_the_tick(project):
    deployment = gated(project, "imported")
    (project.root / "incoming").mkdir()
    (project.root / "incoming/shop").symlink_to("shop")
    with pytest.raises(dg.Failure, match="incoming/shop"):
        deployment.tick(SENSOR)


def test_scheduled_load_with_no_strategy_does_not_stage(project, clock):
    deployment = gated(project, "none", {"schedule": "daily"})
    landed = project.write("incoming/shop/orders.csv", CSV)
    result = deployment.execute(*deployment.schedule_tick("d_schedule", clock.set("20 00:00")))
    assert (result.success, materialized(result), landed.exists()) == (True, [], True)


def test_cursor_of_format_1_is_read(project, clock):
    deployment = gated(project, "imported", {"schedule": "daily"})
    put(project, "incoming/shop/orders.csv", clock.set("19 00:00"))
    state = '{"count": 1, "looks": {}, "outcome": "Done.", "tick": "2026-12-20T00:00:00+00:00"}'
    deployment.cursors[SENSOR] = f'{{"domains": {{"shop": {state}}}, "version": 1}}'
    assert [
        clock.set(time) and len(deployment.tick(SENSOR)) for time in ("20 00:10", "21 00:10")
    ] == [0, 1]


@pytest.mark.parametrize("folder", ["datasets/pending/shop", "datasets/stage/shop"])
def test_ack_covers_only_the_files_that_came_before_it(project, folder):
    deployment = gated(project, "ack", global_ack_file_path="GO.ack")
    project.write(f"{folder}/orders-1.csv", CSV, age=900)
    project.write(f"{folder}/orders-2.csv", "id,name\nx,Bad\n", age=850)
    project.write("GO.ack", "", age=800)
    project.write(f"{folder}/orders-3.csv", "id,name\n3,Cira\n", age=700)
    deployment.settle()
    assert project.rows("FROM shop.orders") == [(1, "Alba")]
    (project.root / "datasets/ingesting/shop/orders-2.csv").unlink()
    project.write(f"{folder}/orders-4.csv", "id,name\n4,Dana\n", age=600)
    deployment.settle()
    assert project.rows("FROM shop.orders") == [(1, "Alba")]
    project.write("GO.ack", "", age=500)
    deployment.settle()
    assert project.rows("SELECT id FROM shop.orders ORDER BY 1") == [(1,), (3,), (4,)]


@pytest.mark.slow
def test_ack_that_the_cli_takes_covers_only_earlier_files(project):
    sentinels = {"pre_load_not_ready_sentinel_path": "sentinels"}
    deployment = gated(project, "ack", global_ack_file_path="GO.ack", **sentinels)
    project.write("datasets/pending/shop/orders-1.csv", CSV, age=900)
    project.write("GO.ack", "", age=800)
    project.write("datasets/pending/shop/orders-2.csv", "id,name\n2,Bris\n", age=700)
    deployment.settle()
    assert project.rows("FROM shop.orders") == [(1, "Alba")]


def test_two_containers_named_localhost_are_two_hosts(monkeypatch):
    boot_ids = iter("ab")
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "localhost")
        patch.setattr(Path, "read_text", lambda _: next(boot_ids))
        hosts = {runs._this_host.__wrapped__() for _ in range(2)}
    assert len(hosts) == 2
