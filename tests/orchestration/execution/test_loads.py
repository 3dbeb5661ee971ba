import sys
import threading
import time

import pytest
import yaml

from tests.daemon import Deployment, failure_of, materialized, metadata_of
from tests.projects import CASES

CSV = "id,name\n1,Alba\n"


@pytest.fixture
def shop(project):
    project.application(dagRef={"load": "d"})
    project.dag("d", runner="duckdb")
    project.table("shop.orders"), project.table("shop.people")
    project.task("kpi.both", "SELECT count(*) AS n FROM shop.orders, shop.people", dagRef="d")
    return project


def test_load_by_hand_stages_what_has_landed(shop):
    shop.write("incoming/shop/orders.csv", CSV + "two,Brisa\n")
    result = Deployment(shop.root).materialize("shop.orders")
    shown = metadata_of(result, "shop.orders")
    assert [shown[name] for name in ("rows_read", "rows_accepted", "rows_rejected")] == [2, 1, 1]
    assert (shown["files"], shown["dagster/row_count"]) == ("orders.csv", 1)
    assert shown["preview"] == "| id | name |\n| --- | --- |\n| 1 | Alba |"


def test_preview_can_be_turned_off(shop):
    shop.dag("d", runner="duckdb", preview_rows=0)
    shop.write("incoming/shop/orders.csv", CSV)
    assert "preview" not in metadata_of(
        Deployment(shop.root).materialize("shop.orders"), "shop.orders"
    )


def test_stage_false_leaves_the_landing_folder_alone(shop):
    landed = shop.write("incoming/shop/orders.csv", CSV)
    result = Deployment(shop.root).materialize(
        "shop.orders", config={"shop.orders": {"stage": False}}
    )
    assert (result.success, materialized(result), landed.exists()) == (True, [], True)


@pytest.mark.parametrize(
    ("options", "folder"),
    [
        ({"incoming_path": "drop/{{domain}}"}, "drop/shop"),
        ({"pre_load_strategy": "pending"}, "datasets/pending/shop"),
        ({"pre_load_strategy": "ack", "pending_path": "{{SL_ROOT}}/wait"}, "wait"),
    ],
)
def test_files_are_loaded_from_folders_that_the_cli_does_not_know(shop, options, folder):
    shop.dag("d", runner="duckdb", **options)
    shop.write(f"{folder}/orders.csv", CSV)
    assert materialized(Deployment(shop.root).materialize("shop.orders")) == ["shop.orders"]
    assert shop.rows("FROM shop.orders") == [(1, "Alba")]


def test_staged_file_is_not_overwritten_by_a_namesake(shop):
    shop.write("datasets/stage/shop/orders.csv", CSV)
    shop.write("incoming/shop/orders.csv", "id,name\n2,Brisa\n")
    result = Deployment(shop.root).materialize("shop.orders")
    assert metadata_of(result, "shop.orders")["rows_accepted"] == 2
    assert shop.rows("SELECT id FROM shop.orders ORDER BY 1") == [(1,), (2,)]


def test_file_that_is_still_growing_is_left(shop):
    shop.write("incoming/shop/orders-1.csv", CSV)
    growing, done = shop.write("incoming/shop/orders-2.csv", CSV, age=0), threading.Event()

    def grow():
        while not done.wait(0.02):
            with growing.open("a") as stream:
                stream.write("2,Brisa\n")

    (writer := threading.Thread(target=grow)).start()
    time.sleep(0.05)
    result = Deployment(shop.root).materialize("shop.orders")
    done.set(), writer.join()
    assert metadata_of(result, "shop.orders")["files"] == "orders-1.csv"


def test_load_with_no_file_says_so_and_materializes_nothing(shop):
    result = Deployment(shop.root).materialize()
    assert (result.success, materialized(result)) == (True, [])
    detail = result.asset_observations_for_node("shop__orders")[0].metadata["detail"].value
    assert rf"No file matches orders.*\.csv in {shop.root}/incoming/shop" in detail


