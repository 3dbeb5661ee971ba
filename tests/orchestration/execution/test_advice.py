"""Each test follows the advice of a message about a load, and then looks at the rows."""

import os

import pytest
import yaml

from starlake_dagster import LoadSummary, RunError, RunResult
from tests.daemon import Deployment, checks_of, failure_of, key, materialized, metadata_of
from tests.projects import CASES

SENSOR = "d_preload"
CSV, ROWS = "id,name\n1,Alba\n", [(1, "Alba")]
SENTINEL = {"pre_load_not_ready_sentinel_path": "marks"}


def deploy(project, strategy, metadata=None, **options):
    project.application(dagRef={"load": "d"})
    project.dag("d", runner="duckdb", pre_load_strategy=strategy, **options)
    project.table("shop.orders", metadata=metadata)
    return Deployment(project.root)


@pytest.mark.parametrize(
    ("strategy", "folder"), [("imported", "incoming/shop"), ("pending", "datasets/stage/shop")]
)
def test_failed_file_is_named_by_the_tick_and_loads_from_where_the_message_says(
    project, strategy, folder
):
    deployment = deploy(project, strategy)
    project.write(f"{folder}/orders.csv", "no;such\n1;Alba\n")
    (failed,) = deployment.settle()
    for text in (failure_of(failed), deployment.skip_reason):
        assert "ingesting/shop/orders.csv" in text
        assert str(project.root / folder) in text
    project.write("datasets/ingesting/shop/orders.csv", CSV).rename(
        project.root / folder / "orders.csv"
    )
    assert [result.success for result in deployment.settle()] == [True]
    assert (project.rows("FROM shop.orders"), "failed in" in deployment.skip_reason) == (
        ROWS,
        False,
    )


def test_failed_file_is_loaded_by_the_sensor_once_the_metadata_is_corrected(project):
    deployment = deploy(project, "imported")
    project.write("incoming/shop/orders.csv", "id,name\nA1,Alba\n")
    assert [result.success for result in deployment.settle()] == [False]
    project.table("shop.orders", {"id": "string", "name": "string"})
    assert [result.success for result in deployment.reload(project.root).settle()] == [True]
    assert project.rows("FROM shop.orders") == [("A1", "Alba")]


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        ("ack", SENTINEL),
        ("imported", SENTINEL),
        ("ack", {"pre_load_sensor": True}),
        ("imported", {"pre_load_sensor": True}),
    ],
)
def test_delivering_and_reexecuting_a_failed_check_loads_the_files(
    project, clock, strategy, options
):
    deployment = deploy(project, strategy, {"schedule": "daily"}, **options)
    checks = [
        result
        for time in ("20 00:01", "20 01:00")
        if clock.set(time)
        for result in deployment.settle()
    ]
    assert "Deliver them and re-execute this run" in failure_of(checks[0])
    project.write(f"{'datasets/pending' if strategy == 'ack' else 'incoming'}/shop/orders.csv", CSV)
    ack = project.write("datasets/pending/shop/2026-12-20.ack", "")
    assert deployment.reexecute(checks[0]).is_success
    (load,) = deployment.settle()
    assert metadata_of(load, "shop.orders")["starlake/interval_end"] == "2026-12-20T00:00:00+00:00"
    assert (project.rows("FROM shop.orders"), ack.exists()) == (ROWS, strategy != "ack")


@pytest.mark.parametrize("options", [{}, SENTINEL])
def test_ack_is_kept_while_its_files_are_in_the_wrong_folder(project, clock, options):
    deployment = deploy(project, "ack", **options)
    clock.set("20 10:00")
    misplaced = project.write("incoming/shop/orders.csv", CSV)
    ack = project.write("datasets/pending/shop/2026-12-20.ack", "")
    told = "".join(map(deployment.log_of, deployment.settle())) + deployment.skip_reason
    assert (f"or {ack.parent}. Move the files there" in told, ack.exists()) == (True, True)
    misplaced.rename(ack.parent / misplaced.name), clock.set("20 11:00")
    deployment.settle()
    assert (project.rows("FROM shop.orders"), ack.exists()) == (ROWS, False)


def test_ack_of_another_day_is_mentioned(project, clock):
    deployment = deploy(project, "ack")
    clock.set("20 10:00"), project.write("datasets/pending/shop/orders.csv", CSV)
    ack = project.write("datasets/pending/shop/2026-12-19.ack", "")
    assert deployment.settle() == []
    assert "2026-12-19.ack is there, but has another date" in deployment.skip_reason
    ack.rename(deployment.skip_reason.rpartition("rename it to ")[2].rstrip("."))
    assert (len(deployment.settle()), project.rows("FROM shop.orders")) == (1, ROWS)


def test_idle_pipeline_adds_no_red_run_and_its_tick_tells_idle_from_crashed(project, clock):
    deployment = deploy(project, "imported", **SENTINEL)
    clock.set("20 10:00")
    assert [result.success for result in deployment.settle()] == [True]
    assert "Not ready: the check run" in deployment.skip_reason
    (
        project.write("metadata/application.sl.yml", "version: 1\napplication: ["),
        clock.set("20 11:00"),
    )
    assert [result.success for result in deployment.settle()] == [False]
    assert "crashed" in deployment.skip_reason