def test_transform_runs_if_any_input_or_its_sql_is_new(shop):
    shop.write("incoming/shop/orders.csv", CSV), shop.write("incoming/shop/people.csv", CSV)
    deployment = Deployment(shop.root)
    assert len(materialized(deployment.materialize())) == 3
    assert materialized(deployment.materialize()) == []
    shop.write("incoming/shop/orders-2.csv", CSV)
    assert materialized(deployment.materialize()) == ["kpi.both", "shop.orders"]
    assert shop.rows("FROM kpi.both") == [(2,)]
    shop.task("kpi.both", "SELECT 7 AS n FROM shop.people", dagRef="d")
    assert materialized(Deployment(shop.root, deployment.instance).materialize()) == ["kpi.both"]
    assert materialized(deployment.materialize("kpi.both")) == ["kpi.both"]


def test_failed_load_stays_red_until_a_file_comes(shop):
    shop.dag("d", runner="duckdb", retries=1, retry_delay=0)
    shop.write("incoming/shop/orders.csv", "id,name\nbad,row\n")
    deployment = Deployment(shop.root)
    assert [deployment.materialize("shop.orders").success for _ in range(2)] == [False, False]
    shop.write("incoming/shop/orders.csv", CSV)
    assert [deployment.materialize("shop.orders").success for _ in range(2)] == [True, True]


def test_failed_file_no_longer_fails_empty_loads_once_a_later_one_has_loaded(shop):
    deployment = Deployment(shop.root)
    outcomes = []
    for name, content in (
        ("orders-1", "no;such\n1;Alba\n"),
        (None, ""),
        ("orders-2", CSV),
        (None, ""),
    ):
        if name:
            shop.write(f"incoming/shop/{name}.csv", content)
        outcomes.append(deployment.materialize("shop.orders").success)
    assert outcomes == [False, False, True, True]
    assert (shop.root / "datasets/ingesting/shop/orders-1.csv").exists()


def test_removing_a_failed_file_is_a_way_out(shop):
    shop.write("incoming/shop/orders.csv", "no;such\n1;Alba\n")
    deployment = Deployment(shop.root)
    assert "separator" in failure_of(deployment.materialize("shop.orders"))
    (shop.root / "datasets/ingesting/shop/orders.csv").unlink()
    result = deployment.materialize("shop.orders")
    assert (result.success, materialized(result)) == (True, [])


@pytest.mark.parametrize("runner", ["duckdb", "shell"])
@pytest.mark.slow
def test_rows_of_a_partly_failed_load_go_downstream_once_the_failure_is_cleared(
    shop, runner, starlake_path
):
    shop.dag("d", runner=runner, SL_STARLAKE_PATH=starlake_path)
    shop.write("incoming/shop/people.csv", CSV)
    shop.write("incoming/shop/orders-1.csv", CSV, age=700)
    shop.write("incoming/shop/orders-2.csv", "no;such\n2;Brisa\n")
    deployment = Deployment(shop.root)
    failed = deployment.materialize()
    assert "did load, and stay loaded: orders-1.csv." in failure_of(failed)
    assert materialized(failed) == ["shop.people"]
    assert not deployment.materialize().success

    (shop.root / "datasets/ingesting/shop/orders-2.csv").unlink()
    cleared = deployment.materialize()
    assert materialized(cleared) == ["kpi.both", "shop.orders"]
    assert metadata_of(cleared, "shop.orders")["files"] == "orders-1.csv"
    assert materialized(deployment.materialize()) == []


def test_primary_key_stands_for_a_missing_key(shop):
    upsert = {"writeStrategy": {"type": "UPSERT_BY_KEY"}}
    shop.table("shop.orders", metadata=upsert, primaryKey=["id"])
    shop.write("incoming/shop/orders-1.csv", CSV, age=700)
    shop.write("incoming/shop/orders-2.csv", "id,name\n1,Brisa\n")
    assert Deployment(shop.root).materialize("shop.orders").success
    assert shop.rows("FROM shop.orders") == [(1, "Brisa")]