def test_load_that_wrote_and_then_failed_on_an_expectation_is_not_delivered_again(project):
    recorded = yaml.safe_load((CASES / "postgres/load-expectations.yml").read_text())["steps"][1][
        "seen"
    ]
    stage, ingesting = (project.root / f"datasets/{area}/shop" for area in ("stage", "ingesting"))
    table = []

    class Cli:
        def run(self, command, log):
            for file in stage.glob("*"):
                table.append(file.name), os.renames(file, ingesting / file.name)
                raise RunError("\n".join(recorded["errors"]))
            return RunResult(load=LoadSummary(()))

    deploy(project, "pending", retries=1, retry_delay=0)
    deployment = Deployment(project.root, runner=Cli())
    project.write("datasets/stage/shop/orders.csv", CSV)
    for _ in range(2):
        assert "not deliver" in failure_of(deployment.materialize())
    os.renames(ingesting / "orders.csv", project.root / "datasets/archive/shop/orders.csv")
    assert (list(map(materialized, deployment.settle())), table) == (
        [["shop.orders"]],
        ["orders.csv"],
    )


@pytest.mark.parametrize(
    ("strategy", "folder"),
    [
        ("none", "incoming/shop"),
        ("pending", "datasets/pending/shop"),
        ("pending", "datasets/stage/shop"),
    ],
)
def test_run_by_hand_leaves_a_file_whose_writer_has_paused(project, strategy, folder):
    deployment = deploy(project, strategy)
    with project.write(f"{folder}/orders.csv", CSV).open("a") as stream:
        assert materialized(deployment.materialize()) == []
        stream.write("2,Brisa\n")
    assert materialized(deployment.materialize()) == ["shop.orders"]
    assert project.rows("SELECT count(*) FROM shop.orders") == [(2,)]


def test_table_with_a_slip_shows_in_the_tick_and_on_the_graph(project):
    deployment = deploy(project, "imported")
    project.table(
        "shop.people", metadata={"writeStrategy": None, "type": "UPSERT_BY_KEY", "key": ["id"]}
    )
    project.write("incoming/shop/people.csv", CSV)
    assert deployment.reload(project.root).settle() == []
    assert "shop.people cannot run: metadata/load/shop/people.sl.yml" in deployment.skip_reason
    assert "error" in deployment.spec("shop.people").kinds
    (check,) = deployment.repository.asset_graph.get(key("shop.people")).check_keys
    assert (
        deployment.instance.get_latest_asset_check_evaluation_record(check).status.value == "FAILED"
    )
    assert checks_of(deployment.materialize("shop.people")) == {"metadata_is_valid": False}
    project.table(
        "shop.people", metadata={"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}
    )
    deployment.reload(project.root).settle()
    assert project.rows("FROM shop.people") == ROWS


def test_asset_shows_rejected_rows_warnings_and_ignored_files(project):
    deployment = deploy(project, "imported", {"writeStrategy": {"type": "OVERWRITE"}})
    project.write(
        "incoming/shop/orders.csv", "id,name\n" + "x,Brisa\n" * 130 + "1,__init__ ~~x~~\n" * 130
    )
    project.write("incoming/shop/Orders.xlsx", "")
    shown = metadata_of(deployment.materialize(), "shop.orders")
    assert shown["rejected_rows"].startswith("The first 100 of 130 rejected rows")
    assert (shown["rejected_rows"].count("Brisa"), shown["rows_rejected"]) == (100, 130)
    assert "130 of 260 rows are rejected" in shown["warnings"]
    assert shown["files_matching_no_pattern"] == "Orders.xlsx"
    assert shown["preview"].endswith(r"| 1 | \_\_init\_\_ \~\~x\~\~ |")
    project.write("incoming/shop/orders-2.csv", "id,name\n")
    assert "empt" in metadata_of(deployment.materialize(), "shop.orders")["warnings"]
    project.write("incoming/shop/orders-3.csv", "id,name\nx,Cleo\n")
    assert not deployment.materialize().success
    (observed,) = deployment.instance.fetch_observations(key("shop.orders"), 1).records
    assert "Cleo" in observed.asset_observation.metadata["rejected_rows"].value


def test_column_lineage_is_also_a_table(project):
    deploy(project, "none"), project.write("incoming/shop/orders.csv", CSV)
    project.task("kpi.names", "SELECT upper(name) AS loud FROM shop.orders", dagRef="d")
    shown = metadata_of(Deployment(project.root).materialize(), "kpi.names")
    assert shown["column_lineage"].endswith("| loud | shop.orders.name |")


def test_renamed_required_column_loads_as_the_message_says(project):
    deployment, name = deploy(project, "imported"), {"name": "name", "required": True}
    project.table("shop.orders", attributes=[{"name": "id", "type": "int"}, name])
    project.write("incoming/shop/orders.csv", "id,client\n1,Alba\n")
    (failed,) = deployment.reload(project.root).settle()
    assert "`name: client` and `rename: name`" in failure_of(failed)
    name |= {"name": "client", "rename": "name"}
    project.table("shop.orders", attributes=[{"name": "id", "type": "int"}, name])
    deployment.reload(project.root).settle()
    assert project.rows("SELECT id, name FROM shop.orders") == ROWS