def play_back(project, *replies):
    """Make the shell runner's CLI give these outputs and exit codes to its loads, in turn."""
    script = project.write(
        "starlake",
        f"#!{sys.executable}\nimport pathlib, sys\ncalls = pathlib.Path(__file__ + '.calls')\n"
        "calls.open('a').write('.')\n"
        f"output, code = {replies!r}[len(calls.read_text()) - 1]\nprint(output)\nsys.exit(code)\n",
    )
    script.chmod(0o755)
    project.dag("d", SL_STARLAKE_PATH=str(script), retries=len(replies) - 1, retry_delay=0)
    return Deployment(project.root)


def summary(read, accepted, rejected, files="a.csv"):
    counts = f"Input records: {read}\nAccepted: {accepted}\nRejected: {rejected}"
    return f"Load summary:\n{counts}\nData successfully loaded from {files}\n", 0


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([summary(2, 0, 2)], "All 2 row(s) of a.csv were rejected"),
        ([("", 1), summary(0, 0, 0, "")], "failed, and no file has come since"),
        ([("", 1), ("", 0)], "nothing shows that this one found a file"),
    ],
)
def test_exit_code_zero_is_not_enough(shop, replies, message):
    result = play_back(shop, *replies).materialize("shop.orders")
    assert message in failure_of(result)
    assert materialized(result) == []


def test_file_stuck_in_ingesting_is_named(shop):
    shop.write("datasets/ingesting/shop/orders.csv", CSV)
    result = play_back(shop, summary(0, 0, 0, "")).materialize("shop.orders")
    assert "a failed load left orders.csv in" in failure_of(result)


# The counts of each green step, or what else comes of it. Steps that are not named found no file.
RECORDED = {
    "two files, with a scheduled date": (3, 3, 0),
    "one bad row": (2, 1, 1),
    "only bad rows": "red",
    "header only": (0, 0, 0),
    "the retry of that failed load": "red",
    "a name that is already archived": (1, 1, 0),
    "one file": (2, 2, None),
    "two files": (2, 2, None),
    "SL_AREA_STAGE changes the waiting area": (1, 1, None),
    "--files with one domain and one table": (3, 3, None),
    "--files with --inPlace": (1, 1, None),
    "SL_DATASETS moves every area": (1, 1, None),
}


@pytest.mark.parametrize(
    "name",
    [
        "load",
        "load-native",
        "folders",
        "transform",
        "arguments",
        "preload-imported",
        "preload-pending-ack",
    ],
)
@pytest.mark.slow
def test_recorded_steps_give_the_right_outcome(shop, name):
    steps = yaml.safe_load((CASES / f"cli/call-{name}.yml").read_text())["steps"]
    for before, step in zip([None, *steps], steps, strict=False):
        verb, about = step["args"][0], step["about"]
        if verb not in ("load", "stage", "transform"):
            continue
        recorded = [before, step] if about.startswith("the retry") else [step]
        replies = [(each["seen"]["stdout"], each["seen"]["exit"]) for each in recorded]
        (shop.root / "starlake.calls").unlink(missing_ok=True)
        landed = shop.write("incoming/shop/orders.csv", CSV)
        if verb != "stage":
            landed.unlink()
        deployment = play_back(
            shop, *replies, *([summary(1, 1, 0)] if verb == "stage" and not replies[0][1] else [])
        )
        asset = "kpi.both" if verb == "transform" else "shop.orders"
        result = deployment.materialize(asset)
        expected = "red" if step["seen"]["exit"] else RECORDED.get(about)
        assert result.success == (expected != "red"), about
        assert bool(materialized(result)) == (
            result.success and (verb != "load" or bool(expected))
        ), about
        if isinstance(expected, tuple):
            shown = metadata_of(result, asset)
            assert (
                tuple(shown.get(f"rows_{x}") for x in ("read", "accepted", "rejected")) == expected
            )
